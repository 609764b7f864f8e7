"""Measuring a model's size, FLOPs and latency."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter

import cv2
import numpy as np

from livestock_vision.checkpoints.lookup import find_checkpoint, get_export_location, is_export
from livestock_vision.inference.exports import list_export_files
from livestock_vision.inference.predictor import Predictor
from livestock_vision.media.images import read_image
from livestock_vision.media.resize import read_resized_image, resize_longest_side
from livestock_vision.registry import ARCHITECTURES, ArchitectureKind

_TIMED_ROUND_COUNT = 2


def measure_model_size(path: Path, image_size: int, image_source: Path | bytes) -> dict[str, float]:
    """Return `parameters_m`, `gflops` and `size_mb` of a checkpoint, or only `size_mb` of an export.

    `size_mb` counts the weights that inference needs. FLOPs are twice the multiply-adds of convolutions and matrix
    products on a square input. For a one-stage model they include the dense head, as in the literature. For a
    two-stage model they depend on the detections.

    Args:
        path: A run directory, a checkpoint file or an export directory.
        image_size: The side length of the square input.
        image_source: The image file to count FLOPs on, as a path or its bytes.
    """
    model_path = find_checkpoint(path)
    if is_export(model_path):
        files = list_export_files(get_export_location(model_path))
        return {"size_mb": sum(file.stat().st_size for file in files) / 1e6}
    return _measure_checkpoint_size(model_path, image_size, image_source)


def _measure_checkpoint_size(path: Path, image_size: int, image_source: Path | bytes) -> dict[str, float]:
    # Imported lazily, so that profiling an export does not import torch.
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from livestock_vision.inference.backends.pytorch import load_network
    from livestock_vision.inference.reference import ReferencePredictor

    network, metadata = load_network(path)
    image = np.asarray(cv2.resize(read_image(image_source, image_size), (image_size, image_size)), np.uint8)
    flop_counter = FlopCounterMode(display=False)
    if ARCHITECTURES[metadata.network].kind is ArchitectureKind.TWO_STAGE:
        predictor = ReferencePredictor(network, metadata)
        with flop_counter:
            predictor.predict_batch([resize_longest_side(image, image_size)], metadata.threshold)
    else:
        with flop_counter, torch.no_grad():
            network(torch.from_numpy(image)[None])
    return {
        "parameters_m": sum(parameter.numel() for parameter in network.parameters()) / 1e6,
        "gflops": flop_counter.get_total_flops() / 1e9,
        "size_mb": sum(tensor.nbytes for tensor in network.state_dict().values()) / 1e6,
    }


def measure_latencies_ms(predictors: Sequence[Predictor], image_sources: Sequence[Path | bytes]) -> list[float]:
    """Return each predictor's median latency from an image file to its masks, after one warm-up round.

    The predictors are interleaved, so that a period of background load affects all of them equally.
    """
    durations: list[list[float]] = [[] for _ in predictors]
    for image_source in list(image_sources) * (1 + _TIMED_ROUND_COUNT):
        for predictor, predictor_durations in zip(predictors, durations, strict=True):
            start_time = perf_counter()
            image = read_resized_image(image_source, predictor.metadata.image_size)
            predictor.predict_batch([image], predictor.threshold)
            predictor_durations.append(perf_counter() - start_time)
    warmup_count = len(image_sources)
    return [1000 * statistics.median(predictor_durations[warmup_count:]) for predictor_durations in durations]
