"""Compare the accuracy of ICNet and torchvision's `maskrcnn_resnet50_fpn`, trained from scratch for equal epochs.

torchvision's model uses the images, batch size, precision, optimizer, schedule and augmentation of `pig.yaml`,
and keeps its heads. Its count threshold is also selected on the validation split. `resnet101` is the pig paper's
baseline backbone with ICNet's heads.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import torch
from support.common import measure_median_seconds, print_report
from support.torchvision_peer import build_peer, convert_training_batch, enable_bf16, predict_instances
from torch import Tensor
from torch.utils.data import DataLoader

import livestock_vision as lv
from livestock_vision.datamodules.batches import TrainTargets
from livestock_vision.datamodules.image_cache import ImageCache
from livestock_vision.datamodules.sampler import EpochSampler
from livestock_vision.datamodules.train_dataset import TrainDataset
from livestock_vision.evaluation.evaluator import evaluate_samples
from livestock_vision.inference.postprocessing import MIN_SCORE
from livestock_vision.models.base import DEFAULT_GRADIENT_CLIP_VAL
from livestock_vision.networks.hardware import has_native_bf16
from livestock_vision.optim.lr_scheduler import WarmupDecayLR
from livestock_vision.optim.optimizer import create_optimizer
from livestock_vision.training.configs import find_config, read_config
from livestock_vision.utils.progress import show_progress

IMAGE_SIZE = 512
MASK_TARGET_SIZE = 112
TIME_BUDGET_MINUTES = 45
CONFIGS_BY_MODEL = {"icnet": ["pig.yaml"], "resnet101": ["pig.yaml", "paper/pig_resnet101.yaml"]}
METRIC_NAMES = ("mask_ap", "mask_ap50", "count_mae")


class PeerTrainer:
    """Trains torchvision's model with ICNet's recipe."""

    def __init__(self, data_directory: Path) -> None:
        config = read_config(find_config("pig.yaml"))
        data_options = config["data"]["init_args"]
        self.augmentation = lv.Augmentation(**data_options["augmentation"])
        self.use_mosaic = True
        datamodule = lv.PigDataModule(data_directory, IMAGE_SIZE, data_options["batch_size"], self.augmentation)
        datamodule.resolve_splits()
        self.dataset = datamodule.dataset
        image_cache = ImageCache(self.dataset.get_samples("train"), IMAGE_SIZE)
        train_dataset = TrainDataset(image_cache, datamodule.augmentation, MASK_TARGET_SIZE, seed=0)
        sampler = EpochSampler(train_dataset, seed=0, should_use_mosaic=lambda: self.use_mosaic)
        self.loader = DataLoader(
            train_dataset, datamodule.batch_size, sampler=sampler, collate_fn=train_dataset.collate_batch
        )
        self.network = build_peer(len(self.dataset.classes), IMAGE_SIZE, MIN_SCORE)
        recipe = lv.ICNet(**config["model"]["init_args"])
        self.optimizer = create_optimizer(
            self.network.parameters(), {}, recipe.learning_rate, recipe.weight_decay, layer_decay=1
        )

    def run_step(self, images: Tensor, targets: TrainTargets) -> None:
        losses = self.network.train()(*convert_training_batch(images, targets))
        torch.stack(list(losses.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), DEFAULT_GRADIENT_CLIP_VAL)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def estimate_epoch_count(self, minutes: float) -> int:
        """Extrapolate from the first steps, which are the fastest: the mask head's cost grows as proposals improve."""
        for group in self.optimizer.param_groups:
            group["lr"] = 0
        batches = iter(self.loader)
        [step_seconds] = measure_median_seconds([lambda: self.run_step(*next(batches))], 5)
        return max(int(60 * minutes / (step_seconds * len(self.loader))), 1)

    def evaluate_split(self, split: str, count_threshold: float | None = None) -> dict[str, Any]:
        samples = self.dataset.get_samples(split)
        class_names = tuple(self.dataset.classes)
        predictions = [
            predict_instances(self.network, sample.read_image(), class_names)
            for sample in show_progress(samples, "Evaluating")
        ]
        return evaluate_samples(samples, predictions, count_threshold=count_threshold).summary

    def train_and_test(self, epoch_count: int) -> dict[str, Any]:
        if has_native_bf16(torch.device("cpu")):
            enable_bf16(self.network)
        scheduler = WarmupDecayLR(self.optimizer, total_steps=epoch_count * len(self.loader))
        for epoch in show_progress(range(epoch_count), "Epochs"):
            self.use_mosaic = epoch < (1 - self.augmentation.plain_finish) * epoch_count
            for images, targets in self.loader:
                self.run_step(images, targets)
                scheduler.step()
        return self.evaluate_split("test", self.evaluate_split("val")["count_threshold"])


def train_and_test_config(configs: list[str], data_directory: Path, epoch_count: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        run_directory = lv.fit(
            configs,
            out=Path(directory, "run"),
            data={"root": data_directory, "image_size": IMAGE_SIZE},
            trainer={"max_epochs": epoch_count, "check_val_every_n_epoch": epoch_count},
        )
        return lv.test(run_directory, Path(directory, "test")).metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument(
        "--epochs", type=int, help=f"default: as many as torchvision trains in fp32 in {TIME_BUDGET_MINUTES} minutes"
    )
    parser.add_argument(
        "--models", nargs="+", choices=["torchvision", *CONFIGS_BY_MODEL], default=["torchvision", "icnet"]
    )
    options = parser.parse_args()
    epoch_count = options.epochs or PeerTrainer(options.data).estimate_epoch_count(TIME_BUDGET_MINUTES)

    result: dict[str, object] = {"epochs": epoch_count}
    rows = []
    for model_name in options.models:
        if model_name == "torchvision":
            metrics = PeerTrainer(options.data).train_and_test(epoch_count)
        else:
            metrics = train_and_test_config(CONFIGS_BY_MODEL[model_name], options.data, epoch_count)
        result[model_name] = {name: metrics[name] for name in METRIC_NAMES}
        rows.append((model_name, epoch_count, *(f"{metrics[name]:.3f}" for name in METRIC_NAMES)))
    print_report(["Model", "Epochs", "Mask AP", "AP50", "Count MAE"], rows, result)


if __name__ == "__main__":
    main()
