"""Our configs and the peer's models, trained on the same images for the same epochs, and cached.

Ours start from the pretrained weights that their configs name. The peer's start from random weights, because its COCO
weights would require a download from outside a model hub.
"""

import argparse
import csv
import hashlib
import json
import math
import shutil
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from support.common import CACHE_DIRECTORY
from support.ultralytics_peer import prepare_yolo_export, run_peer_task, write_yolo_dataset

import livestock_vision as lv
from livestock_vision.checkpoints.lookup import EXPORT_MANIFEST
from livestock_vision.datasets.dataset import AnnotatedDataset, Sample
from livestock_vision.datasets.splits import resolve_splits
from livestock_vision.datasets.writers import write_dataset
from livestock_vision.evaluation.evaluator import evaluate_samples
from livestock_vision.media.resize import STRIDE, compute_resized_size
from livestock_vision.structures.masks import Mask
from livestock_vision.training.configs import find_config, read_config
from livestock_vision.utils.files import write_text
from livestock_vision.utils.progress import count_usable_cores

PEER_IMAGE_SIZE = 320
PEER_BATCH_SIZE = 8
SPLIT_FRACTIONS = (7, 1, 2)
DEFAULT_EXAMPLE_COUNT = 6000  # epochs times training images
RUNTIMES = ("onnx", "openvino", "int8")


class Accuracy(NamedTuple):
    mask_ap: float
    count_mae: float


def add_epochs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--training_epochs",
        type=int,
        help=f"the epochs of the cached runs; by default enough for {DEFAULT_EXAMPLE_COUNT} training examples",
    )


