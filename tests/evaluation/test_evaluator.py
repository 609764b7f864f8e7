import numpy as np
import pytest

from livestock_vision.datasets.formats.coco import open_coco_writer
from livestock_vision.evaluation.evaluator import evaluate
from livestock_vision.evaluation.matching import match_instances
from livestock_vision.evaluation.scores import compute_pixel_confusion
from tests.support.coco_reference import compute_coco_metrics
from tests.support.evaluation import SCENE_CLASSES, SCENE_SIZE, make_random_scene
from tests.support.shapes import make_ellipse_mask, make_instances


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_ap_matches_pycocotools_with_empty_images_dense_images_and_crowd_regions(seed, tmp_path):
    rng = np.random.default_rng(seed)
    scenes = [make_random_scene(rng, target_count) for target_count in (0, 3, 250, 0, 12, 7, 20)]
    predictions, targets = scenes[1]
    scenes[1] = predictions[:0], targets
    category_ids = {"head": 2, "leg": 7, "absent": 9}
    records = []
    with (
        open_coco_writer(tmp_path / "ground_truth.json", category_ids) as target_writer,
        open_coco_writer(tmp_path / "predictions.json", category_ids) as prediction_writer,
    ):
        for predictions, annotations in scenes:
            crowd_count = 2 if len(annotations) > 10 else 0
            crowds, targets = annotations[:crowd_count], annotations[crowd_count:]
            target_writer.add_image("", SCENE_SIZE)
            target_writer.add_instances(targets)
            target_writer.add_instances(crowds, is_crowd=True)
            prediction_writer.add_image("", SCENE_SIZE)
            prediction_writer.add_instances(predictions, include_scores=True)
            records.append(match_instances(predictions, targets, crowds))

    summary = evaluate(records, SCENE_CLASSES).summary
    expected, expected_class_aps = compute_coco_metrics(tmp_path / "ground_truth.json", tmp_path / "predictions.json")
    assert 0.05 < expected["mask_ap"] < 0.9
    assert {key: summary[key] for key in expected} == pytest.approx(expected, abs=1e-9)
    assert [summary["per_class"][name]["mask_ap"] for name in SCENE_CLASSES] == pytest.approx(expected_class_aps)


def test_evaluate_does_not_limit_detections_to_100():
    masks = [make_ellipse_mask(SCENE_SIZE, 8 + 16 * (i % 15), 8 + 16 * (i // 15), 12, 9) for i in range(150)]
    pigs = make_instances(masks, SCENE_SIZE)
    summary = evaluate([match_instances(pigs, pigs)], pigs.names).summary
    assert [summary[key] for key in ("mask_ap", "box_ap", "mask_ar", "miou", "count_mae")] == [1, 1, 1, 1, 0]


def test_ap_is_zero_without_predictions():
    pig = make_instances([make_ellipse_mask(SCENE_SIZE, 50, 50, 30, 30)], SCENE_SIZE)
    assert evaluate([match_instances(pig[:0], pig)], pig.names).summary["mask_ap"] == 0


def test_ap_is_undefined_without_targets():
    pig = make_instances([make_ellipse_mask(SCENE_SIZE, 50, 50, 30, 30)], SCENE_SIZE)
    summary = evaluate([match_instances(pig, pig[:0])], pig.names, 0.5, 0.5).summary
    assert summary["mask_ap"] is None
    assert summary["count_bias"] == 1


def rasterize_class_map(instances):
    """Return the class of each pixel, with smaller masks on top."""
    class_map = np.full(SCENE_SIZE, len(SCENE_CLASSES))
    instances = instances[np.argsort(-instances.scores, kind="stable")]
    for index in np.argsort(instances.areas, kind="stable")[::-1]:
        class_map[instances.masks[index].dense()] = instances.classes[index]
    return class_map


def test_pixel_metrics_match_dense_rasterization():
    rng = np.random.default_rng(5)
    scenes = [make_random_scene(rng, target_count) for target_count in (0, 4, 15)]
    records = [match_instances(predictions, targets) for predictions, targets in scenes]
    for threshold in (0, 0.4, 0.8):
        confusion = np.zeros((4, 4), int)
        for predictions, targets in scenes:
            predicted_map = rasterize_class_map(predictions[predictions.scores >= threshold])
            np.add.at(confusion, (rasterize_class_map(targets), predicted_map), 1)
        assert np.array_equal(compute_pixel_confusion(records, threshold), confusion)

    summary = evaluate(records, SCENE_CLASSES, 0.8, 0.8).summary
    correct_pixels = confusion.diagonal()
    union = confusion.sum(0) + confusion.sum(1) - correct_pixels
    class_accuracies = [correct_pixels[index] / confusion[index].sum() for index in (0, 1, 3)]
    assert summary["pa"] == pytest.approx(correct_pixels.sum() / confusion.sum())
    assert summary["mpa"] == pytest.approx(np.mean(class_accuracies))
    assert summary["miou"] == pytest.approx((correct_pixels[union > 0] / union[union > 0]).mean())


def test_evaluate_selects_thresholds_and_computes_count_metrics():
    masks = [make_ellipse_mask(SCENE_SIZE, 30 + 45 * index, 50, 30, 30) for index in range(5)]
    targets = make_instances(masks[:3], SCENE_SIZE)
    # Two true positives, then two false positives: two detections maximize F1, and three give the correct count.
    predictions = make_instances([*masks[:2], *masks[3:]], SCENE_SIZE, scores=[0.9, 0.8, 0.4, 0.2])
    records = [match_instances(predictions, targets), match_instances(predictions[:0], targets[:0])]

    summary = evaluate(records, targets.names).summary
    assert (summary["threshold"], summary["count_threshold"]) == (0.61, 0.31)
    assert (summary["precision"], summary["recall"], summary["count_mae"]) == (1, pytest.approx(2 / 3), 0)

    summary = evaluate(records, targets.names, 0.85, 0.85).summary
    assert [summary[f"count_{key}"] for key in ("mae", "rmse", "bias", "exact")] == pytest.approx([1, 2**0.5, -1, 0.5])
