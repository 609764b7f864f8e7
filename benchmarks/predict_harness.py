"""Builds the image sets of `predict.py` and times our models and the peers on them."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from enum import StrEnum, auto
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from predict_weights import RECIPES, WeightCache, build_crowd_scene
from support.common import measure_median_seconds
from support.torchvision_peer import build_peer, process_image_file
from support.ultralytics_peer import run_peer_task

import livestock_vision as lv
from livestock_vision.inference.pipeline import predict_sources
from livestock_vision.inference.postprocessing import MIN_SCORE
from livestock_vision.inference.predictor import Predictor
from livestock_vision.inference.sources import find_sources
from livestock_vision.media.images import write_jpeg
from livestock_vision.structures.instances import Instances
from livestock_vision.utils.progress import count_usable_cores

YOLO_MODELS = ("yolo11s-seg", "yolo26s-seg")
YOLO_INPUT_SHAPE = [384, 640]
YOLO_BATCH_SIZE = 6  # Ultralytics is faster in batches.
LIVESTOCK_COMMAND = [sys.executable, "-m", "livestock_vision"]


class ImageKind(StrEnum):
    FULL_HD = auto()
    SMALL = auto()
    LARGE = auto()
    CROWD = auto()


class OutputKind(StrEnum):
    MASKS = auto()
    COUNTS = auto()
    OVERLAYS = auto()
    COMMAND = auto()  # Counts, in a new process.


RESIZED_WIDTH_HEIGHT = {ImageKind.SMALL: (320, 180), ImageKind.LARGE: (4608, 2592)}
CROWD_WIDTH = 1280
# The key of `peer_predict.OUTPUT_ENCODERS` for each kind of output.
YOLO_OUTPUTS = {
    OutputKind.MASKS: "polygons",
    OutputKind.COUNTS: "counts",
    OutputKind.OVERLAYS: "overlays",
    OutputKind.COMMAND: "counts",
}


class ImageSet(NamedTuple):
    directory: Path
    image_count: int
    instance_count: int


class Timing(NamedTuple):
    ms_per_image: float
    detection_count: int


def run_silently(command: list[Any]) -> None:
    """Run a `livestock` command. It may exit with 1, because a briefly trained model finds some views unfamiliar."""
    process = subprocess.run(list(map(str, command)), check=False, capture_output=True, text=True)
    if process.returncode not in (0, 1) or "Traceback" in process.stderr:
        raise SystemExit(process.stderr)


def predict_image_set(predictor: Predictor, image_set: ImageSet, threshold: float) -> list[Instances]:
    results = predict_sources(predictor, find_sources(image_set.directory), threshold)
    return [result.predictions for result in results if result.predictions is not None]


def predict_sequentially(predictor: Predictor, image_set: ImageSet, threshold: float) -> list[Any]:
    """Return the RLE masks, finishing each image before the next is read."""
    return [mask.rle for path in image_set.directory.iterdir() for mask in predictor(path, threshold).masks]


def select_threshold(predictor: Predictor, image_set: ImageSet) -> float:
    """Return the threshold that keeps as many detections as the images have annotations."""
    predictions = predict_image_set(predictor, image_set, MIN_SCORE)
    scores = sorted(score for instances in predictions for score in instances.scores.tolist())
    return float(scores[-image_set.instance_count :][0]) * 0.99999


class Harness:
    """Times one workload at a time.

    Attributes:
        fastest_yolo: The model name and runtime to compare with our "checkpoint" and our "export".
    """

    def __init__(self, dataset_directory: Path, working_directory: Path, round_count: int) -> None:
        self.weights = WeightCache(dataset_directory)
        self.working_directory = working_directory
        self.output_directory = working_directory / "out"
        self.round_count = round_count
        self.fastest_yolo = {"checkpoint": (YOLO_MODELS[0], "checkpoint"), "export": (YOLO_MODELS[0], "openvino")}

    def write_image_set(self, kind: ImageKind, image_count: int) -> ImageSet:
        """Write exactly `image_count` images, repeating samples if the dataset has fewer."""
        all_samples = self.weights.dataset.samples
        directory = self.working_directory / f"{kind}-{image_count}"
        directory.mkdir(exist_ok=True)
        if kind is ImageKind.CROWD:
            scene = build_crowd_scene(all_samples, CROWD_WIDTH)
            for index in range(image_count):
                write_jpeg(directory / f"{index}.jpg", scene.image)
            return ImageSet(directory, image_count, image_count * len(scene.masks))

        samples = [all_samples[index] for index in np.linspace(0, len(all_samples) - 1, image_count).astype(int)]
        for index, sample in enumerate(samples):
            if kind is ImageKind.FULL_HD:
                shutil.copyfile(sample.path, directory / f"{index}{sample.path.suffix}")
            else:
                image = cv2.resize(sample.read_image(), RESIZED_WIDTH_HEIGHT[kind], interpolation=cv2.INTER_AREA)
                write_jpeg(directory / f"{index}.jpg", np.asarray(image, np.uint8))
        return ImageSet(directory, image_count, sum(len(sample.instances) for sample in samples))

    def measure_ms_per_image(
        self, function: Callable[[], object], image_set: ImageSet, round_count: int | None = None
    ) -> float:
        [seconds] = measure_median_seconds([function], round_count or self.round_count)
        return 1000 * seconds / image_set.image_count

    def time_predictor(
        self, model_path: Path, predictor: Predictor, image_set: ImageSet, threshold: float, output: OutputKind
    ) -> Timing:
        """Time our model, which is `predictor` as loaded from `model_path`."""
        directory = image_set.directory
        options: dict[str, Any] = {"out": self.output_directory, "overwrite": True, "threshold": threshold}
        command = [
            *LIVESTOCK_COMMAND,
            "count",
            directory,
            f"--ckpt_path={model_path}",
            "--overlays=false",
            "--tile=off",
        ]
        command += [f"--{name}={value}" for name, value in options.items()]

        def predict_rles() -> list[Any]:
            predictions = predict_image_set(predictor, image_set, threshold)
            return [mask.rle for instances in predictions for mask in instances.masks]

        workloads: dict[OutputKind, Callable[[], object]] = {
            OutputKind.MASKS: predict_rles,
            OutputKind.COUNTS: partial(lv.count, directory, predictor, overlays=False, **options),
            OutputKind.OVERLAYS: partial(lv.predict, directory, predictor, **options),
            OutputKind.COMMAND: partial(run_silently, command),
        }
        round_count = 1 if output is OutputKind.COMMAND else None
        return Timing(self.measure_ms_per_image(workloads[output], image_set, round_count), len(predict_rles()))

    def build_yolo_job(
        self, model_name: str, runtime: str, image_set: ImageSet, output: str, **overrides: Any
    ) -> dict[str, Any]:
        """Return the keyword arguments of `peer_predict.time_job`."""
        if runtime == "checkpoint":
            weights = self.weights.prepare_yolo_checkpoint(model_name)
        else:
            weights = self.weights.prepare_yolo_export(model_name, runtime, YOLO_INPUT_SHAPE, YOLO_BATCH_SIZE)
        return {
            "weights": weights,
            "directory": image_set.directory,
            "target_count": image_set.instance_count,
            "output": output,
            "round_count": self.round_count,
            "thread_count": count_usable_cores(),
            "batch": YOLO_BATCH_SIZE,
            "imgsz": YOLO_INPUT_SHAPE,
            **overrides,
        }

    def run_yolo_jobs(self, jobs: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return run_peer_task("time", self.weights.directory, jobs=jobs)

    def time_yolo(self, model_format: str, image_set: ImageSet, output: OutputKind) -> Timing:
        """Time the fastest YOLO model for `model_format`, which is a key of `fastest_yolo`."""
        job = self.build_yolo_job(*self.fastest_yolo[model_format], image_set, YOLO_OUTPUTS[output])
        [result] = self.run_yolo_jobs([job])
        if output is not OutputKind.COMMAND:
            return Timing(result["total"], result["detection_count"])

        options = {
            "model": job["weights"],
            "source": image_set.directory,
            "conf": result["threshold"],
            "batch": YOLO_BATCH_SIZE,
            "imgsz": ",".join(map(str, YOLO_INPUT_SHAPE)),
            "save": False,
        }
        arguments = [f"{name}={value}" for name, value in options.items()]
        run_command = partial(run_peer_task, "command", self.weights.directory, arguments=arguments)
        return Timing(self.measure_ms_per_image(run_command, image_set, round_count=1), result["detection_count"])

    def time_torchvision(self, image_set: ImageSet, output: OutputKind) -> Timing | None:
        """Time torchvision's Mask R-CNN. Return None for `OutputKind.COMMAND`, because it has no command."""
        if output is OutputKind.COMMAND:
            return None
        peer = build_peer(1, RECIPES["ICNet"].prediction_size, 0)
        peer.load_state_dict(torch.load(self.weights.prepare_torchvision_weights(), weights_only=True))
        peer.roi_heads.detections_per_img = round(image_set.instance_count / image_set.image_count)
        detection_counts: dict[Path, int] = {}

        def predict_images() -> None:
            for path in image_set.directory.iterdir():
                detection_counts[path] = process_image_file(peer, path, output, self.working_directory)

        ms_per_image = self.measure_ms_per_image(predict_images, image_set, round_count=1)
        return Timing(ms_per_image, sum(detection_counts.values()))
