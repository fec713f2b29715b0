# The `cifar` benchmark: 32x32 images from memory, padded, cropped, flipped and normalised.
Global:
  data: data/cifar

TrainReader:
  reader_function: cifar10
  path: "${Global.data}"
  decorators:
    - shuffle
    - random_crop: {size: 32, padding: 4}
    - random_horizontal_flip
    - normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - batch: {batch_size: 128}
    - multiprocess: {num_workers: 2}
