# Named-entity recognition with BERT. `data` holds train.tfrecord and eval.tfrecord, tokenised and padded to one length.
# For MindRecord files, set `format` to mindrecord. For scores as labels, set `labels_dtype` to float32.
Global:
  seed: 0
  data: data/ner
  format: tfrecord
  labels_dtype: int32
  batch_size: 32

TrainReader:
  reader_function: "${Global.format}"
  path: "${Global.data}/train.${Global.format}"
  columns: &columns [input_ids, input_mask, segment_ids, label_ids]
  decorators:
    - shuffle
    - shard
    - &inputs
      cast: {dtype: int32, columns: [input_ids, input_mask, segment_ids]}
    - &labels
      cast: {dtype: "${Global.labels_dtype}", columns: [label_ids]}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}

EvalReader:
  reader_function: "${Global.format}"
  path: "${Global.data}/eval.${Global.format}"
  columns: *columns
  decorators:
    - shard
    - *inputs
    - *labels
    - batch: {batch_size: "${Global.batch_size}"}
