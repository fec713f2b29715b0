# Fine-tunes DETR on a set in COCO's layout: `data` holds train2017/, val2017/ and annotations/.
# It needs transformers, timm, scipy and pycocotools. Boxes are centres and sizes, as shares of the padded image.
Global:
  seed: 0
  data: data/coco
  size: 640
  batch_size: 4
  num_workers: auto

Model:
  function: transformers,AutoModelForObjectDetection.from_pretrained
  options:
    pretrained_model_name_or_path: facebook/detr-resnet-50
    id2label: {classes_of: labels}
    ignore_mismatched_sizes: true  # The classifier is new.
  inputs:
    pixel_values: image
    labels: {class_labels: labels, boxes: boxes}  # One dict for each image, without padding and crowds.
  freeze: [model.backbone]
Optimizer: {function: "torch.optim,AdamW", options: {weight_decay: 0.0001}}
Scheduler: {function: cosine}
Metrics:
  coco:
    function: torchmetrics.detection,MeanAveragePrecision
    options: {box_format: cxcywh}
    targets: [{boxes: boxes, labels: labels, iscrowd: crowd}]
Trainer: {epochs: 30, learning_rate: 0.0001, clip_norm: 0.1, monitor: coco.map, report_samples: 64, output: output/detr}

TrainReader:
  reader_function: coco
  path: "${Global.data}/annotations/instances_train2017.json"
  root: "${Global.data}/train2017"
  on_error: replace
  decorators:
    - shuffle
    - shard
    - &decode {decode_image: {exif: false}}  # COCO's boxes are for the pixels as they are stored.
    - random_horizontal_flip
    - &fit {letterbox: {size: "${Global.size}"}}
    - &centres {box_format: {format: cxcywh, shares: true}}
    - &normalize {normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}
    - &batch {batch: {batch_size: "${Global.batch_size}", pad: true}}

EvalReader:
  reader_function: coco
  path: "${Global.data}/annotations/instances_val2017.json"
  root: "${Global.data}/val2017"
  decorators: [shard, *decode, *fit, *centres, *normalize, *batch]
