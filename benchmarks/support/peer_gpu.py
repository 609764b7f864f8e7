"""Times Ultralytics for `predict_gpu.py` in the peer's environment, and prints the results as a JSON line."""

import json
import statistics
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

import cv2
from peer_predict import encode_polygons, time_job
from ultralytics import YOLO


def time_workloads(job: dict[str, Any]) -> dict[str, Any]:
    """Return the milliseconds per image of each workload. `job` has the arguments of `time_job`."""
    batched = time_job(**job)
    model = YOLO(job["weights"], "segment")
    options = {name: job[name] for name in ("device", "imgsz", "quantize") if name in job}
    paths = sorted(map(str, Path(job["directory"]).iterdir()))

    def measure_ms_per_image(sources: list[Any]) -> float:
        start_time = perf_counter()
        for source in sources:
            encode_polygons(model.predict(source, conf=batched["threshold"], **options)[0])
        return 1000 * (perf_counter() - start_time) / len(sources)

    results = {"directory": batched["total"], "detection_count": batched["detection_count"]}
    for name, sources in (("file", paths), ("frame", list(map(cv2.imread, paths)))):
        durations = [measure_ms_per_image(sources) for _ in range(job["round_count"] + 1)]
        results[name] = statistics.median(durations[1:])
    return results


if __name__ == "__main__":
    print(json.dumps(time_workloads(json.loads(sys.argv[1]))))
