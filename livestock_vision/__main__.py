"""Entry point of `python -m livestock_vision`."""

from livestock_vision.cli.entry_point import run_process

run_process()
