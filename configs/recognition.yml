# Text recognition with CTC. Each line of a label list is an image's path, a tab, and its text.
# For another script, replace `alphabet` with `dictionary: FILE`. For an attention decoder, add `loss: attention`.
Global:
  seed: 0
  data: data/recognition
  batch_size: 256
  size: [32, 100]
  num_workers: auto

TrainReader:
  reader_function: label_list
  path: "${Global.data}/train.txt"
  root: "${Global.data}"
  on_error: replace
  decorators:
    - shuffle
    - shard
    - &encode
      encode_text: {alphabet: en, lowercase: true, unknown: drop, max_length: 25}
    - decode_image
    - distort_text
    - resize_pad: {size: "${Global.size}"}
    - normalize: {padding: 0}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}

EvalReader:
  reader_function: label_list
  path: "${Global.data}/eval.txt"
  root: "${Global.data}"
  on_error: skip
  decorators:
    - shard
    - *encode
    - decode_image
    - resize_pad: {size: "${Global.size}"}
    - normalize: {padding: 0}
    - batch: {batch_size: "${Global.batch_size}"}

TestReader:
  reader_function: image_folder
  path: "${Global.data}/test"
  labels: false
  decorators:
    - decode_image
    - resize_pad: {size: "${Global.size}"}
    - normalize: {padding: 0}
    - batch: {batch_size: "${Global.batch_size}"}
