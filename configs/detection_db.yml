# Text detection with DB. Each line of a label list is an image's path, a tab, and JSON:
# [{"transcription": "text", "points": [[x, y], ...]}, ...]
Global:
  seed: 0
  data: data/detection
  batch_size: 16
  size: [640, 640]
  eval_size: [736, 1280]
  num_workers: auto

TrainReader:
  reader_function: label_list
  path: "${Global.data}/train.txt"
  root: "${Global.data}"
  on_error: replace
  decorators:
    - shuffle
    - shard
    - decode_polygons
    - decode_image: {exif: true}  # PPOCRLabel shows photos upright. Set false if your tool does not.
    - random_horizontal_flip
    - random_rotation: {degrees: 10, interpolation: bilinear}
    # No random_scale: the crop is scaled to `size` anyway, so it would change only the sharpness.
    - random_text_crop: {size: "${Global.size}"}
    - db_targets
    - &normalize
      normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true, lists: [polygons, texts, ignore]}

EvalReader:
  reader_function: label_list
  path: "${Global.data}/eval.txt"
  root: "${Global.data}"
  on_error: skip
  decorators:
    - shard
    - decode_polygons
    - decode_image: {exif: true}
    - resize_for_detection: {size: "${Global.eval_size}"}
    - *normalize
    - batch: {batch_size: "${Global.batch_size}", lists: [polygons, texts, ignore]}

TestReader:
  reader_function: image_folder
  path: "${Global.data}/test"
  labels: false
  decorators:
    - decode_image
    - resize_for_detection: {max_side: 2400}
    - *normalize
    - batch: {batch_size: 1}  # Each page keeps its own proportions.
