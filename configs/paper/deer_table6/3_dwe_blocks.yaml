# Row 3 of the deer paper's Table 6. Pass it after paper/deer.yaml.
model:
  init_args:
    mpdfpn: false
    dwe_blocks: true
    box_loss: ciou
