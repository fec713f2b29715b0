# Photographs and class numbers from tar shards, whose members are named like 0001.jpg and 0001.cls.
Global:
  data: data/shards
  batch_size: 64

TrainReader:
  reader_function: webdataset
  path: "${Global.data}/train-*.tar"
  columns: {image: [jpg, jpeg, png], label: cls}
  decorators:
    - shuffle
    - shard
    - decode_image
    - random_resized_crop: {size: 224}
    - random_horizontal_flip
    - normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}
    - multiprocess: {num_workers: 2}
