# The pig paper's baseline: Mask R-CNN on a ResNet-101, from scratch. Pass it after pig.yaml or paper/pig.yaml.
# The paper does not name the depth. Its 62 M parameters identify it.
model:
  class_path: livestock_vision.MaskRCNN
  init_args:
    backbone: resnet101
    pretrained: false
