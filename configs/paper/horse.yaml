# The horse paper's model, augmentation and refinement (its sections 2.1 and 2.3).
# The paper has no recipe; this is Swin's standard one.
model:
  class_path: livestock_vision.SwinMaskRCNN
  init_args:
    tuned_heads: false
    mask_size: 28
    learning_rate: 0.0001
    weight_decay: 0.05
    layer_decay: 1.0
data:
  class_path: livestock_vision.HorseDataModule
  init_args:
    image_size: 640
    batch_size: 4
    augmentation:
      mirror: 0.5
      rotate: 0.2
      colour: 0.8
      noise: 0.1
      mosaic: 0.0
      scale: 0.0
      shift: 0.0
      crop: 0.0
      grey: 0.0
trainer:
  max_epochs: 36
refine: true