def compute_cached_json(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        write_text(path, json.dumps(compute()))
    return json.loads(path.read_text())


def compute_short_hash(value: object) -> str:
    return hashlib.sha256(str(value).encode()).hexdigest()[:8]


class EqualTraining:
    """The cached runs for one dataset and epoch count. Each `prepare_` method creates its result if it is missing."""

    def __init__(self, source_directory: Path, epoch_count: int | None) -> None:
        self.source_directory = source_directory.resolve()
        self.data_directory = CACHE_DIRECTORY / f"equal-{compute_short_hash(self.source_directory)}"
        self.train_image_count = len(self.dataset.get_samples("train"))
        self.epoch_count = epoch_count or math.ceil(DEFAULT_EXAMPLE_COUNT / self.train_image_count)
        self.directory = self.data_directory / f"epochs-{self.epoch_count}"
        self.directory.mkdir(exist_ok=True)
        longest_side = max(max(sample.instances.size) for sample in self.dataset.samples)
        self.peer_image_size = min(PEER_IMAGE_SIZE, STRIDE * math.ceil(longest_side / STRIDE))

    @cached_property
    def dataset(self) -> AnnotatedDataset:
        """A copy of the source with explicit splits, so that both tools use the same ones."""
        directory = self.data_directory / "coco"
        if not directory.exists():
            source = lv.read_dataset(self.source_directory)
            resolve_splits(source, SPLIT_FRACTIONS)
            if not source.get_samples("test"):
                raise SystemExit(f"--data {self.source_directory} has no test split.")
            staging_directory = directory.with_suffix(".partial")
            staging_directory.mkdir(parents=True, exist_ok=True)
            write_dataset(source, "coco", staging_directory)
            staging_directory.rename(directory)
        return lv.read_dataset(directory)

    def get_image_size(self, config: str) -> int:
        """Return the config's size, at most `PEER_IMAGE_SIZE`, reduced for small images as the peer's is."""
        config_size = read_config(find_config(config))["data"]["init_args"]["image_size"]
        scaled_size = min(config_size / PEER_IMAGE_SIZE, 1) * self.peer_image_size
        return STRIDE * round(scaled_size / STRIDE)

    def prepare_run(self, config: str) -> Path:
        """Return a run directory. An edited config is trained again."""
        directory = self.directory / f"{Path(config).stem}-{compute_short_hash(read_config(find_config(config)))}"
        if not (directory / "report.html").exists():
            data_options = {"root": self.dataset.root, "image_size": self.get_image_size(config)}
            trainer_options = {"max_epochs": self.epoch_count, "max_time": None, "check_val_every_n_epoch": 1}
            lv.fit(config, out=directory, overwrite=True, data=data_options, trainer=trainer_options)
        return directory

    def read_validation_aps(self, config: str) -> list[float]:
        """Return the validation mask AP after each epoch."""
        with (self.prepare_run(config) / "metrics.csv").open() as file:
            return [float(row["val/mask_ap"]) for row in csv.DictReader(file)]

    def prepare_export(self, config: str, runtime: str) -> Path | None:
        """Return the export for one of `RUNTIMES`, or None if it fails its parity check."""
        run_directory = self.prepare_run(config)
        directory = run_directory / f"export-{runtime}"
        failure_path = directory.with_suffix(".failure")
        if not (directory / EXPORT_MANIFEST).exists() and not failure_path.exists():
            is_int8 = runtime == "int8"
            try:
                lv.export(run_directory, "openvino" if is_int8 else runtime, directory, overwrite=True, int8=is_int8)
            except lv.InputError as error:
                if not is_int8:
                    raise
                write_text(failure_path, str(error))
        if failure_path.exists():
            print(f"{config}: {failure_path.read_text()}", file=sys.stderr)
            return None
        return directory

    def evaluate_export(self, export_directory: Path) -> Accuracy:
        """Return the test accuracy, with the count threshold that the run selected on the validation split."""

        def evaluate_test_split() -> list[float]:
            predictor = lv.load(export_directory)
            samples = self.dataset.get_samples("test")
            predictions = [predictor(sample.path, 0.001) for sample in samples]
            summary = evaluate_samples(samples, predictions, predictor.threshold, predictor.count_threshold).summary
            return [summary[name] for name in Accuracy._fields]

        return Accuracy(*compute_cached_json(export_directory.with_suffix(".json"), evaluate_test_split))

    def get_peer_options(self) -> dict[str, Any]:
        """Return the peer's training options. It accumulates no gradients, which makes short runs converge faster."""
        return {
            "data": write_yolo_dataset(self.dataset.root, self.data_directory / "yolo"),
            "imgsz": self.peer_image_size,
            "batch": PEER_BATCH_SIZE,
            "nbs": PEER_BATCH_SIZE,
            "epochs": self.epoch_count,
        }

    def prepare_peer_checkpoint(self, model_name: str) -> Path:
        path = self.directory / f"{model_name}.pt"
        if not path.exists():
            print(f"Training {model_name}", file=sys.stderr)
            options = self.get_peer_options() | {"name": model_name, "project": self.directory / "peer"}
            shutil.move(run_peer_task("train", self.directory, thread_count=count_usable_cores(), **options), path)
        return path

    @cached_property
    def peer_input_shape(self) -> list[int]:
        """The static shape of the peer's exports: the padded shape of the median test image."""
        sizes = [sample.instances.size for sample in self.dataset.get_samples("test")]
        median_size = sorted(sizes, key=lambda size: size[0] / size[1])[len(sizes) // 2]
        return [STRIDE * math.ceil(side / STRIDE) for side in compute_resized_size(median_size, self.peer_image_size)]

    def prepare_peer_export(self, model_name: str, runtime: str) -> Path:
        weights = self.prepare_peer_checkpoint(model_name)
        return prepare_yolo_export(weights, runtime, self.get_peer_options()["data"], self.peer_input_shape, 1)

    def evaluate_peer(self, model_name: str) -> dict[str, Accuracy]:
        """Return the accuracy of the peer's checkpoint on `val` and `test`, with the thresholds selected on `val`."""

        def evaluate_splits() -> dict[str, list[float]]:
            samples = {split: self.dataset.get_samples(split) for split in ("val", "test")}
            predictions = iter(self._predict_with_peer(model_name, samples["val"] + samples["test"]))
            thresholds: list[float] = []
            accuracies = {}
            for split, split_samples in samples.items():
                summary = evaluate_samples(
                    split_samples, [next(predictions) for _ in split_samples], *thresholds
                ).summary
                thresholds = [summary["threshold"], summary["count_threshold"]]
                accuracies[split] = [summary[name] for name in Accuracy._fields]
            return accuracies

        accuracies = compute_cached_json(self.directory / f"{model_name}.json", evaluate_splits)
        return {split: Accuracy(*values) for split, values in accuracies.items()}

    def _predict_with_peer(self, model_name: str, samples: list[Sample]) -> list[lv.Instances]:
        weights = self.prepare_peer_checkpoint(model_name)
        paths = [sample.path for sample in samples]
        results = run_peer_task("predict", self.directory, weights=weights, paths=paths, imgsz=self.peer_image_size)
        predictions = []
        for sample, result in zip(samples, results, strict=True):
            masks = [Mask.from_rle(rle) for rle in result["masks"]]
            class_names = sample.instances.names
            classes = [class_names.index(name) for name in result["class_names"]]
            boxes = np.reshape(result["boxes"], (-1, 4))
            predictions.append(
                lv.Instances(sample.instances.size, masks, classes, class_names, boxes, result["scores"])
            )
        return predictions
