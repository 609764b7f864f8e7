"""Training runs that several benchmarks use, trained once and cached."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import livestock_vision as lv
from livestock_vision.checkpoints.lookup import EXPORT_MANIFEST
from livestock_vision.utils.progress import count_usable_cores
from support.common import CACHE_DIRECTORY

PIG_RUN_MINUTES = 26  # the duration of YOLO11s-seg's 30 epochs on 2 cores
FINALIZATION_SECONDS = 80  # reserved for the final validation and the report


class CachedRun(NamedTuple):
    directory: Path
    cost: dict[str, float]  # the `minutes` and `cores` of training


def train_cached_run(
    name: str, minutes: float | None = None, train: Callable[..., object] | None = None, **options: Any
) -> CachedRun:
    """Call `train`, by default `lv.fit`, with `options` and a time limit of `minutes`, unless `name` is cached."""
    directory = CACHE_DIRECTORY / "runs" / name
    cost_path = directory / "cost.json"
    if not cost_path.exists():
        if minutes:
            options["trainer"] = {"max_time": {"seconds": round(60 * minutes - FINALIZATION_SECONDS)}}
        start_time = time.monotonic()
        (train or lv.fit)(out=directory, overwrite=True, **options)
        elapsed_minutes = (time.monotonic() - start_time) / 60
        cost_path.write_text(json.dumps({"minutes": elapsed_minutes, "cores": count_usable_cores()}))
    return CachedRun(directory, json.loads(cost_path.read_text()))


def train_pig_run(config: str, pig_pens_directory: Path) -> CachedRun:
    return train_cached_run(f"{config}-pig-pens", PIG_RUN_MINUTES, config=config, data={"root": pig_pens_directory})


def export_cached_run(run_directory: Path) -> Path:
    """Export a run into its `export` subdirectory, unless that export exists, and return the subdirectory."""
    export_directory = run_directory / "export"
    if not (export_directory / EXPORT_MANIFEST).exists():
        lv.export(run_directory, out=export_directory, overwrite=True)
    return export_directory
