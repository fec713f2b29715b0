# Self-supervised training as in DINO: two large views of each image, and eight small ones. `data` holds the images.
# For SimCLR, keep one view and give it a count of 2.
Global:
  seed: 0
  data: data/imagenet/train
  batch_size: 64
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]

TrainReader:
  reader_function: image_folder
  path: "${Global.data}"
  labels: false
  on_error: replace
  decorators:
    - shuffle
    - shard
    - decode_image
    - views:
        count: {small: 8}
        steps:
          first:
            - &large {random_resized_crop: {size: 224, scale: [0.4, 1], interpolation: bicubic, antialias: true}}
            - random_horizontal_flip
            - &jitter {color_jitter: {brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1, prob: 0.8}}
            - &grey {random_grayscale: {prob: 0.2}}
            - gaussian_blur
            - &normalize {normalize: {mean: "${Global.mean}", std: "${Global.std}"}}
          second:
            - *large
            - random_horizontal_flip
            - *jitter
            - *grey
            - gaussian_blur: {prob: 0.1}
            - random_solarize: {prob: 0.2}
            - *normalize
          small:
            - random_resized_crop: {size: 96, scale: [0.05, 0.4], interpolation: bicubic, antialias: true}
            - random_horizontal_flip
            - *jitter
            - *grey
            - gaussian_blur: {prob: 0.5}
            - *normalize
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}
    - multiprocess: {num_workers: auto}
