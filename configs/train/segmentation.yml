# Trains torchvision's LR-ASPP on the data that segmentation_voc.yml describes. It needs torchvision.
_base_: ../segmentation_voc.yml

Model:
  function: torchvision.models.segmentation,lraspp_mobilenet_v3_large
  options: {num_classes: {num_classes_of: mask}}
Loss: {function: "torch.nn,CrossEntropyLoss", targets: [mask]}  # It is told to ignore the mask's padding, as metrics are.
Scheduler: {function: cosine, options: {warmup_steps: 20}}
Metrics:
  mean_iou:
    function: torchmetrics.classification,MulticlassJaccardIndex
    options: {num_classes: {num_classes_of: mask}}
Trainer: {epochs: 30, learning_rate: 0.001, monitor: mean_iou, output: output/segmentation}
