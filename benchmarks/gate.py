"""Missed and false gate crossings of a trained model on synthetic lane videos.

The model is `edge.yaml` trained on `pig-pens`, then fine-tuned on lane frames of training pigs only, as for a new
site. Predicted and ground-truth crossings are matched one to one, by direction and time interval.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from support.cached_runs import export_cached_run, train_cached_run, train_pig_run
from support.common import CACHE_DIRECTORY, print_report
from support.lanes import FPS, LANE_ZONES, GroundTruthCrossing, extract_sprites, write_labeled_frames, write_lane_video

import livestock_vision as lv

CROSSINGS_PER_VIDEO = 250
TIME_TOLERANCE_SECONDS = 0.3
FINE_TUNING_MINUTES = 8
TEST_SEED_OFFSET = 2000  # the tracker was tuned on the `val` split, with other seeds


def count_matches(targets: list[GroundTruthCrossing], predictions: list[dict[str, Any]]) -> int:
    """Return the size of a maximum matching between `targets` and the rows of `crossings.csv`."""
    if not predictions:
        return 0
    is_compatible = [
        [
            row["direction"] == target.direction
            and target.start_s - TIME_TOLERANCE_SECONDS <= row["time_s"] <= target.end_s + TIME_TOLERANCE_SECONDS
            for row in predictions
        ]
        for target in targets
    ]
    matching = maximum_bipartite_matching(csr_array(np.array(is_compatible)))
    return int((matching >= 0).sum())


def compute_net_count(directions: Iterable[str]) -> int:
    return sum(1 if direction == "in" else -1 for direction in directions)


def prepare_lane_model(dataset_directory: Path) -> Path:
    """Fine-tune and export the model, unless it is cached, and return the export directory."""
    frame_directory = CACHE_DIRECTORY / "lane-frames"
    for split, frame_count in (("train", 300), ("val", 40)):
        if not (frame_directory / split / "_annotations.coco.json").exists():
            write_labeled_frames(frame_directory / split, extract_sprites(dataset_directory, split), frame_count)
    base_run, _ = train_pig_run("edge.yaml", dataset_directory)
    data_options = {"root": frame_directory, "augmentation": {"patches": 0.25}}
    run_directory, _ = train_cached_run("lane", FINE_TUNING_MINUTES, init_from=base_run, data=data_options)
    return export_cached_run(run_directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the pig-pens dataset")
    parser.add_argument("--split", default="test", help="the split that sprites are extracted from")
    parser.add_argument("--crossings", type=int, default=1000, help="the number of ground-truth crossings")
    parser.add_argument("--ckpt_path", type=Path, help="by default a cached, fine-tuned export")
    parser.add_argument("--every", type=int, default=1, help=f"process one in this many of the {FPS} frames a second")
    arguments = parser.parse_args()
    predictor = lv.load(arguments.ckpt_path or prepare_lane_model(arguments.data))
    sprites = extract_sprites(arguments.data, arguments.split)

    rows = []
    behavior_counts: Counter[str] = Counter()
    reason_counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as directory:
        video_path = Path(directory, "lane.mp4")
        zones_path = Path(directory, "zones.yaml")
        zones_path.write_text(yaml.safe_dump(LANE_ZONES))
        for video_number, completed_count in enumerate(range(0, arguments.crossings, CROSSINGS_PER_VIDEO), start=1):
            seed = video_number + (TEST_SEED_OFFSET if arguments.split == "test" else 0)
            crossing_count = min(CROSSINGS_PER_VIDEO, arguments.crossings - completed_count)
            pigs = write_lane_video(video_path, sprites, crossing_count, seed)
            behavior_counts.update(pig.behavior.value for pig in pigs)
            targets = [crossing for pig in pigs for crossing in pig.list_crossings()]
            options = {"overwrite": True, "overlays": False, "zones": zones_path, "every": arguments.every}
            count_result = lv.count(video_path, predictor, Path(directory, "out"), **options)
            records = list(count_result)
            reason_counts.update(count_result.unreliable_gates.get(video_path.name, {}).get("gate", []))
            predictions = [row for record in records for row in record.crossings]
            match_count = count_matches(targets, predictions)
            rows.append(
                [
                    video_number,
                    round(len(records) * arguments.every / FPS),
                    len(targets),
                    len(targets) - match_count,
                    len(predictions) - match_count,
                    compute_net_count(target.direction for target in targets),
                    compute_net_count(row["direction"] for row in predictions),
                ]
            )

    totals = np.sum(rows, axis=0).tolist()[1:]
    _, target_count, missed_count, false_count, _, _ = totals
    result = {
        "crossings": target_count,
        "missed": missed_count,
        "false": false_count,
        "per_1000": 1000 * (missed_count + false_count) / target_count,
        "unreliable_videos": reason_counts,
        "sprites": len(sprites),
        "behaviors": behavior_counts,
        "model": predictor.metadata.describe_model(),
    }
    columns = ["Video", "Seconds", "Crossings", "Missed", "False", "True net", "Counted net"]
    print_report(columns, [*rows, ["All", *totals]], result)


if __name__ == "__main__":
    main()
