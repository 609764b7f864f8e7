"""How a model is validated, tested and used for prediction."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from livestock_vision.datamodules.batches import EvalTargets
from livestock_vision.datasets.dataset import Sample
from livestock_vision.datasets.signatures import find_training_duplicates
from livestock_vision.errors import InputError
from livestock_vision.evaluation.evaluator import DatasetEvaluation
from livestock_vision.inference.backends.base import InferenceBackend
from livestock_vision.inference.backends.pytorch import TorchBackend, parse_trainer_precision
from livestock_vision.inference.postprocessing import MIN_SCORE
from livestock_vision.inference.predictor import Predictor
from livestock_vision.inference.tiling import AUTO, TileOption, apply_tiling
from livestock_vision.media.resize import ResizedImage
from livestock_vision.metrics import InstanceMetrics
from livestock_vision.models.buildable import BuildableModule
from livestock_vision.models.conversions import (
    Images,
    convert_target_to_instances,
    to_image_array,
    unbind_targets,
)
from livestock_vision.structures.instances import Instances


class EvaluableModule(BuildableModule):
    """A LightningModule that runs its validation, test and prediction steps through a `Predictor`.

    Args:
        kwargs: The arguments of `BuildableModule`.

    Attributes:
        evaluation: The result of the latest validation or test.
        backend_override: An export to evaluate in place of `network`.
        tile: The `tile` option of validation, testing and prediction, as in `lv.load`.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.metrics = InstanceMetrics()
        self.evaluation: DatasetEvaluation | None = None
        self.backend_override: InferenceBackend | None = None
        self.tile: TileOption = AUTO
        self._predictor: Predictor | None = None
        self._eval_targets: EvalTargets | None = None
        self._is_training_duplicate: dict[Sample, bool] = {}  # reused by the validations of one fit

    @property
    def predictor(self) -> Predictor | None:
        """The predictor of the running validation, test or prediction, which has its own copy of the weights."""
        return self._predictor

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._update_metrics(batch, dataloader_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._update_metrics(batch, dataloader_idx)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> list[Instances]:
        """Return the `Instances` of each image. `batch` is `images`, `(images,)` or `(images, targets)`."""
        assert self._predictor is not None
        is_images_only = isinstance(batch[0], Tensor) and batch[0].ndim == 3
        images = batch if is_images_only else batch[0]
        targets = None if is_images_only else batch[-1]
        return _predict_instances(self._predictor, images, targets, self.metadata.threshold)

    def setup(self, stage: str) -> None:
        self._is_training_duplicate.clear()

    def on_train_start(self) -> None:
        self._is_training_duplicate.clear()  # the sanity check precedes the recording of the training images

    def on_validation_start(self) -> None:
        self._reset_metrics()

    def on_validation_epoch_start(self) -> None:
        self._create_predictor()  # after PowerEMA has swapped in the averaged weights

    def on_validation_epoch_end(self) -> None:
        self._log_metrics("val")

    def on_test_start(self) -> None:
        self._reset_metrics()
        self._create_predictor()

    def on_test_epoch_end(self) -> None:
        self._log_metrics("test")

    def on_predict_start(self) -> None:
        self._create_predictor()

    def on_predict_end(self) -> None:
        self._predictor = None

    def _predict_live(self, images: Images) -> list[Instances]:
        """Predict with the network's current weights, without copying them or changing its training mode."""
        training_modes = {module: module.training for module in self.network.modules()}
        self.network.eval()
        try:
            predictor = Predictor(TorchBackend.from_live_network(self.network, "fp32"), self.metadata, self.tile)
            return _predict_instances(predictor, images, None, self.metadata.threshold)
        finally:
            for module, is_training in training_modes.items():
                module.training = is_training

    def _create_predictor(self) -> None:
        if not self.metadata.trained_steps and not self._is_fitting():
            warnings.warn("The model is untrained. Fit it, or pass ckpt_path.", stacklevel=1)
        if self.trainer.world_size > 1:
            # Each rank has its own batch norm statistics.
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, 0)
        backend = self.backend_override or TorchBackend(self.network, parse_trainer_precision(self.trainer.precision))
        self._predictor = Predictor(backend, self.metadata, self.tile)

    def _reset_metrics(self) -> None:
        self.metrics.reset()
        self.metrics.threshold = self.metadata.threshold
        self.metrics.count_threshold = self.metadata.count_threshold
        self._eval_targets = None

    def _update_metrics(self, batch: Any, dataloader_idx: int) -> None:
        if dataloader_idx:
            raise InputError("Only one evaluation DataLoader is supported. Call validate or test once for each.")
        images, targets = batch
        assert self._predictor is not None
        predictions = _predict_instances(self._predictor, images, targets, MIN_SCORE)
        if isinstance(targets, EvalTargets):
            self._eval_targets = targets
            self.metrics.update(predictions, targets.batch_samples, targets.sample_indices)
            return
        ground_truth = [
            convert_target_to_instances(target, instances.size, instances.names)
            for target, instances in zip(unbind_targets(targets, self.num_classes), predictions, strict=True)
        ]
        self.metrics.update(predictions, ground_truth)

    def _log_metrics(self, prefix: str) -> None:
        duplicate_indices = self._exclude_training_duplicates()
        values: Mapping[str, Tensor] = self.metrics.compute()
        defined_values = {f"{prefix}/{key}": value.item() for key, value in values.items() if not value.isnan()}
        self.log_dict(defined_values, sync_dist=True)
        self.evaluation = self._collect_evaluation(duplicate_indices)
        self.metrics.reset()
        self._predictor = None

    def _exclude_training_duplicates(self) -> set[int]:
        """Return the indices of the near-duplicates of training images, and exclude them if any instance remains."""
        samples = self._eval_targets.samples if self._eval_targets is not None else []
        is_duplicate, metadata = self._is_training_duplicate, self.metadata
        if new_samples := [sample for sample in samples if sample not in is_duplicate]:
            duplicates = set(find_training_duplicates(new_samples, metadata.trained_on, metadata.training_signatures))
            is_duplicate.update((sample, sample in duplicates) for sample in new_samples)
        duplicate_indices = {index for index, sample in enumerate(samples) if is_duplicate[sample]}
        if any(len(sample.instances) for sample in samples if not is_duplicate[sample]):
            self.metrics.excluded_indices = duplicate_indices
        return duplicate_indices

    def _collect_evaluation(self, duplicate_indices: set[int]) -> DatasetEvaluation:
        evaluation = self.metrics.evaluation
        assert evaluation is not None and self._predictor is not None
        results = self.metrics.image_results
        summary = dict(evaluation.summary)
        samples = []
        excluded_predictions = {}
        image_size = self.metadata.image_size
        if self._eval_targets is not None:
            samples = [self._eval_targets.samples[result.sample_index or 0] for result in results]
            excluded_results = self.metrics.excluded_results
            for result in excluded_results:
                excluded_predictions[self._eval_targets.samples[result.sample_index or 0]] = result.predictions
            evaluated_indices = {result.sample_index for result in results + excluded_results}
            summary["training_duplicates"] = len(duplicate_indices & evaluated_indices)
            summary["split"] = self._eval_targets.split
            image_size = max(self._eval_targets.image_sizes[0])
        summary |= {"number_format": self._predictor.backend.precision, "image_size": image_size}
        predictions = [result.predictions for result in results]
        return DatasetEvaluation(samples, predictions, evaluation.scores, summary, excluded_predictions)


def _predict_instances(predictor: Predictor, images: Images, targets: Any, threshold: float) -> list[Instances]:
    """Predict in the pixels of `images` or, if a built-in DataLoader has resized them, of the original files."""
    arrays = [to_image_array(image) for image in images]
    if isinstance(targets, EvalTargets):
        original_sizes = [sample.instances.size for sample in targets.batch_samples]
        resized_images = [ResizedImage(array, size) for array, size in zip(arrays, original_sizes, strict=True)]
        readers = [sample.read_image for sample in targets.batch_samples]
    else:
        resized_images = [predictor.preprocess_image(array) for array in arrays]
        readers = [partial(to_image_array, image) for image in images]
    return [
        apply_tiling(predictor, predictions, read_original, threshold)
        for predictions, read_original in zip(predictor.predict_batch(resized_images, threshold), readers, strict=True)
    ]
