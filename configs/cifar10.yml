# CIFAR-10 with the usual augmentation. `data` is the folder or the .tar.gz of the Python or the binary version.
Global:
  seed: 0
  data: data/cifar-10-batches-py
  batch_size: 128
  mean: [0.4914, 0.4822, 0.4465]
  std: [0.2470, 0.2435, 0.2616]

TrainReader:
  reader_function: cifar10
  path: "${Global.data}"
  decorators:
    - shuffle
    - shard
    - random_crop: {size: 32, padding: 4}
    - random_horizontal_flip
    - normalize: {mean: "${Global.mean}", std: "${Global.std}"}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}
    - multiprocess: {num_workers: 2}

EvalReader:
  reader_function: cifar10
  path: "${Global.data}"
  decorators:
    - shard
    - normalize: {mean: "${Global.mean}", std: "${Global.std}"}
    - batch: {batch_size: "${Global.batch_size}"}
