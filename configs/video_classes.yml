# Video classification. `data` holds train/ and val/, each with a folder of clips for each class, as in Kinetics.
# A batch's `image` is clips x frames x 3 x 224 x 224, which transformers' video models take.
Global:
  seed: 0
  data: data/kinetics
  frames: 16
  stride: 4
  batch_size: 8
  num_workers: auto

TrainReader:
  reader_function: video_folder
  path: "${Global.data}/train"
  on_error: replace
  decorators:
    - shuffle
    - shard
    - &decode
      decode_video: {frames: "${Global.frames}", stride: "${Global.stride}"}
    - random_resized_crop: {size: 224, scale: [0.5, 1]}
    - random_horizontal_flip
    - &normalize
      normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}

EvalReader:
  reader_function: video_folder
  path: "${Global.data}/val"
  classes: "${Global.data}/train"
  decorators:
    - shard
    - *decode
    - resize: {size: 224}
    - center_crop: {size: 224}
    - *normalize
    - batch: {batch_size: "${Global.batch_size}"}
