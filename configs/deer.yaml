# MPDF-DetSeg with our best recipe. `livestock fit --print_config` lists every other option.
model:
  class_path: livestock_vision.MPDFDetSeg
  init_args:
    size: s
    teacher: facebook/dinov2-small
    dice_loss: true
data:
  class_path: livestock_vision.DeerDataModule
  init_args:
    image_size: 640
    batch_size: 8
trainer:
  max_epochs: 100
