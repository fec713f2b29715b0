# Object detection on COCO. `data` holds train2017/, val2017/ and annotations/.
# The objects of a batch are padded to one count: boxes_length says how many each image has, and the other labels are -1.
Global:
  seed: 0
  data: data/coco
  batch_size: 16
  size: 640

TrainReader:
  reader_function: coco
  path: "${Global.data}/annotations/instances_train2017.json"
  root: "${Global.data}/train2017"
  on_error: replace
  decorators:
    - shuffle
    - shard
    - decode_image: {exif: false}  # COCO's boxes are for the pixels as they are stored.
    - random_horizontal_flip
    - letterbox: {size: "${Global.size}"}
    - to_tensor
    - batch: {batch_size: "${Global.batch_size}", drop_last: true, pad: [boxes, labels, crowd], pad_value: {labels: -1}}
    - multiprocess: {num_workers: auto}

EvalReader:
  reader_function: coco
  path: "${Global.data}/annotations/instances_val2017.json"
  root: "${Global.data}/val2017"
  decorators:
    - shard
    - decode_image: {exif: false}
    - letterbox: {size: "${Global.size}"}
    - to_tensor
    - batch: {batch_size: "${Global.batch_size}", pad: [boxes, labels, crowd], pad_value: {labels: -1}}
    - multiprocess: {num_workers: auto}
