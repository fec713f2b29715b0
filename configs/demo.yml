# Text recognition on the words that `feedline demo` renders.
Global:
  seed: 0
  data: feedline-demo
  batch_size: 32
  size: [32, 128]

Model: {function: crnn, inputs: [image]}
Loss: {function: ctc, targets: [label, label_length]}
Scheduler: {function: cosine, options: {warmup_steps: 50, by_epoch: true}}
Metrics:
  word_accuracy: {function: word_accuracy}
Trainer:
  epochs: 12
  learning_rate: 0.004
  clip_norm: 1.0
  monitor: word_accuracy
  output: "${Global.data}/output"

TrainReader:
  reader_function: label_list
  path: "${Global.data}/train.txt"
  root: "${Global.data}"
  on_error: replace
  decorators:
    - shuffle
    - shard
    - decode_image
    - resize_pad: {size: "${Global.size}"}
    - normalize: {mean: 0.5, std: 0.5, padding: 0}
    - encode_text: {alphabet: en, max_length: 10}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}
    - multiprocess: {num_workers: 2}

EvalReader:
  reader_function: label_list
  path: "${Global.data}/eval.txt"
  root: "${Global.data}"
  on_error: skip
  decorators:
    - shard
    - decode_image
    - resize_pad: {size: "${Global.size}"}
    - normalize: {mean: 0.5, std: 0.5, padding: 0}
    - encode_text: {alphabet: en, max_length: 10}
    - batch: {batch_size: "${Global.batch_size}"}
    - multiprocess: {num_workers: 2}

TestReader:
  reader_function: image_folder
  path: "${Global.data}/test"
  decorators:
    - decode_image
    - resize_pad: {size: "${Global.size}"}
    - normalize: {mean: 0.5, std: 0.5, padding: 0}
    - batch: {batch_size: "${Global.batch_size}"}
