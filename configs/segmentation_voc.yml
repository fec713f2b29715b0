# Semantic segmentation, as in Pascal VOC. `data` holds train.txt and val.txt, with an image and its mask on each line:
#   JPEGImages/2007_000032.jpg SegmentationClass/2007_000032.png
# For VOC itself: sed 's|.*|JPEGImages/&.jpg SegmentationClass/&.png|' ImageSets/Segmentation/train.txt > train.txt
Global:
  seed: 0
  data: data/VOC2012
  batch_size: 8
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  classes: [background, aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, diningtable, dog, horse,
            motorbike, person, pottedplant, sheep, sofa, train, tvmonitor]

TrainReader:
  reader_function: label_list
  path: "${Global.data}/train.txt"
  root: "${Global.data}"
  delimiter: " "
  on_error: replace
  decorators:
    - shuffle
    - shard
    - rename: {columns: {label: mask}}
    - decode_image
    - decode_mask: {root: "${Global.data}", classes: "${Global.classes}"}
    - random_scale: {scale: [0.5, 2.0]}
    - random_crop: {size: 480, pad_if_needed: true}  # The mask is padded with 255, which the loss should ignore.
    - random_horizontal_flip
    - normalize: {mean: "${Global.mean}", std: "${Global.std}"}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}
    - multiprocess: {num_workers: auto}

EvalReader:
  reader_function: label_list
  path: "${Global.data}/val.txt"
  root: "${Global.data}"
  delimiter: " "
  decorators:
    - shard
    - rename: {columns: {label: mask}}
    - decode_image
    - decode_mask: {root: "${Global.data}", classes: "${Global.classes}"}
    - letterbox: {size: 512, enlarge: false}  # No VOC image is larger, so each labelled pixel is scored once.
    - normalize: {mean: "${Global.mean}", std: "${Global.std}"}
    - batch: {batch_size: "${Global.batch_size}"}
    - multiprocess: {num_workers: auto}
