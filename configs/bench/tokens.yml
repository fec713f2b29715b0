# The `tokens` benchmark: four lists of 128 integers from a TFRecord file, with both CRCs checked.
Global:
  data: data/tokens

TrainReader:
  reader_function: tfrecord
  path: "${Global.data}/train.tfrecord"
  decorators:
    - shuffle
    - cast: {dtype: int32}
    - batch: {batch_size: 256}
    - multiprocess: {num_workers: 2}
