"""Test mask AP against the latency from an image file to its RLE masks, for the runs of `equal_training.py`."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from equal_training import RUNTIMES, EqualTraining
from matplotlib.figure import Figure
from predict_harness import ImageSet, predict_sequentially, select_threshold
from support.common import measure_median_seconds, print_table
from support.ultralytics_peer import run_peer_task

import livestock_vision as lv
from livestock_vision.training.configs import read_config
from livestock_vision.utils.progress import count_usable_cores

MAX_TIMED_IMAGE_COUNT = 60


class ModelPoint(NamedTuple):
    """One model in its fastest export."""

    name: str
    pretrained_weights: str
    image_size: int
    runtime: str
    latency_ms: float
    mask_ap: float
    count_mae: float


def compute_speed_ratio(peer: ModelPoint, our_points: Sequence[ModelPoint]) -> float:
    """Return the peer's latency over that of our fastest model with at least its AP, or 0 if we have none."""
    return max((peer.latency_ms / point.latency_ms for point in our_points if point.mask_ap >= peer.mask_ap), default=0)


def write_test_images(training: EqualTraining, directory: Path) -> ImageSet:
    samples = training.dataset.get_samples("test")[:MAX_TIMED_IMAGE_COUNT]
    directory.mkdir()
    for sample in samples:
        shutil.copyfile(sample.path, directory / sample.path.name)
    return ImageSet(directory, len(samples), sum(len(sample.instances) for sample in samples))


def describe_pretrained_weights(run_directory: Path) -> str:
    options = read_config(run_directory / "config.yaml")["model"]["init_args"]
    if options["backbone"] and options["pretrained"]:
        return "backbone"
    return "teacher" if options["teacher"] else "none"


def measure_config(training: EqualTraining, config: str, image_set: ImageSet, round_count: int) -> ModelPoint:
    exports = {runtime: path for runtime in RUNTIMES if (path := training.prepare_export(config, runtime))}
    predictors = [lv.load(path) for path in exports.values()]
    functions = [
        partial(predict_sequentially, predictor, image_set, select_threshold(predictor, image_set))
        for predictor in predictors
    ]
    durations = measure_median_seconds(functions, round_count)
    seconds, runtime = min(zip(durations, exports, strict=True))
    return ModelPoint(
        config,
        describe_pretrained_weights(training.prepare_run(config)),
        training.get_image_size(config),
        runtime,
        1000 * seconds / image_set.image_count,
        *training.evaluate_export(exports[runtime]),
    )


def measure_peer(training: EqualTraining, model_name: str, image_set: ImageSet, round_count: int) -> ModelPoint:
    """Combine the peer's best cases: the latency of its polygons, and the AP of its checkpoint with `retina_masks`."""
    job = {
        "directory": image_set.directory,
        "target_count": image_set.instance_count,
        "output": "polygons",
        "round_count": round_count,
        "thread_count": count_usable_cores(),
        "batch": 1,
        "imgsz": training.peer_input_shape,
    }
    jobs = [job | {"weights": training.prepare_peer_export(model_name, runtime)} for runtime in RUNTIMES]
    accuracy = training.evaluate_peer(model_name)["test"]
    results = run_peer_task("time", training.directory, jobs=jobs)
    latency_ms, runtime = min(zip((result["total"] for result in results), RUNTIMES, strict=True))
    return ModelPoint(model_name, "none", training.peer_image_size, runtime, latency_ms, *accuracy)


def format_cells(point: ModelPoint) -> list[object]:
    return list((point._asdict() | {"mask_ap": f"{point.mask_ap:.3f}"}).values())


def plot_points(our_points: Sequence[ModelPoint], peer_points: Sequence[ModelPoint], title: str, path: Path) -> None:
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    series = (("livestock-vision, with pretraining", our_points, "o"), ("Ultralytics, from scratch", peer_points, "s"))
    for label, points, marker in series:
        axes.plot([point.latency_ms for point in points], [point.mask_ap for point in points], marker, label=label)
        for point in points:
            text = f"{point.name}\n{point.image_size} px, {point.runtime}"
            position = (point.latency_ms, point.mask_ap)
            axes.annotate(text, position, xytext=(0, 7), textcoords="offset points", ha="center", fontsize=8)
    all_points = [*our_points, *peer_points]
    axes.set_xlim(0, 1.15 * max(point.latency_ms for point in all_points))
    axes.set_ylim(0, 1.2 * max(point.mask_ap for point in all_points) + 0.01)
    axes.set(title=title, xlabel="Latency from an image file to RLE masks, ms", ylabel="Test mask AP")
    axes.grid(alpha=0.3)
    axes.legend(loc="best")
    figure.savefig(path, dpi=150)


def benchmark_equal_accuracy(
    training: EqualTraining,
    configs: Sequence[str],
    peer_names: Sequence[str],
    scratch_directory: Path,
    round_count: int,
) -> dict[str, Any]:
    """Print the table and write the plot. Each model processes one image at a time, on all cores."""
    image_set = write_test_images(training, scratch_directory / "test-images")
    our_points = [measure_config(training, config, image_set, round_count) for config in configs]
    peer_points = [measure_peer(training, name, image_set, round_count) for name in peer_names]
    ratios = [compute_speed_ratio(peer, our_points) for peer in peer_points]

    title = f"{training.source_directory.name}, {training.epoch_count} epochs"
    plot_path = training.directory / "accuracy-latency.png"
    plot_points(our_points, peer_points, title, plot_path)
    rows = [[*format_cells(point), ""] for point in our_points]
    rows += [[*format_cells(point), ratio] for point, ratio in zip(peer_points, ratios, strict=True)]
    print(f"{title}. The peer has no pretrained weights, and ours do, which short runs favor. Plot: {plot_path}")
    print_table(["Model", "Pretrained", "Pixels", "Export", "ms", "Mask AP", "Count MAE", "Ratio"], rows)
    points = {point.name: point._asdict() for point in [*our_points, *peer_points]}
    return {"equal_accuracy_ratio": min(ratios), "equal_accuracy": points}
