"""Prediction speed in milliseconds per image, from JPEG files to full-resolution RLE masks and other outputs.

Parts: `ultralytics` compares MPDF-DetSeg-s at 640 px with YOLO11s-seg and YOLO26s-seg in each runtime, by stage.
`accuracy` trains both tools' models equally, and compares their latency at equal mask AP.
`works` times other workloads, and also ICNet and Swin Mask R-CNN at 512 px against torchvision's Mask R-CNN. `start`
measures cold start and peak memory. `batches` compares the checkpoints on a GPU at batch sizes 1 and 32. Each model's
threshold is set to keep as many detections as there are annotations.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from equal_accuracy import benchmark_equal_accuracy
from equal_training import EqualTraining, add_epochs_option
from predict_harness import (
    LIVESTOCK_COMMAND,
    YOLO_MODELS,
    Harness,
    ImageKind,
    ImageSet,
    OutputKind,
    Timing,
    predict_sequentially,
    run_silently,
    select_threshold,
)
from predict_weights import MAX_IMAGE_COUNT, MPDF, RECIPES
from support.common import measure_median_seconds, print_report, print_table
from torch.utils.flop_counter import FlopCounterMode

import livestock_vision as lv
from livestock_vision.inference.backends.pytorch import DTYPES
from livestock_vision.inference.postprocessing import postprocess_candidates
from livestock_vision.inference.predictor import Predictor
from livestock_vision.inference.reference import ReferencePredictor
from livestock_vision.inference.sources import find_sources
from livestock_vision.networks.hardware import get_default_device

STAGE_NAMES = ("reading", "network", "masks")
DETECTION_COUNT_TOLERANCE = 0.1
LARGE_BATCH_SIZE = 32
ACCURACY_CONFIGS = ("tiny.yaml", "edge.yaml", "quick.yaml", "deer.yaml")
ACCURACY_PEERS = ("yolo11n-seg", "yolo11s-seg", "yolo26n-seg", "yolo26s-seg")
# A small input size keeps this fast. Any per-image memory growth does not depend on it.
PEAK_MEMORY_SCRIPT = """
import sys
import livestock_vision as lv
predictor = lv.load(sys.argv[1], tile="off")
predictor.metadata.image_size = 64
lv.count(sys.argv[2], predictor, sys.argv[3], overwrite=True, threshold=0.01)
print(open("/proc/self/status").read())
"""

Results = dict[str, Any]


class Workload(NamedTuple):
    name: str
    image_kind: ImageKind
    output: OutputKind = OutputKind.MASKS


WORKLOADS = (
    Workload("1080p to masks", ImageKind.FULL_HD),
    Workload("Counts only", ImageKind.FULL_HD, OutputKind.COUNTS),
    Workload("With overlays", ImageKind.FULL_HD, OutputKind.OVERLAYS),
    Workload("Counts, from the command line", ImageKind.FULL_HD, OutputKind.COMMAND),
    Workload("320 px to masks", ImageKind.SMALL),
    Workload("12 megapixels to masks", ImageKind.LARGE),
    Workload("200 instances to masks", ImageKind.CROWD),
)


def is_comparable(detection_count: int, peer_detection_count: int) -> bool:
    return abs(detection_count - peer_detection_count) <= DETECTION_COUNT_TOLERANCE * peer_detection_count


def require_comparable(peer_name: str, detection_count: int, peer_detection_count: int) -> None:
    if not is_comparable(detection_count, peer_detection_count):
        raise SystemExit(
            f"{peer_name} keeps {peer_detection_count} detections and our model keeps {detection_count}, "
            "so their timings are not comparable."
        )


@cache
def measure_peak_throughput(precision: str) -> float | None:
    """Return operations per second in one large convolution, or for int8 in one large matrix product.

    Return None for int8 without VNNI, where PyTorch has no fast matrix product. Neither has a public API.
    """
    if precision == "int8":
        if not torch.cpu._is_vnni_supported():
            return None
        matrix = torch.ones(2048, 2048, dtype=torch.int8)
        [seconds] = measure_median_seconds([lambda: torch._int_mm(matrix, matrix)], 9)
        return 2 * 2048**3 / seconds
    features = torch.ones(1, 256, 130, 130, dtype=DTYPES[precision]).to(memory_format=torch.channels_last)
    weight = torch.ones(256, 256, 3, 3, dtype=DTYPES[precision]).to(memory_format=torch.channels_last)
    [seconds] = measure_median_seconds([lambda: torch.conv2d(features, weight)], 9)
    return 2 * weight.numel() * 128**2 / seconds


def count_flops_per_image(predictor: ReferencePredictor, image_set: ImageSet, threshold: float) -> float:
    sources = find_sources(image_set.directory)[::6]
    with FlopCounterMode(display=False) as counter:
        for source in sources:
            predictor(source.path, threshold)
    return counter.get_total_flops() / len(sources)


def measure_stage_ms(predictor: Predictor, image_set: ImageSet, threshold: float) -> dict[str, float]:
    """Return each stage's median latency for one image at a time on all cores, as with a camera."""
    durations = []
    for source in find_sources(image_set.directory):
        timestamps = [perf_counter()]
        image = predictor.preprocess_image(source.path)
        timestamps.append(perf_counter())
        [candidates] = predictor.detect_candidates(image.pad_to_stride()[None], threshold)
        timestamps.append(perf_counter())
        postprocess_candidates(candidates, image.scale, image.original_size, predictor.names)
        timestamps.append(perf_counter())
        durations.append(np.diff(timestamps))
    median_ms = 1000 * np.median(durations, axis=0)
    return dict(zip(STAGE_NAMES, median_ms.tolist(), strict=True))


