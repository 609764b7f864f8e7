# quick.yaml's model with wider heads and larger images, for a GPU or a night on a CPU.
model:
  class_path: livestock_vision.MPDFDetSeg
  init_args:
    size: s
    backbone: facebook/dinov2-small
    freeze_backbone: true
    dice_loss: true
    muon: true
    learning_rate: 0.005
data:
  class_path: livestock_vision.LivestockDataModule
  init_args:
    image_size: 640
    batch_size: 8
    epochs_per_view: 3
trainer:
  max_time: "00:10:00:00"
  max_epochs: 100
  check_val_every_n_epoch: 5
