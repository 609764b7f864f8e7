"""Train a YOLO model from scratch and print each epoch's duration. `train.py` runs this in the peer's environment."""

import json
import sys
from time import perf_counter
from typing import Any

import torch
from ultralytics import YOLO


def time_training(model_name: str, thread_count: int, epoch_count: int, train_options: dict[str, Any]) -> None:
    """Exit after `epoch_count` epochs of the schedule, and print their seconds as a JSON list."""
    start_times: list[float] = []
    epoch_seconds: list[float] = []

    def on_train_epoch_start(_trainer: object) -> None:
        if train_options["device"] == "cpu":
            torch.set_num_threads(thread_count)  # the Ultralytics default leaves one core idle
        start_times.append(perf_counter())

    def on_train_epoch_end(_trainer: object) -> None:
        epoch_seconds.append(perf_counter() - start_times[-1])
        if len(epoch_seconds) == epoch_count:
            print(json.dumps(epoch_seconds))
            sys.exit()

    model = YOLO(f"{model_name}.yaml")
    model.add_callback("on_train_epoch_start", on_train_epoch_start)
    model.add_callback("on_train_epoch_end", on_train_epoch_end)
    model.train(pretrained=False, val=False, plots=False, save=False, **train_options)


if __name__ == "__main__":
    time_training(**json.loads(sys.argv[1]))
