"""The masks of the pretrained models and of Swin Mask R-CNN, against those of the Weizmann Horse Database."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from support.cached_masks import predict_cached_mask
from support.common import CACHE_DIRECTORY, Metrics, print_table

import livestock_vision as lv
from livestock_vision.checkpoints.lookup import BEST_CHECKPOINT
from livestock_vision.datasets.dataset import Sample
from livestock_vision.evaluation.boundaries import compute_boundary_iou
from livestock_vision.evaluation.evaluator import evaluate
from livestock_vision.evaluation.matching import match_instances
from livestock_vision.measurement.refinement import refine_mask
from livestock_vision.structures.masks import Mask
from livestock_vision.utils.progress import show_progress

MaskFunctions = dict[str, Callable[[Path], Sequence[Mask]]]


def evaluate_masks(samples: Sequence[Sample], masks_by_sample: Sequence[Sequence[Mask]]) -> tuple[float, float, float]:
    """Return the pixel accuracy, mIoU and boundary IoU."""
    pairs = []
    for sample, masks in zip(samples, masks_by_sample, strict=True):
        targets = sample.instances
        pairs.append((lv.Instances(targets.size, masks, [0] * len(masks), targets.names), targets))
    records = [match_instances(predictions, targets) for predictions, targets in pairs]
    summary = evaluate(records, samples[0].instances.names, threshold=0.5, count_threshold=0.5).summary
    return summary["pa"], summary["miou"], compute_boundary_iou(pairs) or 0


def compare_masks(data_directory: Path, split: str, mask_functions: MaskFunctions) -> dict[str, float]:
    """Print the scores of each of `mask_functions`, without and with refinement, and return each mIoU by name."""
    samples = lv.read_dataset(data_directory / "horses").get_samples(split)
    scores = {}
    for name, predict_masks in mask_functions.items():
        masks_by_sample = [predict_masks(sample.path) for sample in show_progress(samples, name)]
        refined_masks_by_sample = []
        for sample, masks in zip(show_progress(samples, "Refining"), masks_by_sample, strict=True):
            image = sample.read_image()
            refined_masks_by_sample.append([refine_mask(image, mask) for mask in masks])
        scores[name] = evaluate_masks(samples, masks_by_sample)
        scores[f"{name}, refined"] = evaluate_masks(samples, refined_masks_by_sample)

    rows = [[name, *(100 * score for score in model_scores)] for name, model_scores in scores.items()]
    print_table([f"Masks, {split}", "PA", "mIoU", "Boundary IoU"], rows)
    return {name: miou for name, (_, miou, _) in scores.items()}


def evaluate_pretrained_outlines(data_directory: Path, split: str) -> Metrics:
    def predict_masks(path: Path) -> list[Mask]:
        mask = predict_cached_mask(path, "horse")
        return [mask] if mask else []

    return {"sam_miou": compare_masks(data_directory, split, {"DETR and SAM 2.1": predict_masks})["DETR and SAM 2.1"]}


def train_segmentation_model(data_directory: Path) -> Path:
    run_directory = CACHE_DIRECTORY / "swin-horses"
    if not (run_directory / BEST_CHECKPOINT).exists():
        data_options = {"root": data_directory / "horses", "image_size": 384}
        lv.fit("horse.yaml", out=run_directory, overwrite=True, data=data_options, trainer={"max_epochs": 16})
    return run_directory


def evaluate_swin_outlines(data_directory: Path, split: str, checkpoint_path: Path | None) -> Metrics:
    checkpoint_path = checkpoint_path or train_segmentation_model(data_directory)
    predictor = lv.load(checkpoint_path)
    coarse_predictor: Any = lv.load(checkpoint_path)
    # The upsampler returns the logits at every resolution. Keep only its 28x28 input.
    mask_upsampler = coarse_predictor.backend.network.mask_upsampler
    mask_upsampler.register_forward_hook(lambda _module, _inputs, logits_by_size: logits_by_size[:1])
    mask_functions: MaskFunctions = {
        "Swin Mask R-CNN": lambda path: predictor(path).masks,
        "Swin, 28x28 masks": lambda path: coarse_predictor(path).masks,
    }
    mious = compare_masks(data_directory, split, mask_functions)
    return {"miou": mious["Swin Mask R-CNN"], "coarse_miou": mious["Swin, 28x28 masks"]}
