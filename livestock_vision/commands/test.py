"""The `test` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from livestock_vision.datasets.validation import PointLabelsError
from livestock_vision.errors import InputError
from livestock_vision.inference.tiling import AUTO, parse_tile_option
from livestock_vision.reports.score_files import SCORE_OUTPUTS, ScoreResult
from livestock_vision.training.configs import list_config_names
from livestock_vision.training.evaluation_cli import EvaluationCLI, TrainedModel
from livestock_vision.training.point_evaluation import score_point_dataset
from livestock_vision.training.stored_config import load_evaluation_configs, resolve_refine
from livestock_vision.utils.output_directory import OutputDirectory

_SUBCOMMANDS_BY_SPLIT = {"test": "test", "val": "validate"}


def test(
    ckpt_path: str | Path | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    config: str | Path | Sequence[str | Path] = (),
    arguments: Sequence[str] = (),
    split: Literal["test", "val"] = "test",
    refine: bool | None = None,
    tile: str | int = AUTO,
    **sections: Any,
) -> ScoreResult:
    """Evaluate a model on held-out images, with the thresholds stored in it.

    On a dataset of point labels, only the counts are scored.

    Args:
        ckpt_path: A run directory, a checkpoint or an export. By default the newest run under `runs/`.
        out: The output directory. By default a new directory under `runs/`.
        overwrite: Whether to replace earlier results in `out`.
        config: A config file that overrides the run's config. Of several, the last takes precedence.
        arguments: Config options in command line syntax.
        split: The split to evaluate.
        refine: Whether to score the masks after the horse paper's refinement, and also report the pixel metrics
            before it. By default the `refine:` entry of `config`, or else of the run's config.
        tile: `auto`, `off`, or the side of a tile in pixels. `auto` tiles an image whose animals are too small for one
            pass.
        **sections: Config options by section. `data={"root": directory}` evaluates on another dataset than the run's.
    """
    if split not in _SUBCOMMANDS_BY_SPLIT:
        raise InputError(f"split must be test or val; got {split}.")
    tile = parse_tile_option(tile)
    trained_model = TrainedModel.from_path(ckpt_path)
    config_names = list_config_names(config)
    if refine is None:
        refine = resolve_refine(config_names, trained_model.metadata)

    configs = [*load_evaluation_configs(config_names, trained_model.metadata), sections]
    subcommand = _SUBCOMMANDS_BY_SPLIT[split]
    options: dict[str, Any] = {"output_directory": out, "overwrite": overwrite, "refine": refine, "tile": tile}
    try:
        return EvaluationCLI(subcommand, trained_model, configs, arguments, **options).result
    except PointLabelsError as error:  # The dataset is not known until the configs and arguments are parsed.
        dataset = error.dataset
    with OutputDirectory(out, subcommand, overwrite=overwrite, output_names=SCORE_OUTPUTS) as output:
        return score_point_dataset(trained_model, dataset, split, tile, output)


# Keeps pytest from collecting the function in a user's test module that imports it.
test.__test__ = False  # type: ignore[attr-defined]
