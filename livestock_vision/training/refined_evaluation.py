"""Evaluation after the horse paper's mask refinement, for `test --refine`."""

from livestock_vision.evaluation.evaluator import DatasetEvaluation, evaluate_samples
from livestock_vision.structures.instances import Instances
from livestock_vision.utils.progress import show_progress

_UNREFINED_METRICS = ("pa", "miou", "boundary_iou", "mask_ap")


def evaluate_refined_masks(unrefined: DatasetEvaluation) -> DatasetEvaluation:
    """Refine the predicted masks and evaluate again. The summary keeps the earlier scores in `without_refinement`.

    Only the masks at or above the score threshold are refined, because each refinement trains a network.
    """
    from livestock_vision.measurement.refinement import refine_mask

    unrefined_summary = unrefined.summary | {"boundary_iou": unrefined.compute_boundary_iou()}
    threshold: float = unrefined.summary["threshold"]
    refined_predictions = {}
    predictions = dict(zip(unrefined.samples, unrefined.predictions, strict=True)) | unrefined.excluded_predictions
    for sample, instances in show_progress(list(predictions.items()), "Refining"):
        assert instances.scores is not None
        image = sample.read_image()
        is_kept = instances.scores >= threshold
        masks = [
            refine_mask(image, mask) if keep else mask for mask, keep in zip(instances.masks, is_kept, strict=True)
        ]
        refined_predictions[sample] = Instances(
            instances.size, masks, instances.classes, instances.names, instances.boxes, instances.scores
        )

    scored_predictions = [refined_predictions.pop(sample) for sample in unrefined.samples]
    refined = evaluate_samples(unrefined.samples, scored_predictions, threshold, unrefined_summary["count_threshold"])
    refined.excluded_predictions = refined_predictions
    refined.summary = unrefined_summary | refined.summary
    refined.summary["without_refinement"] = {name: unrefined_summary[name] for name in _UNREFINED_METRICS}
    return refined
