# Mask R-CNN with or without the horse paper's Swin and refinement. Pass it after paper/horse.yaml.
model:
  init_args:
    backbone: resnet50.a1_in1k
refine: false
