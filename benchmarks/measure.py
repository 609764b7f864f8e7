"""Body measurement: mask quality, landmark accuracy, rejection rates, calibration, stability and latency.

Landmarks and stances are evaluated against model-labelled ones. Without `--ckpt_path`, the `swin` part trains and
caches a Swin Mask R-CNN, which takes under an hour. In the `calibration` part, the pairing of the photos with their
tape rows is inferred.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

from measure_parts import calibration, farm, landmarks, outlines, speed, stability, views
from support.common import Metrics, print_report
from support.horses import resolve_data_directory

PARTS: dict[str, Callable[[argparse.Namespace], Metrics]] = {
    "outlines": lambda arguments: outlines.evaluate_pretrained_outlines(arguments.data, arguments.split),
    "swin": lambda arguments: outlines.evaluate_swin_outlines(arguments.data, arguments.split, arguments.ckpt_path),
    "landmarks": lambda arguments: landmarks.evaluate_landmarks(arguments.data),
    "farm": lambda arguments: farm.evaluate_farm_photos(arguments.data),
    "calibration": lambda arguments: calibration.evaluate_calibration(arguments.data),
    "views": lambda arguments: views.evaluate_spoiled_views(arguments.data),
    "steadiness": lambda arguments: stability.evaluate_robustness(arguments.data),
    "geometry": lambda _arguments: stability.evaluate_geometry(),
    "cows": lambda arguments: stability.evaluate_cow_videos(arguments.data),
    "speed": lambda arguments: speed.evaluate_image_speed(arguments.data),
    "video_speed": lambda arguments: speed.evaluate_video_speed(arguments.data),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=resolve_data_directory, required=True, help="the parent of the datasets")
    parser.add_argument("--ckpt_path", type=Path, help="a trained Swin Mask R-CNN")
    parser.add_argument("--split", choices=["val", "test"], default="test", help="for outlines and swin")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    arguments = parser.parse_args()

    metrics: Metrics = {}
    for part in arguments.parts:
        metrics |= PARTS[part](arguments)
    print_report([], [], metrics)


if __name__ == "__main__":
    main()
