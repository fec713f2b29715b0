# CIFAR-100 by its 100 fine classes. `data` is the folder or the .tar.gz of the Python or the binary version.
Global:
  data: data/cifar-100-python
  batch_size: 128

TrainReader:
  reader_function: cifar100
  path: "${Global.data}"
  decorators:
    - shuffle
    - shard
    - select: {columns: [image, fine_label]}
    - rename: {columns: {fine_label: label}}
    - random_crop: {size: 32, padding: 4}
    - random_horizontal_flip
    - normalize: {mean: [0.5, 0.5, 0.5], std: [0.25, 0.25, 0.25]}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}
    - multiprocess: {num_workers: 2}
