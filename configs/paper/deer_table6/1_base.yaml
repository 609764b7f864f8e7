# Row 1 of the deer paper's Table 6. Pass it after paper/deer.yaml.
model:
  init_args:
    mpdfpn: false
    dwe_blocks: false
    box_loss: ciou
