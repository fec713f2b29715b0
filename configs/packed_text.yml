# A language model on packed text. `data` holds train.jsonl and eval.jsonl, with a document's `text` on each line.
# `tokenizer` is a tokenizer.json, a folder or a hub name, and `end_token` its mark for the end of a document.
Global:
  seed: 0
  data: data/corpus
  tokenizer: distilbert/distilgpt2
  end_token: <|endoftext|>
  length: 1024
  batch_size: 8
  steps: 10000
  num_workers: auto

TrainReader:
  reader_function: jsonl
  path: "${Global.data}/train.jsonl"
  columns: [text]
  decorators:
    - shuffle
    - shard
    - repeat # With `take`, this gives every rank the same number of steps.
    - &tokenize
      tokenize: {tokenizer: "${Global.tokenizer}", end_token: "${Global.end_token}"}
    - &pack
      pack: {length: "${Global.length}", labels: true}
    - batch: {batch_size: "${Global.batch_size}"}
    - take: "${Global.steps}"

EvalReader:
  reader_function: jsonl
  path: "${Global.data}/eval.jsonl"
  columns: [text]
  decorators:
    - shard
    - *tokenize
    - *pack
    - batch: {batch_size: "${Global.batch_size}"}
