"""The `compare` command."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from livestock_vision.checkpoints.lookup import find_checkpoint
from livestock_vision.deployment.model_costs import measure_model_costs
from livestock_vision.errors import InputError
from livestock_vision.evaluation.comparison import (
    ComparedModel,
    ComparisonRow,
    CrossValidatedModel,
    group_evaluations,
    require_same_test_set,
)
from livestock_vision.evaluation.folds import infer_missing_folds, require_one_partition, require_same_folds
from livestock_vision.evaluation.pairing import pair_evaluations
from livestock_vision.evaluation.storage import METRICS_FILENAME, StoredEvaluation, read_evaluation, reload_samples
from livestock_vision.reports.comparison_gallery import build_gallery
from livestock_vision.reports.comparison_report import (
    COMPARISON_OUTPUTS,
    build_rows,
    format_console_tables,
    write_comparison_files,
)
from livestock_vision.utils.files import copy_directory
from livestock_vision.utils.output_directory import OutputDirectory

logger = logging.getLogger(__name__)

TESTS_DIRECTORY = "compared_tests"


@dataclass
class CompareResult:
    """The result of `compare` and `ablate`. Its string form is a plain-text table.

    Attributes:
        folder: The output directory.
        rows: The rows of `table.csv`, one per model.
    """

    folder: Path
    rows: list[ComparisonRow]

    def __str__(self) -> str:
        return format_console_tables(self.rows)


def compare(
    runs: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    overwrite: bool = False,
    names: Sequence[str] = (),
    data: str | Path | None = None,
) -> CompareResult:
    """Compare models on the same test set or the same folds, with the first as the baseline.

    Args:
        runs: Output directories of `test` or `score`; or runs, checkpoints and exports, which are tested first.
        out: The output directory. Defaults to a new directory under `runs/`.
        overwrite: Allow a non-empty output directory, and replace the files of an earlier `compare` in it.
        names: One name per run. Runs with the same name are treated as seeds or folds of one model. Without names, so
            are runs whose configs differ only in the seed and the fold.
        data: The dataset to test on. Defaults to the dataset that each run was trained on.
    """
    paths = [Path(run).expanduser() for run in ([runs] if isinstance(runs, str | Path) else runs)]
    paths = [path.parent if path.name == METRICS_FILENAME else path for path in paths]
    if not paths or len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"runs must be one or more distinct paths; got {[str(path) for path in paths]}.")
    if names and len(names) != len(paths):
        raise InputError(f"--names requires one name for each of the {len(paths)} runs; got {len(names)}.")
    output_names = (*COMPARISON_OUTPUTS, TESTS_DIRECTORY)
    with OutputDirectory(out, "compare", overwrite=overwrite, inputs=paths, output_names=output_names) as output:
        return _run_comparison(paths, names, data, output.create)


def write_comparison(
    paths: Sequence[Path], directory: Path, names: Sequence[str] = (), data: str | Path | None = None
) -> CompareResult:
    """Run `compare` in a `directory` that the caller has already opened as an `OutputDirectory`."""
    return _run_comparison(paths, names, data, lambda: directory)


def _run_comparison(
    paths: Sequence[Path], names: Sequence[str], data: str | Path | None, create_output_directory: Callable[[], Path]
) -> CompareResult:
    # The output directory is created last, so that invalid input leaves earlier results intact.
    with TemporaryDirectory() as temporary_name:
        staging_directory = Path(temporary_name)
        evaluations = _collect_evaluations(paths, data, staging_directory)
        models = _group_comparable_evaluations(paths, evaluations, names)
        baseline_evaluation = models[0].evaluations[0]
        reloaded = reload_samples(baseline_evaluation)
        if reloaded is None:
            dataset_root = baseline_evaluation.metadata.data
            logger.warning("%s has moved or changed, so costs and overlays are omitted.", dataset_root)
            gallery = []
        else:
            dataset, samples = reloaded
            measure_model_costs(models, samples)
            gallery = build_gallery(models, dataset, samples)
        rows = build_rows(models)
        directory = create_output_directory()
        if any(staging_directory.iterdir()):
            copy_directory(staging_directory, directory / TESTS_DIRECTORY)
    write_comparison_files(directory, models, rows, gallery)
    return CompareResult(directory, rows)


def _collect_evaluations(
    paths: Sequence[Path], data: str | Path | None, staging_directory: Path
) -> list[StoredEvaluation]:
    """Read the evaluation of each path. A model is tested first, into a subdirectory of `staging_directory`."""
    model_paths = [path for path in paths if not (path / METRICS_FILENAME).is_file()]
    for path in model_paths:
        find_checkpoint(path)  # rejects an invalid path before any test starts
    evaluations: list[StoredEvaluation] = []
    for number, path in enumerate(paths, 1):
        directory = _test_model(path, data, staging_directory / str(number)) if path in model_paths else path
        evaluations.append(read_evaluation(directory))
        # Fail before the remaining tests. Another tool's result, which has no checkpoint, may be on a later run's fold.
        if all(evaluation.metadata.checkpoint and not evaluation.fold for evaluation in evaluations):
            baseline, latest = pair_evaluations([evaluations[0], evaluations[-1]])
            require_same_test_set(paths[0], baseline, path, latest)
    paired_evaluations = pair_evaluations(evaluations)
    for path, evaluation, paired in zip(paths, evaluations, paired_evaluations, strict=True):
        if paired is not evaluation:
            logger.warning("%s: %s", path, paired.metadata.notes[-1])
    return paired_evaluations


def _group_comparable_evaluations(
    paths: Sequence[Path], evaluations: Sequence[StoredEvaluation], names: Sequence[str]
) -> list[ComparedModel]:
    """Group `evaluations` into models, which must all have the same test set or the same folds."""
    if not any(evaluation.fold for evaluation in evaluations):
        for path, evaluation in zip(paths, evaluations, strict=True):
            require_same_test_set(paths[0], evaluations[0], path, evaluation)
        return group_evaluations(evaluations, names)

    infer_missing_folds(evaluations)
    require_one_partition(dict(zip(map(str, paths), evaluations, strict=True)))
    models = [model for model in group_evaluations(evaluations, names) if isinstance(model, CrossValidatedModel)]
    require_same_folds({model.name: model.fold_indices for model in models})
    for model in models:
        for note in model.list_notes():
            logger.warning("%s", note)
    return list(models)


def _test_model(path: Path, data: str | Path | None, output_directory: Path) -> Path:
    from livestock_vision.commands.test import test  # imports Lightning, which stored evaluations do not need

    config_sections: dict[str, Any] = {"data": {"root": str(data)}} if data else {}
    return test(path, output_directory, **config_sections).folder
