# BERT-style rows from TFRecord files. Without a schema, each feature is a 1-D int64 array.
Global:
  data: data/bert
  batch_size: 32

TrainReader:
  reader_function: tfrecord
  path: "${Global.data}/*.tfrecord"
  columns: [input_ids, input_mask, segment_ids, label_ids]
  decorators:
    - shuffle
    - shard
    - cast: {dtype: int32}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}
    - multiprocess: {num_workers: 2}
