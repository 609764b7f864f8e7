# The pig paper's hardware: one RTX A6000 and a batch size of 32. Pass it after a model config.
data:
  batch_size: 32
trainer:
  accelerator: gpu
  devices: 1
