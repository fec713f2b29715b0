# Fine-tunes a pretrained ResNet-18 on an image folder. It needs timm.
# `data` holds train/ and val/, each with one subfolder of images per class, and for `feedline predict` test/.
Global:
  seed: 0
  data: data/photos
  size: 224
  batch_size: 32
  num_workers: auto

Model:
  function: timm,create_model
  options: {model_name: resnet18.a1_in1k, pretrained: true, num_classes: {num_classes_of: label}}
Loss: {function: "torch.nn,CrossEntropyLoss", targets: [label]}
Scheduler: {function: cosine}
Metrics:
  accuracy:
    function: torchmetrics.classification,MulticlassAccuracy
    options: {num_classes: {num_classes_of: label}, average: micro}
Trainer: {epochs: 10, learning_rate: 0.001, monitor: accuracy, output: output/resnet18}

TrainReader:
  reader_function: image_folder
  path: "${Global.data}/train"
  on_error: replace
  decorators:
    - shuffle
    - shard
    - decode_image
    - random_resized_crop: {size: "${Global.size}", scale: [0.35, 1.0]}
    - random_horizontal_flip
    - &normalize {normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}
    - batch: {batch_size: "${Global.batch_size}", drop_last: true}

EvalReader: &held_out
  reader_function: image_folder
  path: "${Global.data}/val"
  decorators:
    - shard
    - decode_image
    - resize: {size: "${Global.size}"}
    - center_crop: {size: "${Global.size}"}
    - *normalize
    - batch: {batch_size: "${Global.batch_size}"}

TestReader:
  <<: *held_out
  path: "${Global.data}/test"
