# ImageNet-style classification. `data` holds train/ and val/, each with one subfolder of images per class.
Global:
  seed: 0
  data: data/imagenet
  batch_size: 256
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]

TrainReader:
  reader_function: image_folder
  path: "${Global.data}/train"
  on_error: replace
  decorators:
    - shuffle
    - shard
    - decode_image
    - random_resized_crop: {size: 224}
    - random_horizontal_flip
    - normalize: {mean: "${Global.mean}", std: "${Global.std}"}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}
    - multiprocess: {num_workers: auto}

EvalReader:
  reader_function: image_folder
  path: "${Global.data}/val"
  classes: "${Global.data}/train"  # The same numbers as in training, even if val lacks a class.
  decorators:
    - shard
    - decode_image
    - resize: {size: 256}
    - center_crop: {size: 224}
    - normalize: {mean: "${Global.mean}", std: "${Global.std}"}
    - batch: {batch_size: "${Global.batch_size}"}
    - multiprocess: {num_workers: auto}
