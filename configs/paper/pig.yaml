# The pig paper's model and recipe (its section 2.3). It does not state drop_path or layer_decay; we chose those.
model:
  class_path: livestock_vision.ICNet
  init_args:
    batch_norm: true
    dual_branch: true
    drop_path: 0.1
    tuned_heads: false
    learning_rate: 0.0001
    weight_decay: 0.05
    schedule: steps
    layer_decay: 0.94
data:
  class_path: livestock_vision.PigDataModule
  init_args:
    image_size: 512
    batch_size: 32
    split: [8, 2]
    augmentation:
      mirror: 0.5
      crop: 0.0  # The paper's 512x512 crop of a 512x512 input keeps the whole image.
      mosaic: 0.0
      scale: 0.0
      rotate: 0.0
      shift: 0.0
      colour: 0.0
      grey: 0.0
      noise: 0.0
      bars: 0.0
trainer:
  max_epochs: 200
