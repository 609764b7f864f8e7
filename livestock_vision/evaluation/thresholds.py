"""Selection of the score thresholds, with shrinkage toward those of the model that was fine-tuned.

A threshold that is selected on n images has a variance of about v / n. The source model's threshold, selected on m
images, estimates the same optimum with a variance of v / m + d, where d is due to the change of weights and scenes. The
estimate of minimum variance is their mean with the weights n and 1 / (1 / m + d / v).
"""

from collections.abc import Collection

from livestock_vision.checkpoints.metadata import CheckpointMetadata, ThresholdPrior
from livestock_vision.evaluation.scores import Scores

# v / d, the upper bound of the source's weight. In a simulation of score drift and scene changes, 20 was the lowest
# value at which up to 20 validation images gave a count error within 1% of that at the source's threshold, or lower.
MAX_PRIOR_IMAGE_COUNT = 20


def create_threshold_prior(source: CheckpointMetadata, class_names: Collection[str]) -> ThresholdPrior | None:
    """Return the prior for fine-tuning `source` on `class_names`. None if it was never validated or shares no class."""
    shared_class_count = sum(name in source.classes for name in class_names)
    if source.validation_ap is None or not shared_class_count:
        return None
    # A checkpoint of an earlier release has only its split, and one that was trained on plain DataLoaders has neither.
    recorded_count = sum(entry[0] == "val" for entry in source.split.values())
    source_count = source.threshold_image_count or recorded_count or MAX_PRIOR_IMAGE_COUNT
    image_count = shared_class_count / len(class_names) / (1 / source_count + 1 / MAX_PRIOR_IMAGE_COUNT)
    return ThresholdPrior(threshold=source.threshold, count_threshold=source.count_threshold, image_count=image_count)


def select_thresholds(scores: Scores, prior: ThresholdPrior | None = None) -> tuple[float, float]:
    """Return `threshold` and `count_threshold`: the optima on `scores`, each shrunk toward that of `prior`."""
    threshold = scores.select_threshold()
    count_threshold = scores.select_count_threshold()
    if prior is None:
        return threshold, count_threshold
    prior_weight = prior.image_count / (prior.image_count + len(scores.records))
    return (
        round(threshold + prior_weight * (prior.threshold - threshold), 2),
        round(count_threshold + prior_weight * (prior.count_threshold - count_threshold), 2),
    )
