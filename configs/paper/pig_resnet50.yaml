# A smaller baseline than the pig paper's: Mask R-CNN on a ResNet-50, from scratch. Pass it after a pig config.
model:
  class_path: livestock_vision.MaskRCNN
  init_args:
    backbone: resnet50
    pretrained: false
