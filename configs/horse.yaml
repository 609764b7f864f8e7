# Swin Mask R-CNN with our best recipe. `livestock fit --config horse.yaml --print_config` lists every other option.
model:
  class_path: livestock_vision.SwinMaskRCNN
data:
  class_path: livestock_vision.HorseDataModule
  init_args:
    image_size: 512
    batch_size: 2
    augmentation:
      mosaic: 0.0
      scale: 0.25
      shift: 0.0
      crop: 0.1
trainer:
  max_epochs: 36
