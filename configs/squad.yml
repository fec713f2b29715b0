# Question answering with BERT. `data` holds train.tfrecord and eval.tfrecord, tokenised and padded to one length.
Global:
  seed: 0
  data: data/squad
  batch_size: 32

TrainReader:
  reader_function: tfrecord
  path: "${Global.data}/train.tfrecord"
  columns: [input_ids, input_mask, segment_ids, start_positions, end_positions, unique_ids, is_impossible]
  decorators:
    - shuffle
    - shard
    - cast: {dtype: int32, columns: [input_ids, input_mask, segment_ids, start_positions, end_positions, unique_ids]}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}

EvalReader:
  reader_function: tfrecord
  path: "${Global.data}/eval.tfrecord"
  columns: [input_ids, input_mask, segment_ids, unique_ids]
  decorators:
    - shard
    - cast: {dtype: int32}
    - batch: {batch_size: "${Global.batch_size}"}
