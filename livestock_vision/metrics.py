"""The evaluator as a torchmetrics `Metric`."""

import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from livestock_vision.datasets.dataset import Sample
from livestock_vision.evaluation.evaluator import Evaluation, evaluate
from livestock_vision.evaluation.matching import MatchRecord, match_instances, match_sample
from livestock_vision.evaluation.scores import Scores
from livestock_vision.structures.instances import Instances


class ImageResult(NamedTuple):
    """The predictions for one image, and their matches with its ground truth."""

    sample_index: int | None
    record: MatchRecord
    predictions: Instances


class InstanceMetrics(Metric):
    """Box and mask AP and AR, precision, recall, mIoU, mPA, PA and count errors, pooled over all images.

    `compute` returns the overall metrics as tensors, and each class's as `per_class/<name>/<metric>`.
    An undefined metric is NaN.

    Args:
        threshold: The score threshold for precision, recall and the pixel metrics. By default the one that maximizes
            F1 on these images, which is appropriate only for validation data.
        count_threshold: The score threshold for counts. By default the one that minimizes the count error.

    Attributes:
        threshold_selector: If both thresholds are None, a function that replaces their default selection.
        excluded_indices: The sample indices that `compute` leaves out, unless no image would remain.
        image_results: After `compute`, the scored results of all processes, ordered by sample index.
        excluded_results: After `compute`, the other results.
        evaluation: After `compute`, the complete result of `evaluate`.
    """

    is_differentiable = False
    full_state_update = False
    serialized_results: list[Tensor]

    def __init__(self, threshold: float | None = None, count_threshold: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.threshold = threshold
        self.count_threshold = count_threshold
        self.threshold_selector: Callable[[Scores], tuple[float, float]] | None = None
        self.excluded_indices: set[int] = set()
        self.image_results: list[ImageResult] = []
        self.excluded_results: list[ImageResult] = []
        self.evaluation: Evaluation | None = None
        # Match records are ragged, and only tensors can be gathered across processes.
        self.add_state("serialized_results", default=[], dist_reduce_fx="cat")

    def update(
        self,
        found: Sequence[Instances],
        truth: Sequence[Instances | Sample],
        sample_indices: Sequence[int] | None = None,
    ) -> None:
        """Add a batch.

        Args:
            found: The predictions for each image.
            truth: The ground truth of each image. A dataset's `Sample` also provides its crowd regions.
            sample_indices: Each image's index in its dataset. An index counts once, which undoes DDP's padding.
        """
        indices = [None] * len(found) if sample_indices is None else sample_indices
        results = []
        for predictions, targets, sample_index in zip(found, truth, indices, strict=True):
            if isinstance(targets, Sample):
                record = match_sample(predictions, targets)
            else:
                record = match_instances(predictions, targets)
            results.append(ImageResult(sample_index, record, predictions))
        serialized = torch.frombuffer(bytearray(pickle.dumps(results)), dtype=torch.uint8)
        self.serialized_results.append(serialized.to(self.device))

    def compute(self) -> dict[str, Tensor]:
        results = self._deserialize_results()
        self.image_results = [result for result in results if result.sample_index not in self.excluded_indices]
        self.excluded_results = [result for result in results if result.sample_index in self.excluded_indices]
        if not self.image_results:
            self.image_results, self.excluded_results = results, []
        records = [result.record for result in self.image_results]
        class_names = self.image_results[0].predictions.names
        thresholds = (self.threshold, self.count_threshold)
        if self.threshold_selector and thresholds == (None, None):
            thresholds = self.threshold_selector(Scores(records, class_names))
        self.evaluation = evaluate(records, class_names, *thresholds)

        values = dict(self.evaluation.summary)
        for class_name, class_values in values.pop("per_class").items():
            values |= {f"per_class/{class_name}/{key}": value for key, value in class_values.items()}
        return {
            key: torch.tensor(torch.nan if value is None else value, dtype=torch.float64)
            for key, value in values.items()
        }

    def reset(self) -> None:
        super().reset()
        self.excluded_indices = set()
        self.image_results = []
        self.excluded_results = []
        self.evaluation = None

    def _deserialize_results(self) -> list[ImageResult]:
        serialized = dim_zero_cat(self.serialized_results).cpu().numpy().tobytes()
        stream = io.BytesIO(serialized)
        results: list[ImageResult] = []
        while stream.tell() < len(serialized):
            results += pickle.load(stream)
        results_by_index = {result.sample_index: result for result in results if result.sample_index is not None}
        unindexed_results = [result for result in results if result.sample_index is None]
        return [results_by_index[index] for index in sorted(results_by_index)] + unindexed_results
