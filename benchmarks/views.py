"""The error rates and the cost of the view checks, and the coverage of count intervals.

`DATA` contains `pig-pens`, `pig-overhead`, `horses`, `horse-keypoints`, `cattle-tape`, `cattle-drone` and `ant-parts`.
The degraded images are those of `pig-pens/test`. The limits of the checks were selected on other images, with other
simulations. An empty pen is a part of a `pig-overhead` image that has no pig.
"""

import argparse
import statistics
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from support.cached_runs import export_cached_run, train_pig_run
from support.common import print_report, print_table
from support.degradations import DEGRADATIONS, degrade_image

import livestock_vision as lv
from livestock_vision.datasets.dataset import Sample
from livestock_vision.evaluation.count_intervals import compute_count_interval
from livestock_vision.inference.frames import FrameResult, FrameStatus, StillImage, VideoFrame
from livestock_vision.inference.pipeline import predict_frames
from livestock_vision.inference.predictor import Predictor
from livestock_vision.inference.sources import InputSource
from livestock_vision.media.file_types import is_image
from livestock_vision.media.images import ImageArray
from livestock_vision.structures.windows import create_tile_grid
from livestock_vision.utils.sampling import select_evenly_spaced

PARTS = ["statuses", "intervals", "cost"]
MAX_RELATIVE_ERROR = 0.3
FOREIGN_DIRECTORIES = ("horses/test", "horse-keypoints", "cattle-tape", "cattle-drone", "ant-parts/test")
EMPTY_PEN_SIZE = 416
TIMED_IMAGE_COUNT = 20
TIMING_SECONDS = 6

Case = tuple[ImageArray, int]  # an image and its number of pigs


class GroupResult(NamedTuple):
    name: str
    statuses: Counter[str]
    wrong_count: int  # whatever the status
    wrong_ok_count: int

    def to_row(self) -> list[object]:
        others = ", ".join(f"{count} {status}" for status, count in self.statuses.most_common() if status != "ok")
        return [self.name, self.statuses.total(), self.statuses["ok"], self.wrong_count, self.wrong_ok_count, others]


def evaluate_group(predictor: Predictor, name: str, cases: Iterable[Case]) -> GroupResult:
    statuses: Counter[str] = Counter()
    wrong_count = wrong_ok_count = 0
    for image, expected_count in cases:
        instances, status = predictor.predict_with_status(image, predictor.count_threshold)
        status = FrameStatus.OK if status is FrameStatus.BLANK else status  # as in `count`
        is_wrong = abs(len(instances) - expected_count) > MAX_RELATIVE_ERROR * expected_count
        statuses[status.value] += 1
        wrong_count += is_wrong
        wrong_ok_count += is_wrong and status is FrameStatus.OK
    return GroupResult(name, statuses, wrong_count, wrong_ok_count)


def generate_clean_cases(samples: Sequence[Sample]) -> Iterator[Case]:
    return ((sample.read_image(), len(sample.instances)) for sample in samples)


def generate_degraded_cases(samples: Sequence[Sample], name: str, case_count: int) -> Iterator[Case]:
    rng = np.random.default_rng(list(DEGRADATIONS).index(name))
    for index, severity in zip(rng.permutation(len(samples)), np.linspace(0, 1, case_count), strict=False):
        yield degrade_image(samples[index].read_image(), name, severity, rng), len(samples[index].instances)


def generate_foreign_cases(directory: Path, case_count: int) -> Iterator[Case]:
    paths = sorted(filter(is_image, directory.rglob("*")))
    return ((lv.read_image(path), 0) for path in select_evenly_spaced(paths, case_count))


def generate_empty_cases(samples: Sequence[Sample]) -> Iterator[Case]:
    """Only windows between the labeled pigs are used, because those of neighboring pens are not labeled."""
    for sample in samples:
        boxes = sample.instances.boxes
        pen_box = np.hstack([boxes[:, :2].min(0), boxes[:, 2:].max(0)])
        for window in create_tile_grid(sample.instances.size, EMPTY_PEN_SIZE, overlap=0.9):
            is_in_pen = pen_box[0] <= window.left and window.right <= pen_box[2]
            if is_in_pen and not window.overlaps_boxes(boxes).any():
                yield window.crop_array(sample.read_image()), 0
                break


def evaluate_intervals(predictor: Predictor, samples: Sequence[Sample]) -> dict[str, float]:
    """Return the fraction of true counts inside their intervals, and the mean of the upper less the lower bound."""
    calibration = predictor.metadata.count_calibration
    assert calibration is not None
    scores = (predictor(sample.path, calibration.min_score).scores for sample in samples)
    lows, highs = np.array([compute_count_interval(calibration, row, predictor.count_threshold) for row in scores]).T
    true_counts = np.array([len(sample.instances) for sample in samples])
    is_covered = (lows <= true_counts) & (true_counts <= highs)
    return {"coverage": float(is_covered.mean()), "mean_width": float((highs - lows).mean())}


