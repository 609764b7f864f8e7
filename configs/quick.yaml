# The most accurate model for 30 minutes on a CPU: MPDF-DetSeg's neck and head on a frozen DINOv2.
model:
  class_path: livestock_vision.MPDFDetSeg
  init_args:
    size: n
    backbone: facebook/dinov2-small
    freeze_backbone: true
    dice_loss: true
    muon: true
    learning_rate: 0.005
data:
  class_path: livestock_vision.LivestockDataModule
  init_args:
    image_size: 416
    batch_size: 4
    epochs_per_view: 6
    augmentation:
      plain_finish: 0.0
      scale: 0.25
      shift: 0.0
      crop: 0.0
trainer:
  max_time: "00:00:30:00"
  max_epochs: 300
  check_val_every_n_epoch: 10
