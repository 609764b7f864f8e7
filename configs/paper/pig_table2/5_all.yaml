# Row 5 of the pig paper's Table 2. Pass it after paper/pig.yaml.
model:
  init_args:
    batch_norm: true
    dual_branch: true
    drop_path: 0.1
