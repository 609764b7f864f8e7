"""The `livestock` command line interface."""
