"""The `validate` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from livestock_vision.commands.test import test
from livestock_vision.inference.tiling import AUTO
from livestock_vision.reports.score_files import ScoreResult
from livestock_vision.training.configs import list_config_names
from livestock_vision.training.evaluation_cli import TrainedModel
from livestock_vision.training.stored_config import load_evaluation_configs, resolve_refine
from livestock_vision.training.update_cli import UpdateCLI


def validate(
    ckpt_path: str | Path | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    config: str | Path | Sequence[str | Path] = (),
    arguments: Sequence[str] = (),
    refine: bool | None = None,
    update: bool = False,
    tile: str | int = AUTO,
    **sections: Any,
) -> ScoreResult:
    """Evaluate a model on its validation split, as `test` does on the test split.

    Args:
        ckpt_path: A run directory, a checkpoint or an export. By default the newest run under `runs/`.
        out: The output directory. By default a new directory under `runs/`.
        overwrite: Whether to replace earlier results in `out`.
        config: A config file that overrides the run's config. Of several, the last takes precedence.
        arguments: Config options in command line syntax.
        refine: Whether to score the masks after the horse paper's refinement, and also report the pixel metrics
            before it. By default the `refine:` entry of `config`, or else of the run's config.
        update: Whether to store in the checkpoint what a validation of `fit` stores, such as the thresholds and the
            statistics of the view checks. The weights are unchanged.
        tile: `auto`, `off`, or the side of a tile in pixels, as for `test`.
        **sections: Config options by section, as for `test`.
    """
    if not update:
        return test(ckpt_path, out, overwrite, config, arguments, split="val", refine=refine, tile=tile, **sections)

    trained_model = TrainedModel.from_path(ckpt_path)
    config_names = list_config_names(config)
    configs = [*load_evaluation_configs(config_names, trained_model.metadata), sections]
    refine = resolve_refine(config_names, trained_model.metadata) if refine is None else refine
    return UpdateCLI(
        "validate",
        trained_model,
        configs,
        arguments,
        output_directory=out,
        overwrite=overwrite,
        refine=refine,
        tile=tile,
    ).result
