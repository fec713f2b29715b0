# torchvision's reference recipe for ImageNet, that of its ResNet-50 weights IMAGENET1K_V2, without repeated sampling.
# `data` holds train/ and val/, each with one subfolder of images per class. In training, `label` is a share for each
# class and is already smoothed, so leave the loss's own label_smoothing at 0.
Global:
  seed: 0
  data: data/imagenet
  num_classes: 1000
  batch_size: 128
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]

TrainReader:
  reader_function: image_folder
  path: "${Global.data}/train"
  on_error: replace
  decorators:
    - shuffle
    - shard
    - decode_image
    - random_resized_crop: {size: 176}
    - random_horizontal_flip
    - trivial_augment: {interpolation: bilinear}
    - normalize: {mean: "${Global.mean}", std: "${Global.std}"}
    - random_erasing: {prob: 0.1}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}
    - mixup: {num_classes: "${Global.num_classes}", alpha: 0.2, cutmix_alpha: 1.0, label_smoothing: 0.1}
    - multiprocess: {num_workers: auto}

EvalReader:
  reader_function: image_folder
  path: "${Global.data}/val"
  classes: "${Global.data}/train"  # The same numbers as in training, even if val lacks a class.
  decorators:
    - shard
    - decode_image
    - resize: {size: 232}
    - center_crop: {size: 224}
    - normalize: {mean: "${Global.mean}", std: "${Global.std}"}
    - batch: {batch_size: "${Global.batch_size}"}
    - multiprocess: {num_workers: auto}