def compare_runtime(
    harness: Harness, runtime: str, model_path: Path, image_set: ImageSet, threshold: float, flops: float
) -> tuple[Results, list[list[object]]]:
    """Time MPDF-DetSeg and the YOLO models in one runtime. Return the results and their table rows."""
    predictor = lv.load(model_path, "cpu", tile="off")
    precision = predictor.backend.precision
    total_ms, detection_count = harness.time_predictor(model_path, predictor, image_set, threshold, OutputKind.MASKS)
    stage_ms = measure_stage_ms(predictor, image_set, threshold)
    peak_throughput = measure_peak_throughput(precision)
    floor_ms = 1000 * flops / peak_throughput if peak_throughput else None

    jobs = [harness.build_yolo_job(name, runtime, image_set, "polygons") for name in YOLO_MODELS]
    peer_results = dict(zip(YOLO_MODELS, harness.run_yolo_jobs(jobs), strict=True))
    fastest_name = min(YOLO_MODELS, key=lambda name: peer_results[name]["total"])
    if runtime in ("checkpoint", "openvino"):
        harness.fastest_yolo["checkpoint" if runtime == "checkpoint" else "export"] = (fastest_name, runtime)
    retina_job = harness.build_yolo_job(fastest_name, runtime, image_set, "retina_masks", round_count=1)
    [retina_result] = harness.run_yolo_jobs([retina_job])
    peer_results[f"{fastest_name}, retina_masks"] = retina_result

    rows: list[list[object]] = [[MPDF, runtime, precision, detection_count, total_ms, *stage_ms.values(), floor_ms, ""]]
    for name, result in peer_results.items():
        require_comparable(name, detection_count, result["detection_count"])
        measurements = [result[key] for key in ("precision", "detection_count", "total", *STAGE_NAMES)]
        rows.append([name, runtime, *measurements, "", result["total"] / total_ms])
    peer_ms = min(result["total"] for result in peer_results.values())
    results = {
        "ms": total_ms,
        "ratio": peer_ms / total_ms,
        "retina_ratio": retina_result["total"] / total_ms,
        "precision": precision,
        "peer_ms": peer_ms,
        "floor_ms": floor_ms,
        **stage_ms,
    }
    return results, rows


def benchmark_runtimes(harness: Harness) -> Results:
    image_set = harness.write_image_set(ImageKind.FULL_HD, min(len(harness.weights.dataset.samples), MAX_IMAGE_COUNT))
    checkpoint_path = harness.weights.prepare_checkpoint(MPDF)
    reference = ReferencePredictor.from_checkpoint(checkpoint_path)
    threshold = select_threshold(reference, image_set)
    flops = count_flops_per_image(reference, image_set, threshold)

    results: Results = {}
    rows = []
    for runtime in ("checkpoint", "onnx", "openvino", "int8"):
        model_path = checkpoint_path if runtime == "checkpoint" else harness.weights.prepare_export(MPDF, runtime)
        if model_path is not None:
            results[runtime], runtime_rows = compare_runtime(harness, runtime, model_path, image_set, threshold, flops)
            rows += runtime_rows
    print(f"{image_set.image_count} images, {flops / 1e9:.1f} GFLOP each. Our stages are timed one image at a time.")
    print_table(["Model", "Runtime", "Precision", "Kept", "ms", "Reading", "Network", "Masks", "Floor", "Ratio"], rows)

    export_results = [result for runtime, result in results.items() if runtime != "checkpoint"]
    fastest_export = min(export_results, key=lambda result: result["ms"])
    return {
        "default_ratio": results["checkpoint"]["ratio"],
        "ratio": fastest_export["ratio"],
        "ratio_precision": fastest_export["precision"],
        "default_retina_ratio": results["checkpoint"]["retina_ratio"],
        "retina_ratio": fastest_export["retina_ratio"],
        "runtimes": results,
    }


