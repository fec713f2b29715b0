# Fine-tunes distilgpt2 on packed text. It needs transformers.
# `data` holds train.jsonl and eval.jsonl, with a document's `text` on each line.
Global:
  seed: 0
  data: data/corpus
  model: distilbert/distilgpt2
  length: 512
  batch_size: 8
  num_workers: auto

Model:
  function: transformers,AutoModelForCausalLM.from_pretrained
  options: {pretrained_model_name_or_path: "${Global.model}"}
Scheduler: {function: cosine, options: {warmup_steps: 10}}
Metrics:
  perplexity: {function: "torchmetrics.text,Perplexity"}
Trainer: {steps: 2000, learning_rate: 0.0001, clip_norm: 1.0, eval_every: 250, report_samples: 64, output: output/distilgpt2}

TrainReader:
  reader_function: jsonl
  path: "${Global.data}/train.jsonl"
  columns: [text]
  decorators:
    - shuffle
    - shard
    - repeat  # No rank runs out of batches, and Trainer.steps ends the run.
    - &tokenize {tokenize: {tokenizer: "${Global.model}", end_token: <|endoftext|>}}
    - &pack {pack: {length: "${Global.length}", labels: true}}
    - &batch {batch: {batch_size: "${Global.batch_size}"}}

EvalReader:
  reader_function: jsonl
  path: "${Global.data}/eval.jsonl"
  columns: [text]
  decorators: [shard, *tokenize, *pack, *batch]
