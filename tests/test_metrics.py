import numpy as np

from livestock_vision import InstanceMetrics
from livestock_vision.evaluation.evaluator import evaluate
from livestock_vision.evaluation.matching import match_instances
from tests.support.evaluation import SCENE_CLASSES, make_random_scene


def test_instance_metrics_pools_batches_and_deduplicates_samples():
    rng = np.random.default_rng(2)
    scenes = [make_random_scene(rng, 5) for _ in range(3)]
    metric = InstanceMetrics()
    for sample_indices in ([2, 0], [1, 0]):
        predictions, targets = zip(*(scenes[index] for index in sample_indices), strict=True)
        metric.update(predictions, targets, sample_indices=sample_indices)

    actual = metric.compute()
    expected = evaluate([match_instances(*scene) for scene in scenes], SCENE_CLASSES).summary
    assert actual["images"] == 3
    assert actual["mask_ap"] == expected["mask_ap"]
    assert actual["per_class/leg/box_ap"] == expected["per_class"]["leg"]["box_ap"]
