"""Time and peak memory of each command, on a small input and on one ten times as large.

Each command runs in a new process, and as a Python call in a process that has already run it once.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from support.common import print_report

from livestock_vision.cli.command_table import COMMANDS
from livestock_vision.cli.parser import parse_command_line

IMAGE_COUNTS = {"train": 10, "val": 7, "test": 10}
LARGE_INPUT_MULTIPLIER = 10
ANNOTATION_FILENAME = "_annotations.coco.json"
# Each command with the size of its small input. The order matters: later commands read earlier outputs.
SCALING_COMMANDS = {
    "inspect pens": "27 images",
    "convert pens --to yolo": "27 images",
    "fit --config edge.yaml --data.root pens --trainer.max_epochs 1": "10 and 7 images",
    "test --ckpt_path model --data.root pens --out tested": "10 images",
    "score tested/predictions.json pens --out scored": "10 images",
    "compare tested scored": "10 images",
    "export --ckpt_path model --data.root pens --out exported": "7 images",
    "predict pens/test --ckpt_path model": "10 images",
    "predict pens/test --ckpt_path exported": "10 images",
    "count pens/test --ckpt_path model": "10 images",
    "count pens/test --ckpt_path exported": "10 images",
    "count clips --ckpt_path exported --every 10": "1 clip",
    "frames clips": "1 clip",
    "explain horses --ckpt_path model": "1 image",
    "measure horses": "1 image",
}
FIXED_SIZE_COMMANDS = ("--help", "marker --marker_cm 20", "demo")


class ResourceUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: int


def copy_coco_subset(source_directory: Path, destination_directory: Path, image_count: int) -> None:
    """Copy the first `image_count` images of a COCO split, with their annotations."""
    coco = json.loads((source_directory / ANNOTATION_FILENAME).read_text())
    coco["images"] = coco["images"][:image_count]
    image_ids = {image["id"] for image in coco["images"]}
    coco["annotations"] = [annotation for annotation in coco["annotations"] if annotation["image_id"] in image_ids]
    destination_directory.mkdir(parents=True)
    (destination_directory / ANNOTATION_FILENAME).write_text(json.dumps(coco))
    for image in coco["images"]:
        shutil.copyfile(source_directory / image["file_name"], destination_directory / image["file_name"])


def write_inputs(data_directory: Path, run_directory: Path, working_directory: Path, multiplier: int) -> None:
    """Create `pens`, `clips`, `horses` and `model` in `working_directory`, at `multiplier` times the small size."""
    for split, image_count in IMAGE_COUNTS.items():
        source_directory = data_directory / "pig-pens" / split
        copy_coco_subset(source_directory, working_directory / "pens" / split, image_count * multiplier)
    for name in ("clips", "horses"):
        (working_directory / name).mkdir()
    for index in range(multiplier):
        shutil.copyfile(data_directory / "clips/pen-day.mp4", working_directory / f"clips/{index}.mp4")
        shutil.copyfile(data_directory / "horses/test/horse002.jpg", working_directory / f"horses/{index}.jpg")
    (working_directory / "model").symlink_to(run_directory.resolve())


def profile_command(command: str, working_directory: Path) -> ResourceUsage:
    """Run `livestock <command>` in a subprocess, and exit with its output if it fails."""
    arguments = [sys.executable, "-m", "livestock_vision", *shlex.split(command)]
    start_time = perf_counter()
    with tempfile.TemporaryFile("w+") as log_file:
        process = subprocess.Popen(arguments, cwd=working_directory, stdout=log_file, stderr=log_file)
        _, wait_status, usage = os.wait4(process.pid, 0)
        if wait_status != 0:
            log_file.seek(0)
            raise SystemExit(log_file.read())
    seconds = perf_counter() - start_time
    print(f"livestock {command}: {seconds:.1f} s", file=sys.stderr)
    rss_units_per_megabyte = 1024**2 if sys.platform == "darwin" else 1024
    return ResourceUsage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // rss_units_per_megabyte)


def time_python_call(command: str, working_directory: Path) -> float:
    """Call the function of `livestock <command>` in this process, and return its wall time in seconds."""
    command_name, keyword_arguments = parse_command_line(shlex.split(command))
    function = COMMANDS[command_name].load_function()
    with chdir(working_directory):
        start_time = perf_counter()
        function(**keyword_arguments)
        return perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the parent of pig-pens/, horses/ and clips/")
    parser.add_argument("--ckpt_path", type=Path, required=True, help="a run trained on pig-pens")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory_name:

        def create_inputs(multiplier: int) -> Path:
            directory = Path(tempfile.mkdtemp(dir=directory_name))
            write_inputs(arguments.data, arguments.ckpt_path, directory, multiplier)
            return directory

        directories = [create_inputs(1), create_inputs(LARGE_INPUT_MULTIPLIER)]
        usages = {
            command: [profile_command(command, directory) for directory in directories] for command in SCALING_COMMANDS
        }
        fixed_usages = {command: profile_command(command, directories[0]) for command in FIXED_SIZE_COMMANDS}

        # These come last, because a subprocess's peak memory is at least that of this process when it starts.
        warm_up_directory, *directories = create_inputs(1), create_inputs(1), create_inputs(LARGE_INPUT_MULTIPLIER)
        rows: list[list[object]] = []
        for command, input_size in SCALING_COMMANDS.items():
            time_python_call(command, warm_up_directory)
            row: list[object] = [command, input_size]
            for usage, directory in zip(usages[command], directories, strict=True):
                row += [*usage, time_python_call(command, directory)]
            rows.append(row)

    measures = ["Seconds", "CPU seconds", "MB", "Python seconds"]
    columns = ["Command", "Small input", *measures, f"Ten times: {measures[0].lower()}", *measures[1:]]
    rows += [[command, "", *usage, "", *[""] * len(measures)] for command, usage in fixed_usages.items()]
    print_report(columns, rows, {str(command): usage for command, _, *usage in rows})


if __name__ == "__main__":
    main()