def measure_overhead(predictor: Predictor, inputs: Sequence[FrameResult]) -> tuple[float, float]:
    """Return the CPU milliseconds per frame without the checks, and the median fraction that the checks add."""
    variants = [predictor.with_view_checks(False), predictor]

    def time_frame(frame: FrameResult, variant: Predictor) -> float:
        start_time = time.process_time()
        predict_frames(variant, [frame], predictor.count_threshold)
        return time.process_time() - start_time

    durations: list[list[float]] = []
    while sum(map(sum, durations)) < TIMING_SECONDS:
        for frame in inputs:
            time_frame(frame, predictor)  # a warm-up for this shape
            step = 1 if len(durations) % 2 else -1
            durations.append(list(map(partial(time_frame, frame), variants[::step]))[::step])
    base_seconds = statistics.median(unchecked for unchecked, _ in durations)
    return 1000 * base_seconds, statistics.median(checked / unchecked - 1 for unchecked, checked in durations)


def create_timed_inputs(samples: Sequence[Sample]) -> dict[str, list[FrameResult]]:
    """A decoded frame is the worst case, as neither decoding nor an overlay adds to its time."""
    sources = [InputSource(sample.path, sample.name) for sample in select_evenly_spaced(samples, TIMED_IMAGE_COUNT)]
    return {
        "file": [FrameResult(source, StillImage(), tile="off") for source in sources],
        "decoded frame": [
            FrameResult(source, VideoFrame(0, 0, lv.read_image(source.path), 25), tile="off") for source in sources
        ],
    }


def compute_fraction(groups: Sequence[GroupResult], counts: Iterable[int]) -> float:
    return sum(counts) / sum(group.statuses.total() for group in groups)


def evaluate_statuses(
    predictor: Predictor, data_directory: Path, test_samples: Sequence[Sample], case_count: int
) -> dict[str, object]:
    """Print the statuses of each group of images, and return the summary figures."""
    overhead_samples = lv.read_dataset(data_directory / "pig-overhead").samples
    evaluate = partial(evaluate_group, predictor)
    clean = [
        evaluate("pig-pens/test", generate_clean_cases(test_samples)),
        evaluate("pig-overhead", generate_clean_cases(overhead_samples)),
        evaluate("empty pens", generate_empty_cases(overhead_samples)),
    ]
    degraded = [evaluate(name, generate_degraded_cases(test_samples, name, case_count)) for name in DEGRADATIONS]
    foreign = [
        evaluate(name, generate_foreign_cases(data_directory / name, case_count)) for name in FOREIGN_DIRECTORIES
    ]
    columns = ["Images", "Total", "ok", "Wrong", "Wrong and ok", "Other statuses"]
    print_table(columns, [group.to_row() for group in clean + degraded + foreign])

    result: dict[str, object] = {
        "ok": {group.name: compute_fraction([group], [group.statuses["ok"]]) for group in clean}
    }
    for name, groups in {"degraded": degraded, "foreign": foreign, "all": degraded + foreign}.items():
        result[name] = {
            "wrong": compute_fraction(groups, (group.wrong_count for group in groups)),
            "wrong_and_ok": compute_fraction(groups, (group.wrong_ok_count for group in groups)),
        }
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory of the datasets")
    parser.add_argument("--config", default="quick.yaml", help="the config of the cached run")
    parser.add_argument("--ckpt_path", type=Path, help="a run to use instead; its export is cached in it")
    parser.add_argument("--cases", type=int, default=20, help="the images per degradation and foreign dataset")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    run_directory = arguments.ckpt_path or train_pig_run(arguments.config, arguments.data / "pig-pens").directory
    if lv.load(run_directory).metadata.view_statistics is None:
        lv.validate(run_directory, run_directory / "validate", overwrite=True, update=True)
    predictor = lv.load(run_directory)
    test_samples = lv.read_dataset(arguments.data / "pig-pens").get_samples("test")

    result: dict[str, object] = {"model": predictor.metadata.describe_model()}
    if "statuses" in arguments.parts:
        result |= evaluate_statuses(predictor, arguments.data, test_samples, arguments.cases)
    if "intervals" in arguments.parts:
        intervals = result["intervals"] = evaluate_intervals(predictor, test_samples)
        print_table(["Images", "Coverage", "Mean width"], [["pig-pens/test", *intervals.values()]])
    rows = []
    if "cost" in arguments.parts:
        for runtime, timed_predictor in {
            "checkpoint": predictor,
            "export": lv.load(export_cached_run(run_directory)),
        }.items():
            for input_type, inputs in create_timed_inputs(test_samples).items():
                milliseconds, overhead = measure_overhead(timed_predictor, inputs)
                rows.append([runtime, input_type, milliseconds, 100 * overhead])
                result[f"overhead ({runtime}, {input_type})"] = overhead
    print_report(["Model", "Input", "CPU ms without checks", "Added %"], rows, result)


if __name__ == "__main__":
    main()
