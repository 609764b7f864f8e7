# The fastest model, for slow devices: a MobileNetV3-Small pretrained on ImageNet, under the narrowest neck and head.
model:
  class_path: livestock_vision.MPDFDetSeg
  init_args:
    size: t
    backbone: mobilenetv3_small_100.lamb_in1k
    frozen_stem: true
    dice_loss: true
    muon: true
    learning_rate: 0.005
data:
  class_path: livestock_vision.LivestockDataModule
  init_args:
    image_size: 256
    batch_size: 4
    augmentation:
      plain_finish: 0.0
trainer:
  max_time: "00:00:30:00"
  max_epochs: 300
  check_val_every_n_epoch: 10
