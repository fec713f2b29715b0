# Image classification from a CSV beside a folder, in five folds. Choose one with -o Global.fold=2.
# `data` holds images/ and train.csv, whose column `image` names a file, and whose `label` is a class number.
Global:
  seed: 0
  data: data/competition
  fold: 0
  batch_size: 64
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]

TrainReader:
  reader_function: csv
  path: "${Global.data}/train.csv"
  columns: [image, label]
  types: {label: int64}  # For class names, leave this out and add an encode_class step.
  on_error: replace
  decorators:
    - split: {folds: 5, fold: "${Global.fold}", stratify: label}
    - shuffle
    - shard
    - read_file: {root: "${Global.data}/images"}
    - decode_image
    - random_resized_crop: {size: 224}
    - random_horizontal_flip
    - normalize: {mean: "${Global.mean}", std: "${Global.std}"}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}
    - multiprocess: {num_workers: auto}

EvalReader:
  reader_function: csv
  path: "${Global.data}/train.csv"
  columns: [image, label]
  types: {label: int64}
  decorators:
    - split: {folds: 5, fold: "${Global.fold}", stratify: label}
    - shard
    - read_file: {root: "${Global.data}/images"}
    - decode_image
    - resize: {size: 256}
    - center_crop: {size: 224}
    - normalize: {mean: "${Global.mean}", std: "${Global.std}"}
    - batch: {batch_size: "${Global.batch_size}"}
    - multiprocess: {num_workers: auto}
