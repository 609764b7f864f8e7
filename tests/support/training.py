"""Small models, data modules and Trainers."""

import csv
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

import livestock_vision as lv
from livestock_vision.datasets.synthetic import generate_pen_image

TINY_TWO_STAGE_OPTIONS = {"proposals": 8, "regions": 8, "mask_regions": 4}


def create_trainer(**options):
    defaults = {
        "max_epochs": 1,
        "accelerator": "cpu",
        "logger": False,
        "num_sanity_val_steps": 0,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "enable_progress_bar": False,
    }
    return Trainer(**defaults | options)


def create_datamodule(dataset_directory, **options):
    return lv.LivestockDataModule(dataset_directory, **{"image_size": 64, "batch_size": 4} | options)


def create_torchvision_examples(example_count, size=(48, 64)):
    """Return (image, target) pairs as a torchvision detection dataset does."""
    rng = np.random.default_rng(0)
    examples = []
    for _ in range(example_count):
        pixels, instances = generate_pen_image(rng, size)
        target = {
            "boxes": torch.tensor(instances.boxes, dtype=torch.float32),
            "labels": torch.tensor(instances.classes),
            "masks": torch.tensor(instances.dense_masks(), dtype=torch.uint8),
        }
        examples.append((torch.tensor(pixels).permute(2, 0, 1) / 255, target))
    return examples


def create_torchvision_loader(example_count=4, batch_size=2):
    examples = create_torchvision_examples(example_count)
    return DataLoader(examples, batch_size, collate_fn=lambda batch: tuple(zip(*batch, strict=True)))


def read_history(run_directory):
    return list(csv.DictReader((Path(run_directory) / "metrics.csv").read_text().splitlines()))
