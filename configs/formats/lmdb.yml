# Word images from an LMDB database, or from a tree of them. The labels stay text; recognition.yml encodes them.
Global:
  data: data/lmdb
  batch_size: 256

TrainReader:
  reader_function: lmdb
  path: "${Global.data}"
  on_error: replace
  decorators:
    - shuffle
    - shard
    - decode_image
    - resize_pad: {size: [32, 320]}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}
    - multiprocess: {num_workers: 2}
