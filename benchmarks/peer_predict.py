"""Runs one Ultralytics task for the benchmarks in the peer's environment, and prints its result as a JSON line."""

import gc
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
import torch.jit._freeze
from pycocotools import mask as coco_mask
from ultralytics import YOLO
from ultralytics.cfg import entrypoint

MIN_POLYGON_COORDINATES = 6


def train_model(name: str, thread_count: int, **options: Any) -> str:
    """Train from random weights, or resume an interrupted run, and return the last checkpoint's path."""
    interrupted_path = Path(options["project"], name, "weights", "last.pt")
    is_resumed = interrupted_path.exists()
    model = YOLO(interrupted_path if is_resumed else f"{name}.yaml")
    # The Ultralytics default leaves one core idle.
    model.add_callback("on_train_epoch_start", lambda _: torch.set_num_threads(thread_count))
    if is_resumed:
        model.train(resume=True)
    else:
        model.train(pretrained=False, val=False, plots=False, name=name, exist_ok=True, **options)
    return str(model.trainer.last)


def export_model(weights: str, destination: str, **options: Any) -> str:
    # The peer's OpenVINO export calls these by public names that torch 2.16 no longer has.
    vars(torch.jit).update(trace=torch.jit._trace.trace, freeze=torch.jit._freeze.freeze)
    export_path = YOLO(weights).export(device="cpu", **options)
    return str(shutil.move(export_path, destination))


def encode_polygons(result: Any) -> list[Any]:
    """Encode the input-resolution masks as RLE through their polygons. These are coarse and lose holes."""
    polygons = [] if result.masks is None else [polygon.ravel().tolist() for polygon in result.masks.xy]
    return [
        coco_mask.frPyObjects([polygon], *result.orig_shape) if len(polygon) >= MIN_POLYGON_COORDINATES else None
        for polygon in polygons
    ]


def encode_dense_masks(result: Any) -> list[Any]:
    masks = [] if result.masks is None else result.masks.data.byte().cpu().numpy()
    return [coco_mask.encode(np.asfortranarray(mask)) for mask in masks]


def predict_instances(weights: str, paths: list[str], **options: Any) -> list[dict[str, Any]]:
    """Return each image's detections for AP, with masks interpolated at the image's size."""
    model = YOLO(weights, "segment")
    predictions = []
    for path in paths:
        [result] = model.predict(path, device="cpu", conf=0.001, retina_masks=True, **options)
        predictions.append(
            {
                "masks": [rle | {"counts": rle["counts"].decode()} for rle in encode_dense_masks(result)],
                "class_names": [result.names[label] for label in result.boxes.cls.int().tolist()],
                "boxes": result.boxes.xyxy.tolist(),
                "scores": result.boxes.conf.tolist(),
            }
        )
    return predictions


def save_overlay(result: Any) -> list[Any]:
    """Save an overlay and also encode the masks, as our `predict` does."""
    with tempfile.TemporaryDirectory() as directory:
        result.save(f"{directory}/overlay.jpg")
    return encode_polygons(result)


# Each returns one item per detection.
OUTPUT_ENCODERS: dict[str, Callable[[Any], Any]] = {
    "polygons": encode_polygons,
    "retina_masks": encode_dense_masks,
    "counts": lambda result: result.boxes,
    "overlays": save_overlay,
}


def get_precision(weights: str) -> str:
    """Return the precision that the loaded model runs in. OpenVINO selects its own, so it is queried."""
    filename = Path(weights).name
    if "int8" in filename:
        return "int8"
    if "openvino" not in filename:
        return "fp32"
    compiled_model = next(item for item in gc.get_objects() if type(item).__name__ == "CompiledModel")
    return str(compiled_model.get_property("INFERENCE_PRECISION_HINT").get_type_name()).replace("f32", "fp32")


def time_job(
    weights: str,
    directory: str,
    target_count: int,
    output: str,
    round_count: int,
    thread_count: int,
    **predict_options: Any,
) -> dict[str, Any]:
    """Return the median round's milliseconds per image, at the threshold that keeps `target_count` detections."""
    model = YOLO(weights, "segment")
    image_count = len(list(Path(directory).iterdir()))
    options = {"device": "cpu", "max_det": 3 * target_count // image_count + 1} | predict_options

    def predict_images(**overrides: Any) -> Iterator[Any]:
        return model.predict(directory, stream=True, **options, **overrides)

    scores = sorted(score for result in predict_images(conf=1e-5) for score in result.boxes.conf.tolist())
    lowest_kept_score = np.float32(scores[-target_count:][0])
    threshold = float(np.nextafter(lowest_kept_score, np.float32(0)))
    torch.set_num_threads(thread_count)  # Ultralytics would leave one core idle.

    rounds = []
    for _ in range(round_count):
        detection_count = 0
        network_ms = 0.0
        masks_ms = 0.0
        start_time = perf_counter()
        for result in predict_images(conf=threshold, retina_masks=output == "retina_masks"):
            encode_start_time = perf_counter()
            detection_count += len(OUTPUT_ENCODERS[output](result))
            masks_ms += result.speed["postprocess"] + 1000 * (perf_counter() - encode_start_time)
            network_ms += result.speed["inference"]
        total_ms = 1000 * (perf_counter() - start_time)
        reading_ms = total_ms - network_ms - masks_ms
        durations = {"total": total_ms, "reading": reading_ms, "network": network_ms, "masks": masks_ms}
        per_image_durations = {name: duration / image_count for name, duration in durations.items()}
        rounds.append(per_image_durations | {"detection_count": detection_count})
    median_round = sorted(rounds, key=lambda timing: timing["total"])[round_count // 2]
    return median_round | {"threshold": threshold, "precision": get_precision(weights)}


def time_jobs(jobs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [time_job(**job) for job in jobs]


def run_command(arguments: list[str]) -> None:
    """Run the entry point of the `yolo` command."""
    sys.argv[:] = ["yolo", "segment", "predict", "device=cpu", *arguments]
    entrypoint()


TASKS: dict[str, Callable[..., Any]] = {
    "train": train_model,
    "export": export_model,
    "predict": predict_instances,
    "time": time_jobs,
    "command": run_command,
}


def main() -> None:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    task_name, options_json = sys.argv[1:]
    print(json.dumps(TASKS[task_name](**json.loads(options_json))))


if __name__ == "__main__":
    main()
