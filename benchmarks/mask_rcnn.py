"""Compare the speed of ICNet and torchvision's `maskrcnn_resnet50_fpn` at 512 pixels on the CPU, with their defaults.

Counting is timed from JPEG files to counts. ICNet is trained for one epoch and cached, and torchvision's weights are
random, so both are limited to as many detections as an image has annotations. The time then depends on the scene and
not on the weights. Training times the forward pass, the backward pass and AdamW, on the same batch for both models.
"""

import argparse
import hashlib
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from support.cached_runs import train_cached_run
from support.common import measure_median_seconds, print_report
from support.torchvision_peer import build_peer, convert_training_batch, predict_tensors

import livestock_vision as lv
from livestock_vision.datamodules.image_cache import ImageCache
from livestock_vision.datamodules.train_dataset import TrainDataset
from livestock_vision.datasets.dataset import Sample
from livestock_vision.inference.postprocessing import MIN_SCORE
from livestock_vision.inference.predictor import Predictor
from livestock_vision.networks.hardware import has_native_bf16, retain_freed_memory
from livestock_vision.networks.registry import build_network

IMAGE_SIZE = 512
BATCH_SIZE = 4
IMAGE_COUNT = 12
ROUND_COUNT = 3


def train_icnet(data_directory: Path) -> Path:
    """Return a cached, briefly trained ICNet run for `data_directory`."""
    digest = hashlib.sha256(str(data_directory.resolve()).encode()).hexdigest()[:8]
    return train_cached_run(
        f"icnet-{digest}",
        config="pig.yaml",
        data={"root": data_directory, "image_size": 256},
        trainer={"max_epochs": 1, "limit_train_batches": 40, "limit_val_batches": 2},
    ).directory


def measure_counting_seconds(predictor: Predictor, peer: Any, samples: list[Sample]) -> list[float]:
    """Return the times of ICNet and torchvision to count all `samples`."""
    detection_counts = [max(len(sample.instances), 1) for sample in samples]
    thresholds = [
        float(predictor(sample.path, MIN_SCORE).scores[:detection_count][-1])
        for sample, detection_count in zip(samples, detection_counts, strict=True)
    ]

    def count_with_icnet() -> None:
        with tempfile.TemporaryDirectory() as output_directory:
            for sample, threshold in zip(samples, thresholds, strict=True):
                lv.count(sample.path, predictor, output_directory, overwrite=True, threshold=threshold, overlays=False)

    def count_with_torchvision() -> None:
        for sample, detection_count in zip(samples, detection_counts, strict=True):
            peer.roi_heads.detections_per_img = detection_count
            predict_tensors(peer, sample.read_image())

    return measure_median_seconds([count_with_icnet, count_with_torchvision], ROUND_COUNT)


def measure_training_seconds(predictor: Predictor, peer: Any, samples: list[Sample]) -> list[float]:
    """Return the times of ICNet and torchvision for one training step."""
    network = build_network(predictor.metadata)
    image_cache = ImageCache(samples[:BATCH_SIZE], IMAGE_SIZE)
    dataset = TrainDataset(image_cache, lv.Augmentation(mosaic=0), network.get_mask_target_size(IMAGE_SIZE), seed=0)
    images, targets = dataset.collate_batch([dataset[index] for index in range(BATCH_SIZE)])
    peer_inputs = convert_training_batch(images, targets)
    optimizers = {model: torch.optim.AdamW(model.parameters(), 1e-6, fused=True) for model in (network, peer)}

    def update_weights(model: torch.nn.Module, losses: dict[str, torch.Tensor]) -> None:
        torch.stack(list(losses.values())).sum().backward()
        optimizers[model].step()
        optimizers[model].zero_grad()

    def run_icnet_step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=has_native_bf16(torch.device("cpu"))):
            losses = network.compute_losses(images.permute(0, 2, 3, 1), targets.packed)
        update_weights(network, losses)

    def run_torchvision_step() -> None:
        update_weights(peer, peer(*peer_inputs))

    peer.train()
    return measure_median_seconds([run_icnet_step, run_torchvision_step], ROUND_COUNT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--ckpt_path", type=Path, help="a trained ICNet to use instead of the cached run")
    options = parser.parse_args()
    predictor = lv.load(options.ckpt_path or train_icnet(options.data), "cpu")
    predictor.metadata.image_size = IMAGE_SIZE
    retain_freed_memory()  # applies to both models
    dataset = lv.read_dataset(options.data)
    sample_indices = np.linspace(0, len(dataset.samples) - 1, IMAGE_COUNT).astype(int)
    samples = [dataset.samples[index] for index in sample_indices]
    peer = build_peer(len(dataset.classes), IMAGE_SIZE, min_score=0)

    training_seconds, peer_training_seconds = measure_training_seconds(predictor, peer, samples)
    counting_seconds, peer_counting_seconds = measure_counting_seconds(predictor, peer, samples)
    training_ratio = peer_training_seconds / training_seconds
    counting_ratio = peer_counting_seconds / counting_seconds
    rows = [
        ("Training", BATCH_SIZE / training_seconds, BATCH_SIZE / peer_training_seconds, training_ratio),
        ("Counting", IMAGE_COUNT / counting_seconds, IMAGE_COUNT / peer_counting_seconds, counting_ratio),
    ]
    result = {"ratio": counting_ratio, "train_ratio": training_ratio, "precision": predictor.backend.precision}
    print_report(["Images per second", "ICNet", "torchvision", "Ratio"], rows, result)


if __name__ == "__main__":
    main()
