"""Config handling, and the LightningCLI that runs `fit`, `validate` and `test`."""
