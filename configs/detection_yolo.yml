# Object detection with YOLO's usual augmentation. `data` is a data.yaml, or the folder that holds it.
# For a set in Pascal VOC's form, set reader_function to voc, and add `difficult` to `pad`.
# The objects of a batch are padded to one count: boxes_length says how many each image has, and the other labels are -1.
Global:
  seed: 0
  data: data/yolo/data.yaml
  batch_size: 16
  size: 640
  mosaic_size: 1280  # Twice `size`, so that each of the four images is scaled to that.

TrainReader:
  reader_function: yolo
  path: "${Global.data}"
  on_error: replace
  decorators:
    - shuffle
    - shard
    - decode_image
    - mosaic: {size: "${Global.mosaic_size}"}
    - random_affine: {size: "${Global.size}", translate: 0.1, scale: 0.5, min_visibility: 0.1}
    - color_jitter: {brightness: 0.4, saturation: 0.7, hue: 0.015}
    - random_horizontal_flip
    - to_tensor
    - box_format: {format: cxcywh, shares: true}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true, pad: [boxes, labels], pad_value: {labels: -1}}
    - multiprocess: {num_workers: auto}

EvalReader:
  reader_function: yolo
  path: "${Global.data}"
  decorators:
    - shard
    - decode_image
    - letterbox: {size: "${Global.size}"}
    - to_tensor
    - box_format: {format: cxcywh, shares: true}
    - batch: {batch_size: "${Global.batch_size}", pad: [boxes, labels], pad_value: {labels: -1}}
    - multiprocess: {num_workers: auto}
