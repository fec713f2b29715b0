# CIFAR-10 as `feedline convert cifar10 SOURCE data/cifar10.mindrecord` writes it.
Global:
  data: data/cifar10.mindrecord
  batch_size: 128

TrainReader:
  reader_function: mindrecord
  path: "${Global.data}"
  columns: [data, label]
  decorators:
    - shuffle
    - shard
    - rename: {columns: {data: image}}
    - decode_image
    - random_horizontal_flip
    - normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}
    - multiprocess: {num_workers: 2}
