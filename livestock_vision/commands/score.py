"""The `score` command."""

from pathlib import Path
from typing import Literal

from livestock_vision.datasets.formats.coco_results import CocoResults
from livestock_vision.datasets.readers import resolve_dataset_root
from livestock_vision.datasets.validation import log_issues, read_dataset, require_usable_dataset
from livestock_vision.evaluation.external_results import evaluate_results
from livestock_vision.evaluation.storage import PREDICTIONS_FILENAME
from livestock_vision.reports.score_files import SCORE_OUTPUTS, ScoreResult, write_score_files
from livestock_vision.utils.output_directory import OutputDirectory


def score(
    predictions: str | Path,
    data: str | Path,
    out: str | Path | None = None,
    overwrite: bool = False,
    split: Literal["train", "val", "test", "all"] | None = None,
    name: str | None = None,
    threshold: float | None = None,
    count_threshold: float | None = None,
    val_predictions: str | Path | None = None,
    skip_unusable: bool = False,
) -> ScoreResult:
    """Evaluate another tool's predictions with the same metrics as `test`.

    Args:
        predictions: A COCO results file, or a `predictions.json`.
        data: The annotated dataset, in any supported format.
        out: The output directory. Defaults to a new directory under `runs/`.
        overwrite: Allow a non-empty output directory, and replace the files of an earlier `score` in it.
        split: The split to evaluate. By default it is inferred from the images in the predictions.
        name: The model's name in `compare`. Results with the same name are treated as seeds of one model.
        threshold: The minimum score for precision, recall and the pixel metrics. Defaults to the value stored in the
            predictions file, if any.
        count_threshold: The minimum score for the count metrics, with the same default.
        val_predictions: The tool's predictions on the validation split, on which both thresholds are selected.
        skip_unusable: Exclude missing or corrupt images instead of raising an error.
    """
    results_path = Path(predictions).expanduser()
    validation_path = None if val_predictions is None else Path(val_predictions).expanduser()
    root = resolve_dataset_root(data)
    # An earlier predictions.json in the dataset root may be the ground truth.
    inputs = [path for path in (results_path, validation_path, root / PREDICTIONS_FILENAME) if path]
    with OutputDirectory(out, "score", overwrite=overwrite, inputs=inputs, output_names=SCORE_OUTPUTS) as output:
        results = CocoResults(results_path)
        validation_results = CocoResults(validation_path) if validation_path else None
        dataset = read_dataset(root)
        require_usable_dataset(dataset, skip_unusable)
        log_issues(dataset.problems)
        evaluation = evaluate_results(results, dataset, split, threshold, count_threshold, validation_results)
        evaluation.summary |= {"number_format": None, "name": name}
        title = f"Evaluation of {name}" if name else "Evaluation"
        return write_score_files(output.create(), title, {"Predictions": results.path}, evaluation, dataset)
