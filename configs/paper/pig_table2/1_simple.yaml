# Row 1 of the pig paper's Table 2. Pass it after paper/pig.yaml.
model:
  init_args:
    batch_norm: false
    dual_branch: false
    drop_path: 0.0
