"""Test metrics with 95% bootstrap intervals, compared with Ultralytics' YOLO11s-seg trained from scratch.

`DATA` contains `pig-pens`, `ant-parts` and `pig-overhead`. Runs are cached, so the parts can be run separately.

quick:   `quick.yaml`, limited to the peer's training time on 2 cores.
edge:    `edge.yaml`, likewise.
scratch: MPDF-DetSeg-s without a teacher or the Dice loss, with the peer's image size and epoch count.
teacher: The same with a teacher and the Dice loss, as in `deer.yaml`.
few:     `quick.yaml` on every tenth training image.
student: `edge.yaml` distilled from that model, with the other training images unlabeled.
barn:    The `quick` pig model on one scene of `pig-overhead`, before and after fine-tuning on the other three.
full:    The bundled `accurate.yaml`, `deer.yaml` and `pig.yaml`. Requires a GPU.
"""

import argparse
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from support.cached_runs import PIG_RUN_MINUTES, CachedRun, train_cached_run, train_pig_run
from support.common import CACHE_DIRECTORY, measure_median_seconds, print_report

import livestock_vision as lv
from livestock_vision.datasets.dataset import SPLITS, Sample
from livestock_vision.datasets.formats.coco import open_coco_writer


class PeerResult(NamedTuple):
    image_size: int
    epochs: int
    minutes: int
    mask_ap: float
    count_mae: float | None


class Experiment(NamedTuple):
    dataset_name: str
    model_name: str
    run: CachedRun
    test_root: Path | None = None  # a dataset to test on, in place of the run's


# Measured in separate runs of Ultralytics 8.4.190.
PEER_RESULTS = {
    "pig-pens": PeerResult(image_size=320, epochs=30, minutes=26, mask_ap=0.454, count_mae=1.80),
    "ant-parts": PeerResult(image_size=256, epochs=20, minutes=8, mask_ap=0.386, count_mae=None),
}
PEER_CORE_COUNT = 2
FEW_IMAGES_STRIDE = 10
TIMED_IMAGE_COUNT = 20
FINE_TUNING_MINUTES = 5
HELD_OUT_SCENE = "finisher-slats"
METRIC_NAMES = ("mask_ap", "mask_ap50", "count_mae")


def write_resplit_dataset(name: str, root: Path, assign_split: Callable[[int, Sample], str | None]) -> Path:
    """Copy a dataset into the cache with the splits from `assign_split(index, sample)`. None drops a sample."""
    directory = CACHE_DIRECTORY / name
    dataset = lv.read_dataset(root)
    for split in SPLITS:
        with open_coco_writer(directory / split / "_annotations.coco.json", dataset.classes) as writer:
            for index, sample in enumerate(dataset.samples):
                if assign_split(index, sample) == split:
                    shutil.copyfile(sample.path, directory / split / sample.path.name)
                    writer.add_sample(sample, sample.path.name, index)
    return directory


def assign_few_split(index: int, sample: Sample) -> str | None:
    return None if sample.split == "train" and index % FEW_IMAGES_STRIDE else sample.split


def assign_scene_split(index: int, sample: Sample) -> str:
    if sample.fields["scene"] == HELD_OUT_SCENE:
        return "test"
    return "val" if index % 6 == 0 else "train"


def train_with_peer_time(config: str, data_directory: Path, dataset_names: Sequence[str]) -> Iterator[Experiment]:
    for name in dataset_names:
        data_options: dict[str, object] = {"root": data_directory / name}
        if config == "edge.yaml":
            data_options["image_size"] = PEER_RESULTS[name].image_size
        run = train_cached_run(f"{config}-{name}", PEER_RESULTS[name].minutes, config=config, data=data_options)
        yield Experiment(name, config, run)


def train_with_peer_schedule(
    variant: str, model_options: dict[str, Any], data_directory: Path, dataset_names: Sequence[str]
) -> Iterator[Experiment]:
    for name in dataset_names:
        peer = PEER_RESULTS[name]
        run = train_cached_run(
            f"{variant}-{name}",
            model=model_options,
            data={"root": data_directory / name, "image_size": peer.image_size},
            trainer={"max_epochs": peer.epochs, "check_val_every_n_epoch": 10},
        )
        yield Experiment(name, f"MPDF-DetSeg-s, {variant}", run)


def train_on_few_images(data_directory: Path) -> Iterator[Experiment]:
    root = write_resplit_dataset("few", data_directory / "pig-pens", assign_few_split)
    run = train_cached_run("few", PIG_RUN_MINUTES, config="quick.yaml", data={"root": root})
    yield Experiment("pig-pens", "quick.yaml, a tenth", run)


def distill_student(data_directory: Path) -> Iterator[Experiment]:
    [teacher] = train_on_few_images(data_directory)
    # Without the annotation file, whose labels `distill` would keep. It skips the teacher's own training images.
    source = CACHE_DIRECTORY / "unlabeled"
    source.mkdir(exist_ok=True)
    for sample in lv.read_dataset(data_directory / "pig-pens").get_samples("train"):
        shutil.copyfile(sample.path, source / sample.path.name)
    run = train_cached_run("student", PIG_RUN_MINUTES, lv.distill, source=source, ckpt_path=teacher.run.directory)
    yield Experiment("pig-pens", "Its student", run)


