# ICNet with our best recipe. `livestock fit --config pig.yaml --print_config` lists every other option.
model:
  class_path: livestock_vision.ICNet
  init_args:
    learning_rate: 0.0015
data:
  class_path: livestock_vision.PigDataModule
  init_args:
    image_size: 512
    batch_size: 8
    augmentation:
      mosaic: 1.0
      bars: 0.0
trainer:
  max_epochs: 100