def benchmark_batch_sizes(harness: Harness) -> Results:
    """Compare checkpoints on the default device. At batch size 1, each image is finished before the next is read."""
    image_set = harness.write_image_set(ImageKind.FULL_HD, 2 * LARGE_BATCH_SIZE)
    checkpoint_path = harness.weights.prepare_checkpoint(MPDF)
    predictor = lv.load(checkpoint_path, tile="off")
    threshold = select_threshold(predictor, image_set)
    predictor.backend.preferred_batch_size = LARGE_BATCH_SIZE
    predictor.backend.max_batch_size = LARGE_BATCH_SIZE

    batched = harness.time_predictor(checkpoint_path, predictor, image_set, threshold, OutputKind.MASKS)
    sequential_ms = harness.measure_ms_per_image(
        partial(predict_sequentially, predictor, image_set, threshold), image_set
    )

    device = get_default_device().type
    options: dict[str, Any] = {"device": device, "quantize": 16} if device == "cuda" else {"device": device}
    results = {}
    for batch_size, ms_per_image in ((1, sequential_ms), (LARGE_BATCH_SIZE, batched.ms_per_image)):
        jobs = [
            harness.build_yolo_job(name, "checkpoint", image_set, "polygons", batch=batch_size, **options)
            for name in YOLO_MODELS
        ]
        peer_result = min(harness.run_yolo_jobs(jobs), key=lambda result: result["total"])
        require_comparable("The peer", batched.detection_count, peer_result["detection_count"])
        results[f"ms, batch {batch_size}, {device}"] = ms_per_image
        results[f"ratio, batch {batch_size}, {device}"] = peer_result["total"] / ms_per_image
    return results


def compare_workloads(
    harness: Harness, model_name: str, time_peer: Callable[[str, ImageSet, OutputKind], Timing | None]
) -> Results:
    """Time every workload with one model's checkpoint and OpenVINO export, and print their table."""
    model_paths = {
        "checkpoint": harness.weights.prepare_checkpoint(model_name),
        "export": harness.weights.prepare_export(model_name, "openvino"),
    }
    models = {
        model_format: (path, lv.load(path, "cpu", tile="off")) for model_format, path in model_paths.items() if path
    }
    _, checkpoint_predictor = models["checkpoint"]
    get_threshold = cache(partial(select_threshold, checkpoint_predictor))
    base_image_count = 12 if model_name == MPDF else 2

    results = {}
    rows = []
    for workload in WORKLOADS:
        image_count = 2 * base_image_count if workload.image_kind is ImageKind.FULL_HD else base_image_count
        image_set = harness.write_image_set(workload.image_kind, image_count)
        peer_image_set = image_set
        row: list[object] = [workload.name, image_count]
        for model_format, (path, predictor) in models.items():
            timing = harness.time_predictor(path, predictor, image_set, get_threshold(image_set), workload.output)
            if model_format == "checkpoint":
                row.append(round(timing.detection_count / image_count))
                if timing.detection_count <= 0.95 * image_set.instance_count:  # A weak model may detect too few.
                    peer_image_set = image_set._replace(instance_count=timing.detection_count)

            peer_timing = time_peer(model_format, peer_image_set, workload.output)
            name = f"{model_name}, {workload.name}, {model_format}"
            ratio = compute_speed_ratio(name, timing, peer_timing)
            results[name] = {"ms": timing.ms_per_image, "ratio": ratio}
            peer_cells = [peer_timing.ms_per_image, ratio] if peer_timing and ratio else ["", ""]
            row += [timing.ms_per_image, *peer_cells]
        rows.append(row)
    print_table([model_name, "Images", "Kept", "Checkpoint", "Peer", "Ratio", "OpenVINO", "Peer", "Ratio"], rows)
    return results


