# Trains a language model on a mixture of token files, and resumes on any number of ranks.
# `data` holds web, books and eval, each a .bin with its .idx, as `feedline convert --to tokens` writes them.
Global:
  seed: 0
  data: data/tokens
  tokenizer: distilbert/distilgpt2
  length: 1024
  global_batch_size: 64
  steps: 10000
  num_workers: auto

# To start from random weights, name a function of your own that builds the model.
Model:
  function: transformers,AutoModelForCausalLM.from_pretrained
  options: {pretrained_model_name_or_path: distilbert/distilgpt2}

Trainer: {steps: "${Global.steps}", learning_rate: 1.0e-4, clip_norm: 1.0, eval_every: 500, output: output/pretraining}

TrainReader:
  reader_function: mix
  weights: {by_sample: {0: [3, 1], 500000: [1, 1]}} # Shares of tokens, from that row of the run on.
  readers:
    - &tokens
      reader_function: token_file
      path: "${Global.data}/web"
      length: "${Global.length}"
      labels: true
      tokenizer: "${Global.tokenizer}"
    - {<<: *tokens, path: "${Global.data}/books"}
  decorators:
    - repeat
    - shard # After `repeat`, so that the ranks share one place.
    - &batch
      batch: {global_batch_size: "${Global.global_batch_size}"}
    - take: "${Global.steps}"

EvalReader:
  <<: *tokens
  path: "${Global.data}/eval"
  decorators: [shard, *batch]
