"""Prediction speed on a GPU, in milliseconds per 1080p image, against Ultralytics' YOLO11s-seg in fp16.

The workloads end with full-size RLE masks: `file` is one call per JPEG, `frame` one call per decoded array, and
`directory` one batched run. `directory_to_files` also writes the results of `predict`; the peer writes none. `Host` is
our time with decoding, resizing and post-processing on the CPU. Both models keep as many detections as there are
annotations. Missing weights are trained as for `predict.py`.
"""

import argparse
import copy
import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from predict_harness import Harness, ImageKind, ImageSet, predict_image_set, select_threshold
from predict_weights import MPDF
from support.common import install_peer_environment, print_report

import livestock_vision as lv
from livestock_vision.inference.predictor import Predictor
from livestock_vision.utils.progress import count_usable_cores

PEER_MODEL = "yolo11s-seg"
PEER_BATCH_SIZE = 32


def time_predictor(harness: Harness, predictor: Predictor, image_set: ImageSet, threshold: float) -> dict[str, float]:
    paths = sorted(image_set.directory.iterdir())

    def predict_sequentially(sources: list[Any]) -> list[Any]:
        return [mask.rle for source in sources for mask in predictor(source, threshold).masks]

    def predict_directory() -> list[Any]:
        predictions = predict_image_set(predictor, image_set, threshold)
        return [mask.rle for instances in predictions for mask in instances.masks]

    options: dict[str, Any] = {"overwrite": True, "threshold": threshold, "overlays": False}
    workloads: dict[str, Callable[[], object]] = {
        "file": partial(predict_sequentially, paths),
        "frame": partial(predict_sequentially, list(map(lv.read_image, paths))),
        "directory": predict_directory,
        "directory_to_files": partial(lv.predict, image_set.directory, predictor, harness.output_directory, **options),
    }
    results = {name: harness.measure_ms_per_image(workload, image_set) for name, workload in workloads.items()}
    return results | {"detection_count": len(predict_directory())}


def time_peer(harness: Harness, image_set: ImageSet, arguments: argparse.Namespace) -> dict[str, float]:
    job = {
        "weights": (arguments.peer_weights or harness.weights.prepare_yolo_checkpoint(PEER_MODEL)).absolute(),
        "directory": image_set.directory,
        "target_count": image_set.instance_count,
        "output": "polygons",
        "round_count": arguments.rounds,
        "thread_count": count_usable_cores(),
        "batch": PEER_BATCH_SIZE,
        "imgsz": arguments.image_size,
        "device": arguments.device,
        **({} if arguments.device == "cpu" else {"quantize": 16}),
    }
    interpreter = arguments.peer_python or install_peer_environment()
    command = [interpreter, "-m", "support.peer_gpu", json.dumps(job, default=str)]
    environment = os.environ | {
        "YOLO_OFFLINE": "1",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(harness.working_directory),
    }
    stdout = subprocess.check_output(command, cwd=Path(__file__).parent, env=environment, text=True)
    return json.loads(stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="annotated 1080p images, such as pig-overhead")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--images", type=int, default=160)
    parser.add_argument("--image_size", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ckpt_path", type=Path, help="our model, instead of the cached one")
    parser.add_argument("--peer_weights", type=Path, help="the peer's model, instead of the cached one")
    parser.add_argument("--peer_python", help="an interpreter that has Ultralytics, instead of the cached one")
    parser.add_argument("--no_peer", action="store_true")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as working_directory:
        harness = Harness(arguments.data, Path(working_directory), arguments.rounds)
        image_set = harness.write_image_set(ImageKind.FULL_HD, arguments.images)
        # The peer does not tile.
        predictor = lv.load(
            arguments.ckpt_path or harness.weights.prepare_checkpoint(MPDF), arguments.device, tile="off"
        )
        predictor.metadata.image_size = arguments.image_size
        host_backend = copy.copy(predictor.backend)
        host_backend.image_resizer = host_backend.postprocessor = None
        host_predictor = Predictor(host_backend, predictor.metadata, predictor.tile)
        threshold = select_threshold(host_predictor, image_set)
        timings = time_predictor(harness, predictor, image_set, threshold)
        host_timings = time_predictor(harness, host_predictor, image_set, threshold)
        peer_timings = {} if arguments.no_peer else time_peer(harness, image_set, arguments)

    results: dict[str, object] = {
        "ms": timings,
        "host_ms": host_timings,
        "peer_ms": peer_timings,
        "threshold": threshold,
    }
    rows = []
    for name, value in timings.items():
        if name in peer_timings and name != "detection_count":
            results[f"{name}_ratio"] = peer_timings[name] / value
        rows.append([name, value, host_timings[name], peer_timings.get(name, ""), results.get(f"{name}_ratio", "")])
    print_report(["Workload", "Ours", "Host", PEER_MODEL, "Ratio"], rows, results)


if __name__ == "__main__":
    main()
