# The deer paper's model and recipe (its Table 3). It expanded its training images threefold offline,
# so its 200 epochs equal 600 epochs here.
model:
  class_path: livestock_vision.MPDFDetSeg
  init_args:
    size: s
    dwe_blocks: true
    mpdfpn: true
    box_loss: mpdiou
    learning_rate: 0.000714
    weight_decay: 0.0005
data:
  class_path: livestock_vision.DeerDataModule
  init_args:
    image_size: 640
    batch_size: 64
    split: [8, 2]
    augmentation:
      rotate: 0.25
      shift: 0.25
      crop: 0.25
      noise: 0.25
      # YOLO11's default augmentation, which the paper also used.
      mosaic: 1.0
      plain_finish: 0.05
      scale: 0.5
      mirror: 0.5
      colour: 1.0
      grey: 0.0
trainer:
  max_epochs: 600
