"""The `fit` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from livestock_vision.training.configs import DEFAULT_CONFIG, find_config, list_config_names
from livestock_vision.training.fit_cli import RUN_OUTPUTS, FitCLI, open_run_directory
from livestock_vision.training.run_types import FineTunedRun, ResumedRun, Run, create_run


def fit(
    config: str | Path | Sequence[str | Path] = (),
    ckpt_path: str | Path | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    arguments: Sequence[str] = (),
    init_from: str | Path | None = None,
    **sections: Any,
) -> Path:
    """Train a model.

    Args:
        config: A config file or a bundled name. Of several, the last takes precedence. By default `deer.yaml`.
        ckpt_path: A run to resume in its directory, or a checkpoint to resume in a new directory.
        out: The run directory. By default a new directory under `runs/`.
        overwrite: Whether to replace an earlier run in `out`.
        arguments: Config options in command line syntax.
        init_from: A run or a checkpoint to fine-tune, on a new dataset with any classes.
        **sections: Config options by section, as in `data={"root": "herd"}, trainer={"max_epochs": 20}`.

    Returns:
        The run directory.
    """
    config_names = list_config_names(config)
    run = create_run(config_names, ckpt_path, init_from)
    if isinstance(run, ResumedRun) and run.is_in_place(out):
        output = open_run_directory(run.run_directory, resume=True)
    else:
        inputs = [*map(find_config, config_names), *run.input_checkpoints]
        default_name = _get_default_name(run, config_names)
        output = open_run_directory(
            out, overwrite=overwrite, inputs=inputs, output_names=RUN_OUTPUTS, default_name=default_name
        )
    with output:
        configs = [*run.load_configs(config_names), sections]
        return FitCLI(run, output, configs, arguments, run.resolve_refine(config_names)).run_directory


def _get_default_name(run: Run, config_names: Sequence[str | Path]) -> str:
    if config_names:
        return Path(config_names[0]).stem
    return "tuned" if isinstance(run, FineTunedRun) else Path(DEFAULT_CONFIG).stem
