# The `photo` benchmark: JPEG photographs of about 500x375, cropped, flipped and normalised.
Global:
  data: data/photo

TrainReader:
  reader_function: image_folder
  path: "${Global.data}/images"
  decorators:
    - shuffle
    - select: [image, label]
    - decode_image
    - random_resized_crop: {size: 224}
    - random_horizontal_flip
    - normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - batch: {batch_size: 64}
    - multiprocess: {num_workers: 2}
