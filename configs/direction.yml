# Whether a text line is upside down. Each line of a label list is an image's path, a tab, and 0 or 180.
Global:
  seed: 0
  data: data/direction
  batch_size: 256
  size: [48, 192]
  directions: ["0", "180"]
  num_workers: auto

TrainReader:
  reader_function: label_list
  path: "${Global.data}/train.txt"
  root: "${Global.data}"
  on_error: replace
  decorators:
    - shuffle
    - shard
    - encode_class: {classes: "${Global.directions}"}
    - decode_image
    - distort_text
    - rand_augment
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
    - encode_class: {classes: "${Global.directions}"}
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
