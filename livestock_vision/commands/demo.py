"""The `demo` command."""

import logging
from pathlib import Path

from livestock_vision.commands.count import count
from livestock_vision.commands.fit import fit
from livestock_vision.commands.test import test
from livestock_vision.datasets.synthetic import write_synthetic_dataset
from livestock_vision.errors import InputError
from livestock_vision.reports.score_files import ScoreResult
from livestock_vision.utils.output_directory import OutputDirectory

logger = logging.getLogger(__name__)

IMAGE_COUNTS = {"train": 192, "val": 24, "test": 32}
TRAINER_OPTIONS = {"max_epochs": 16, "check_val_every_n_epoch": 4}

# Users' datasets commonly have these names too.
_RESERVED_DIRECTORIES = ("data", "test")


def demo(out: str | Path | None = None, overwrite: bool = False) -> ScoreResult:
    """Generate a small synthetic dataset, then train, test and count on it, with no download.

    Args:
        out: The output directory. By default a new directory under `runs/`.
        overwrite: Whether to replace an earlier demo in `out`.

    Returns:
        The scores on the test split.
    """
    with OutputDirectory(out, "demo", overwrite=overwrite) as output:
        _require_no_user_files(output)
        run_directory = output.create()
        dataset_root = run_directory / "data"
        logger.info("Generating a synthetic dataset in %s", dataset_root)
        write_synthetic_dataset(dataset_root, IMAGE_COUNTS)
        with output.share_lock():
            fit(
                out=run_directory,
                overwrite=True,
                model={"size": "n", "teacher": None},
                data={"root": dataset_root, "image_size": 128, "batch_size": 8},
                trainer=TRAINER_OPTIONS,
            )
        scores = test(run_directory, out=run_directory / "test", overwrite=True)
        counts = count(dataset_root / "test", run_directory, out=run_directory / "counted", overwrite=True)

    logger.info(
        "Counted %d of the %d pigs in the test images: see %s",
        counts.totals["pig"],
        scores.metrics["instances"],
        counts.folder,
    )
    return scores


def _require_no_user_files(output: OutputDirectory) -> None:
    """Reject an output directory whose `data/` or `test/` has a file that an earlier demo did not write."""
    if output.path is None:
        return
    demo_files = set(output.list_recorded_files())
    for name in _RESERVED_DIRECTORIES:
        directory = output.path / name
        for path in (directory, *directory.rglob("*")):
            is_file_or_link = path.is_file() or path.is_symlink()
            if is_file_or_link and path not in demo_files and not path.name.startswith("."):
                raise InputError(
                    f"`demo` writes to {directory}, but {path} is not from an earlier demo. Use a different --out."
                )
