"""Training speed against Ultralytics' YOLO11s-seg. Loading and augmentation are timed; startup and validation are not.

`throughput` trains MPDF-DetSeg-s and the peer with the same image size and batch size, and reports the images per
second of each one's fastest epoch. On a GPU: `--parts throughput --accelerator gpu --image_size 640 --epochs 4`, with
`--batch_size` 8 and 32.

`time_to_ap` reports the time until the validation mask AP reaches the peer's final one: the epochs that the cached runs
of `equal_training.py` needed, times the duration of an epoch now. Our backbone is pretrained, and the peer is not.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from equal_training import EqualTraining, add_epochs_option
from support.common import print_report, print_table
from support.ultralytics_peer import run_peer_script, write_yolo_dataset

import livestock_vision as lv
from livestock_vision.networks.hardware import has_native_bf16
from livestock_vision.utils.progress import count_usable_cores

PEER_MODEL = "yolo11s-seg"


def measure_throughput(arguments: argparse.Namespace, config: str, overrides: dict[str, Any]) -> float:
    """Train in a subprocess, and return the images per second of the fastest epoch."""
    with tempfile.TemporaryDirectory() as run_directory:
        overrides = overrides | {
            "trainer.max_epochs": arguments.epochs,
            "trainer.limit_val_batches": 0,
            "trainer.accelerator": arguments.accelerator,
            "trainer.devices": 1,
            "out": run_directory,
        }
        command = [sys.executable, "-m", "livestock_vision", "fit", "--config", config]
        command += [f"--{key}={value}" for key, value in overrides.items()]
        subprocess.run(command, check=True, stdout=sys.stderr)
        with Path(run_directory, "metrics.csv").open() as file:
            return max(float(row["images_per_second"]) for row in csv.DictReader(file))


def measure_peer_epoch_seconds(arguments: argparse.Namespace, train_options: dict[str, Any]) -> float:
    """Return the duration of the peer's fastest epoch, at its default precision: fp32 on a CPU, mixed on a GPU."""
    with tempfile.TemporaryDirectory() as directory:
        device = "cpu" if arguments.accelerator == "cpu" else 0
        options = {
            "model_name": PEER_MODEL,
            "thread_count": count_usable_cores(),
            "epoch_count": arguments.epochs,
            "train_options": train_options | {"device": device, "project": directory},
        }
        print("Training the peer", file=sys.stderr)
        return float(min(run_peer_script("peer_train.py", Path(directory), json.dumps(options, default=str))))


def measure_peer_throughput(arguments: argparse.Namespace) -> float:
    with tempfile.TemporaryDirectory() as directory:
        data_path = write_yolo_dataset(arguments.data, Path(directory))
        batch_size = arguments.batch_size
        options = {"data": data_path, "imgsz": arguments.image_size, "batch": batch_size, "nbs": batch_size}
        dataset = lv.read_dataset(data_path.parent)
        return len(dataset.get_samples("train") or dataset.samples) / measure_peer_epoch_seconds(arguments, options)


def benchmark_throughput(arguments: argparse.Namespace) -> dict[str, object]:
    overrides = {
        "model.teacher": arguments.teacher or "null",
        "data.root": arguments.data,
        "data.image_size": arguments.image_size,
        "data.batch_size": arguments.batch_size,
        "data.augmentation.plain_finish": 0,
    }
    default_throughput = measure_throughput(arguments, "deer.yaml", overrides)
    peer_throughput = measure_peer_throughput(arguments)
    fp32_throughput = default_throughput
    if arguments.accelerator == "gpu" or has_native_bf16(torch.device("cpu")):
        fp32_throughput = measure_throughput(arguments, "deer.yaml", overrides | {"trainer.precision": 32})

    default_ratio = default_throughput / peer_throughput
    fp32_ratio = fp32_throughput / peer_throughput
    rows = [
        ["Ultralytics YOLO11s-seg", peer_throughput, 1.0],
        ["MPDF-DetSeg-s, default", default_throughput, default_ratio],
        ["MPDF-DetSeg-s, fp32", fp32_throughput, fp32_ratio],
    ]
    print_table(["Training", "Images per second", "Ratio"], rows)
    return {
        "ratio": default_ratio,
        "fp32_ratio": fp32_ratio,
        "ours": default_throughput,
        "ours_fp32": fp32_throughput,
        "peer": peer_throughput,
    }


def benchmark_time_to_ap(arguments: argparse.Namespace) -> dict[str, object]:
    """Our time is an upper bound, because the cached run's learning rate decays over all of its epochs."""
    training = EqualTraining(arguments.data, arguments.training_epochs)
    config = arguments.config
    peer_ap = training.evaluate_peer(PEER_MODEL)["val"].mask_ap
    validation_aps = training.read_validation_aps(config)
    epoch = next((index + 1 for index, mask_ap in enumerate(validation_aps) if mask_ap >= peer_ap), None)
    if epoch is None:
        print(f"{config} reaches a mask AP of {max(validation_aps):.3f}, which is below the peer's {peer_ap:.3f}.")
        return {"time_to_ap_ratio": 0}

    overrides = {"data.root": training.dataset.root, "data.image_size": training.get_image_size(config)}
    epoch_seconds = training.train_image_count / measure_throughput(arguments, config, overrides)
    peer_epoch_seconds = measure_peer_epoch_seconds(arguments, training.get_peer_options())
    seconds = epoch * epoch_seconds
    peer_seconds = training.epoch_count * peer_epoch_seconds
    rows = [
        [f"{PEER_MODEL}, from scratch", f"{peer_ap:.3f}", training.epoch_count, peer_epoch_seconds, peer_seconds],
        [f"{config}, with pretraining", f"{validation_aps[epoch - 1]:.3f}", epoch, epoch_seconds, seconds],
    ]
    print_table(["Model", "Validation mask AP", "Epochs", "Seconds per epoch", "Seconds"], rows)
    return {"time_to_ap_ratio": peer_seconds / seconds, "seconds_to_ap": seconds, "peer_seconds_to_ap": peer_seconds}


PARTS = {"throughput": benchmark_throughput, "time_to_ap": benchmark_time_to_ap}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--accelerator", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--epochs", type=int, default=2, help="the number of timed epochs")
    parser.add_argument("--image_size", type=int, default=320, help="for `throughput`")
    parser.add_argument("--batch_size", type=int, default=8, help="for `throughput`")
    parser.add_argument(
        "--teacher", default="facebook/dinov2-small", help="for `throughput`; caching its features is not timed"
    )
    parser.add_argument("--config", default="tiny.yaml", help="our model in `time_to_ap`")
    add_epochs_option(parser)
    arguments = parser.parse_args()

    results: dict[str, object] = {}
    for part in arguments.parts:
        results |= PARTS[part](arguments)
    print_report(["Metric", "Value"], list(results.items()), results)


if __name__ == "__main__":
    main()
