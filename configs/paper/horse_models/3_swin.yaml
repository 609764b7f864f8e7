# Mask R-CNN with or without the horse paper's Swin and refinement. Pass it after paper/horse.yaml.
model:
  init_args:
    backbone: swin_tiny_patch4_window7_224.ms_in1k
refine: false
