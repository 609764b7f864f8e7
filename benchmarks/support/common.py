"""The peer's virtual environment, timing, and result output."""

import json
import os
import platform
import subprocess
import sys
import venv
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

from livestock_vision.utils.progress import count_usable_cores

CACHE_DIRECTORY = Path(os.environ.get("LIVESTOCK_CACHE", "~/.cache/livestock-vision")).expanduser()
PEER_REQUIREMENT = "ultralytics==8.4.277"

Metrics = dict[str, Any]


def install_peer_environment() -> Path:
    """Install Ultralytics with this environment's runtime versions, unless cached, and return its interpreter.

    It needs a separate environment because it is AGPL and depends on a conflicting OpenCV build.
    """
    torch_version = version("torch").partition("+")[0]
    requirements = [PEER_REQUIREMENT, f"torch=={torch_version}", "onnxslim", "pycocotools"]
    requirements += [f"{runtime}=={version(runtime)}" for runtime in ("onnx", "onnxruntime", "openvino", "nncf")]
    directory = CACHE_DIRECTORY / "peer"
    interpreter = directory / ("Scripts" if os.name == "nt" else "bin") / "python"
    stamp_file = directory / "installed"
    if not stamp_file.exists() or stamp_file.read_text().split() != requirements:
        print(f"Installing {PEER_REQUIREMENT} in {directory}", file=sys.stderr)
        venv.create(directory, with_pip=True, clear=True)
        subprocess.run([interpreter, "-m", "pip", "install", "-q", *requirements], check=True, stdout=sys.stderr)
        stamp_file.write_text(" ".join(requirements))
    return interpreter


def measure_median_seconds(functions: Sequence[Callable[[], object]], round_count: int) -> list[float]:
    """Return each function's median duration after a warm-up. Calls are interleaved, so noise affects all equally."""
    durations: list[list[float]] = [[] for _ in functions]
    for _ in range(round_count + 1):
        for function, function_durations in zip(functions, durations, strict=True):
            start = perf_counter()
            function()
            function_durations.append(perf_counter() - start)
    return [sorted(function_durations[1:])[round_count // 2] for function_durations in durations]


def print_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [[f"{value:.2f}" if isinstance(value, float) else str(value) for value in row] for row in (columns, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    print(flush=True)


def print_report(columns: Sequence[str], rows: Sequence[Sequence[object]], result: dict[str, object]) -> None:
    """Print a table, then `result` with the hardware description as one line of JSON."""
    print_table(columns, rows)
    environment = {"cores": count_usable_cores(), "machine": platform.machine(), "torch": version("torch")}
    print(json.dumps(result | environment))
