# A fast model, for live cameras: MPDF-DetSeg's neck and head on a MobileNetV3 pretrained on ImageNet.
model:
  class_path: livestock_vision.MPDFDetSeg
  init_args:
    size: n
    backbone: mobilenetv3_large_100.ra_in1k
    frozen_stem: true
    dice_loss: true
data:
  class_path: livestock_vision.LivestockDataModule
  init_args:
    image_size: 320
    batch_size: 4
    augmentation:
      plain_finish: 0.0
trainer:
  max_time: "00:00:30:00"
  max_epochs: 300
  check_val_every_n_epoch: 10
