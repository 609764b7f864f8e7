# Row 5 of the deer paper's Table 6. Pass it after paper/deer.yaml.
model:
  init_args:
    mpdfpn: true
    dwe_blocks: true
    box_loss: mpdiou
