"""Running Ultralytics in its own environment, and preparing its datasets and exports."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import livestock_vision as lv
from support.common import install_peer_environment

SCRIPT_DIRECTORY = Path(__file__).resolve().parent.parent
POLYGON_TOLERANCE = 0.002  # in normalized image coordinates
PEER_ENVIRONMENT_VARIABLES = {
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_VERBOSE": "false",
    "ORT_DISABLE_TELEMETRY": "1",
}


def run_peer_script(filename: str, working_directory: Path, *arguments: str) -> Any:
    """Run a benchmark script in the peer's environment, and return the JSON value on its last line of output."""
    command = [str(install_peer_environment()), str(SCRIPT_DIRECTORY / filename), *arguments]
    environment = os.environ | PEER_ENVIRONMENT_VARIABLES | {"YOLO_CONFIG_DIR": str(working_directory)}
    stdout = subprocess.check_output(command, cwd=working_directory, env=environment, text=True)
    return json.loads(stdout.splitlines()[-1])


def run_peer_task(task: str, working_directory: Path, **options: Any) -> Any:
    """Run one task of `peer_predict.py` and return its result."""
    return run_peer_script("peer_predict.py", working_directory, task, json.dumps(options, default=str))


def simplify_polygons(dataset_directory: Path) -> None:
    """Simplify YOLO labels in place. `convert` writes a vertex per pixel corner, which would slow the peer's loader."""
    for path in dataset_directory.rglob("labels/**/*.txt"):
        lines = []
        for line in path.read_text().splitlines():
            class_index, *coordinates = line.split()
            polygon = np.array(coordinates, np.float32).reshape(-1, 2)
            simplified_polygon = cv2.approxPolyDP(polygon, POLYGON_TOLERANCE, closed=True)
            vertices = simplified_polygon if len(simplified_polygon) > 2 else polygon
            lines.append(" ".join([class_index, *map(str, vertices.ravel())]))
        path.write_text("\n".join(lines))


def write_yolo_dataset(source_directory: Path, directory: Path) -> Path:
    """Convert a dataset to YOLO's format, unless `directory` already has it, and return its `data.yaml`."""
    if not (directory / "data.yaml").exists():
        lv.convert(source_directory, "yolo", directory, overwrite=True)
        simplify_polygons(directory)
    return directory / "data.yaml"


def prepare_yolo_export(
    weights: Path, runtime: str, calibration_data: Path, input_shape: list[int], batch_size: int
) -> Path:
    """Return the export of `weights` for "onnx", "openvino" or "int8", and create it beside them if it is missing."""
    is_onnx = runtime == "onnx"
    path = weights.with_name(f"{weights.stem}.onnx" if is_onnx else f"{weights.stem}_{runtime}_openvino_model")
    if not path.exists():
        options: dict[str, Any] = {"format": "onnx" if is_onnx else "openvino", "imgsz": input_shape}
        if runtime == "int8":
            options |= {"quantize": 8, "data": calibration_data}
        run_peer_task("export", weights.parent, weights=weights, destination=path, batch=batch_size, **options)
    return path