def compute_speed_ratio(name: str, timing: Timing, peer_timing: Timing | None) -> float | None:
    """Return how many times faster our model is, or None if there is no comparable peer timing."""
    if peer_timing is None:
        return None
    if not is_comparable(timing.detection_count, peer_timing.detection_count):
        counts = f"{timing.detection_count} detections against the peer's {peer_timing.detection_count}"
        print(f"{name}: no ratio, because of {counts}.", file=sys.stderr)
        return None
    return peer_timing.ms_per_image / timing.ms_per_image


def benchmark_workloads(harness: Harness) -> Results:
    time_torchvision_cached = cache(harness.time_torchvision)

    def time_torchvision(model_format: str, image_set: ImageSet, output: OutputKind) -> Timing | None:
        return time_torchvision_cached(image_set, output)  # It has no export, so one timing serves both formats.

    results: Results = {}
    for model_name in RECIPES:
        results |= compare_workloads(harness, model_name, harness.time_yolo if model_name == MPDF else time_torchvision)
    return {"works": results}


def measure_peak_memory_mb(harness: Harness, image_count: int) -> float:
    """Return the peak resident memory of counting `image_count` images with an export. Linux only."""
    [image_path] = harness.write_image_set(ImageKind.SMALL, 1).directory.iterdir()
    directory = harness.working_directory / f"links-{image_count}"
    directory.mkdir()
    for index in range(image_count):
        os.link(image_path, directory / f"{index}.jpg")
    arguments = [harness.weights.prepare_export(MPDF, "openvino"), directory, harness.output_directory]
    status = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, *map(str, arguments)], text=True)
    peak_kilobytes = int(status.partition("VmHWM:")[2].split()[0])
    return peak_kilobytes / 1024


def benchmark_startup(harness: Harness) -> Results:
    image_set = harness.write_image_set(ImageKind.FULL_HD, 1)
    command = [
        *LIVESTOCK_COMMAND,
        "count",
        image_set.directory,
        "--out",
        harness.output_directory,
        "--overwrite",
        "--tile=off",
    ]
    float_exports = [(model_name, runtime) for model_name in RECIPES for runtime in ("onnx", "openvino")]
    results = {}
    for model_name, runtime in [(MPDF, "int8"), *float_exports]:
        export_directory = harness.weights.prepare_export(model_name, runtime)
        if export_directory is not None:
            [seconds] = measure_median_seconds([partial(run_silently, [*command, "--ckpt_path", export_directory])], 3)
            results[f"cold_start_s, {model_name}, {runtime}"] = seconds
    if sys.platform == "linux":
        for image_count in (100, 10_000):
            results[f"peak_mb, {image_count} images"] = measure_peak_memory_mb(harness, image_count)
    return results


PARTS = {
    "ultralytics": benchmark_runtimes,
    "works": benchmark_workloads,
    "start": benchmark_startup,
    "batches": benchmark_batch_sizes,
}


def main() -> None:
    all_parts = [*PARTS, "accuracy"]
    default_parts = [part for part in all_parts if part != "batches" or torch.cuda.is_available()]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="annotated 1080p images, or any for `accuracy`")
    parser.add_argument("--parts", nargs="+", choices=all_parts, default=default_parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--configs", nargs="+", default=ACCURACY_CONFIGS, help="our models in `accuracy`")
    parser.add_argument("--peers", nargs="+", default=ACCURACY_PEERS, help="Ultralytics' models in `accuracy`")
    add_epochs_option(parser)
    arguments = parser.parse_args()

    results: Results = {}
    with tempfile.TemporaryDirectory() as directory_name:
        working_directory = Path(directory_name)
        harness = Harness(arguments.data, working_directory, arguments.rounds)
        for part in arguments.parts:
            if part == "accuracy":
                training = EqualTraining(arguments.data, arguments.training_epochs)
                models = arguments.configs, arguments.peers
                results |= benchmark_equal_accuracy(training, *models, working_directory, arguments.rounds)
            else:
                results |= PARTS[part](harness)
    rows = [[name, value] for name, value in results.items() if not isinstance(value, dict)]
    print_report(["Metric", "Value"], rows, results)


if __name__ == "__main__":
    main()
