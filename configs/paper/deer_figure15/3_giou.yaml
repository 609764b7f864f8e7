# A box loss of the deer paper's Figure 15, on its base model. Pass it after paper/deer.yaml.
model:
  init_args:
    mpdfpn: false
    dwe_blocks: false
    box_loss: giou
