# The deer paper's hardware: a batch size of 64 over two GPUs. Pass it after a model config.
data:
  batch_size: 32
trainer:
  accelerator: gpu
  devices: 2
