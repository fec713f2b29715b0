# Tunes a chat model on the assistant's turns. `data` holds train.jsonl and eval.jsonl, with `messages` on each line.
Global:
  seed: 0
  data: data/chats
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  max_length: 2048
  batch_size: 8
  num_workers: auto

Model:
  function: transformers,AutoModelForCausalLM.from_pretrained
  options: {pretrained_model_name_or_path: "${Global.model}", dtype: float32}

Trainer: {epochs: 2, learning_rate: 5.0e-5, clip_norm: 1.0, output: output/chat_tuning}

TrainReader:
  reader_function: jsonl
  path: "${Global.data}/train.jsonl"
  decorators:
    - shuffle
    - shard
    - &chat
      chat: {tokenizer: "${Global.model}", max_length: "${Global.max_length}", attention_mask: true}
    - &select
      select: [input_ids, labels, attention_mask]
    - &batch
      batch: {batch_size: "${Global.batch_size}", pad: true}

EvalReader:
  reader_function: jsonl
  path: "${Global.data}/eval.jsonl"
  decorators: [shard, *chat, *select, *batch]