def fine_tune_on_overhead_scenes(data_directory: Path) -> Iterator[Experiment]:
    root = write_resplit_dataset("barn", data_directory / "pig-overhead", assign_scene_split)
    base_run = train_pig_run("quick.yaml", data_directory / "pig-pens")
    yield Experiment(HELD_OUT_SCENE, "Before fine-tuning", base_run, test_root=root)
    data_options = {"root": root, "augmentation": {"flip": 0.5}}
    fine_tuned_run = train_cached_run("barn", FINE_TUNING_MINUTES, init_from=base_run.directory, data=data_options)
    yield Experiment(HELD_OUT_SCENE, "After", fine_tuned_run)


def train_bundled_configs(data_directory: Path) -> Iterator[Experiment]:
    for config in ("accurate.yaml", "deer.yaml", "pig.yaml"):
        run = train_cached_run(f"full-{config}", config=config, data={"root": data_directory / "pig-pens"})
        yield Experiment("pig-pens", config, run)


def train_part(part: str, data_directory: Path, dataset_names: Sequence[str]) -> Iterator[Experiment]:
    """Yield each experiment of `part` as soon as its run is trained."""
    scratch_options = {"teacher": None, "dice_loss": False}
    training_functions: dict[str, Callable[[Path], Iterator[Experiment]]] = {
        "quick": partial(train_with_peer_time, "quick.yaml", dataset_names=dataset_names),
        "edge": partial(train_with_peer_time, "edge.yaml", dataset_names=dataset_names),
        "scratch": partial(train_with_peer_schedule, "scratch", scratch_options, dataset_names=dataset_names),
        "teacher": partial(train_with_peer_schedule, "teacher", {}, dataset_names=dataset_names),
        "few": train_on_few_images,
        "student": distill_student,
        "barn": fine_tune_on_overhead_scenes,
        "full": train_bundled_configs,
    }
    return training_functions[part](data_directory)


def evaluate_experiment(experiment: Experiment) -> dict[str, list[float]]:
    """Return the value, lower bound and upper bound of each of `METRIC_NAMES` on the test split."""
    run_directory = experiment.run.directory
    if experiment.test_root is None:
        result = lv.test(run_directory, run_directory / "test", overwrite=True)
    else:
        data_options = {"root": experiment.test_root}
        result = lv.test(run_directory, run_directory / "test-other", overwrite=True, data=data_options)
    return {name: [result.metrics[name], *result.metrics["intervals"][name]] for name in METRIC_NAMES}


def measure_prediction_milliseconds(run: CachedRun, root: Path) -> float:
    """Return the mean time from a decoded test image to its masks, with the run's checkpoint."""
    predictor = lv.load(run.directory)
    images = [sample.read_image() for sample in lv.read_dataset(root).get_samples("test")[:TIMED_IMAGE_COUNT]]
    [seconds] = measure_median_seconds([lambda: [predictor(image) for image in images]], 3)
    return 1000 * seconds / len(images)


def main() -> None:
    cpu_parts = ["quick", "edge", "scratch", "teacher", "few", "student", "barn"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=[*cpu_parts, "full"], default=cpu_parts)
    parser.add_argument("--sets", nargs="+", choices=list(PEER_RESULTS), default=list(PEER_RESULTS))
    arguments = parser.parse_args()

    rows: list[list[object]] = []
    result: dict[str, object] = {}
    for part in arguments.parts:
        for experiment in train_part(part, arguments.data, arguments.sets):
            metrics = evaluate_experiment(experiment)
            timed_dataset = experiment.dataset_name if experiment.dataset_name in PEER_RESULTS else "pig-pens"
            milliseconds = measure_prediction_milliseconds(experiment.run, arguments.data / timed_dataset)
            cost = experiment.run.cost | {"prediction_ms": milliseconds}
            result[f"{experiment.dataset_name}, {experiment.model_name}"] = metrics | cost
            cells = [f"{value:.3f} ({lower:.3f} to {upper:.3f})" for value, lower, upper in metrics.values()]
            rows.append(
                [experiment.dataset_name, experiment.model_name, cost["minutes"], cost["cores"], *cells, milliseconds]
            )
    for name in arguments.sets:
        peer = PEER_RESULTS[name]
        cells = [f"{peer.mask_ap:.3f}", "", f"{peer.count_mae:.2f}" if peer.count_mae else "", ""]
        rows.append([name, "YOLO11s-seg, scratch", peer.minutes, PEER_CORE_COUNT, *cells])
    print_report(["Data", "Model", "Minutes", "Cores", "Mask AP", "AP50", "Count MAE", "Prediction, ms"], rows, result)


if __name__ == "__main__":
    main()
