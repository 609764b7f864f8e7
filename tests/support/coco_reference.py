"""Reference metrics from pycocotools, read from its precision array so that `maxDets` can exceed 100."""

import json

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def compute_coco_metrics(ground_truth_path, predictions_path):
    """Return AP and AR under the keys of `metrics.json`, and a list of each category's mask AP."""
    annotations = json.loads(predictions_path.read_text())["annotations"]
    metrics = {}
    for prefix, geometry_key, iou_type in (("box", "bbox", "bbox"), ("mask", "segmentation", "segm")):
        ground_truth = COCO(str(ground_truth_path))
        result_keys = ("image_id", "category_id", "score", geometry_key)
        results = [{key: annotation[key] for key in result_keys} for annotation in annotations]
        evaluator = COCOeval(ground_truth, ground_truth.loadRes(results), iou_type)
        evaluator.params.maxDets = [10_000]
        evaluator.evaluate()
        evaluator.accumulate()
        precision = evaluator.eval["precision"][..., 0]  # (IoU threshold, recall threshold, category, area range)
        metrics[f"{prefix}_ap"] = _compute_defined_mean(precision[..., 0])
        metrics[f"{prefix}_ap50"] = _compute_defined_mean(precision[0, ..., 0])
        metrics[f"{prefix}_ap75"] = _compute_defined_mean(precision[5, ..., 0])
        metrics[f"{prefix}_ar"] = _compute_defined_mean(evaluator.eval["recall"][:, :, 0])
        for area_index, area_name in enumerate(("small", "medium", "large"), 1):
            metrics[f"{prefix}_ap_{area_name}"] = _compute_defined_mean(precision[..., area_index])
    mask_ap_by_category = [_compute_defined_mean(precision[:, :, index, 0]) for index in range(precision.shape[2])]
    return metrics, mask_ap_by_category


def _compute_defined_mean(values):
    """Average the values other than -1, which pycocotools uses for undefined."""
    defined_values = values[values > -1]
    return float(defined_values.mean()) if len(defined_values) else None
