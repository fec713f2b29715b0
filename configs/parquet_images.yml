# Image classification from Parquet shards, as the Hugging Face Hub has them: an `image` column and a `label`.
Global:
  seed: 0
  data: data/images  # A folder or a URL.
  batch_size: 256
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]

TrainReader:
  reader_function: parquet
  path: "${Global.data}/train*.parquet"
  columns: [image, label]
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
  reader_function: parquet
  path: "${Global.data}/val*.parquet"
  columns: [image, label]
  decorators:
    - shard
    - decode_image
    - resize: {size: 256}
    - center_crop: {size: 224}
    - normalize: {mean: "${Global.mean}", std: "${Global.std}"}
    - batch: {batch_size: "${Global.batch_size}"}
    - multiprocess: {num_workers: auto}
