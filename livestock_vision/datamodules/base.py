"""The LightningDataModule for annotated images in any supported format."""

import logging
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.checkpoints.training_scale import TrainingScale
from livestock_vision.datamodules.batches import EvalTargets
from livestock_vision.datamodules.cached_views import (
    MIN_VIEWS_PER_IMAGE,
    CachedViewDataset,
    TokenExtractor,
    count_views_per_image,
)
from livestock_vision.datamodules.crops import compute_training_scale, create_crop_samples, select_crop_size
from livestock_vision.datamodules.eval_dataset import EvalDataset
from livestock_vision.datamodules.image_cache import ImageCache
from livestock_vision.datamodules.sampler import EpochSampler
from livestock_vision.datamodules.split_resolver import SplitResolver, validate_fold_options
from livestock_vision.datamodules.teacher_cache import TeacherFeatureCache, find_unlabeled_samples
from livestock_vision.datamodules.train_dataset import TrainDataset
from livestock_vision.datamodules.transforms import Augmentation
from livestock_vision.datasets.builder import assign_unique_ids
from livestock_vision.datasets.dataset import AnnotatedDataset, Fold, Sample, remap_sample_classes
from livestock_vision.datasets.pseudo_labels import PseudoLabels, read_pseudo_labels
from livestock_vision.datasets.readers import resolve_dataset_root
from livestock_vision.datasets.signatures import compute_signature
from livestock_vision.datasets.validation import log_issues, read_dataset, require_usable_dataset
from livestock_vision.errors import InputError
from livestock_vision.media.resize import MIN_IMAGE_SIZE, validate_image_size
from livestock_vision.utils.progress import count_usable_cores

logger = logging.getLogger(__name__)

DEFAULT_MASK_TARGET_SIZE = 112
MAX_EVAL_BATCH_SIZE = 16
MAX_DEFAULT_WORKERS = 12


@dataclass(frozen=True)
class DatasetSummary:
    """What a model needs to know about its training data in order to be built."""

    classes: dict[str, int]  # class name to category id, in label order
    image_size: int
    instance_counts: Sequence[int]  # per training image


class LivestockDataModule(LightningDataModule):
    """Annotated images in any supported format. Its DataLoaders yield `(images, targets)`.

    Args:
        root: The dataset directory.
        image_size: The size that the longest side of each image is resized to, a multiple of 32.
        batch_size: The number of images per step on each device.
        augmentation: The built-in augmentations.
        split: The relative sizes of the train, validation and optional test splits, for a dataset that has no splits.
        split_seed: The seed of that split. It is separate from the training seed, so that runs share their test split.
        group_by: An additional key that keeps images in one split: `folder`, a field of the COCO images, or a regular
            expression whose match in an image's path identifies its animal, pen or farm.
        skip_unusable: Skip images that are missing, corrupt or inconsistent with their annotations.
        workers: The number of DataLoader workers. By default 0 when training on a CPU, and up to 12 on a GPU.
        transforms: An Albumentations pipeline, applied to training images after `augmentation`. Python only.
        num_folds: The number of folds of a grouped cross-validation. Any predefined splits are pooled.
        fold: The index of the fold that is the test split, from 0. The other folds are divided into train and
            validation by the first two values of `split`.
        pseudo_labels: A second dataset directory, whose images only extend the train split. `distill` sets it.
        epochs_per_view: With a frozen ViT on a CPU, the interval at which each image is augmented again. In between,
            mosaics are composed from cached tokens. 1 disables the cache.
        crop_size: The side of the crops to train on, in the pixels of the image files. 0 trains on entire images. By
            default, crops are taken if the animals would be below 16 pixels and 4% of `image_size`.

    Attributes:
        mask_target_size: The side length of the mask targets of training batches.
        teacher: If set, training batches include the features of this DINOv2 model.
        token_extractor: The frozen ViT whose tokens may be cached.
        use_mosaic: Whether the mosaic augmentation is currently enabled.
    """

    def __init__(
        self,
        root: str | Path | None = None,
        image_size: int = 640,
        batch_size: int = 8,
        augmentation: Augmentation = Augmentation(),  # noqa: B008  (never mutated; shows its defaults in --help)
        split: Sequence[float] = (7, 1, 2),
        split_seed: int = 0,
        group_by: str | None = None,
        skip_unusable: bool = False,
        workers: int | None = None,
        transforms: Any = None,
        num_folds: int | None = None,
        fold: int | None = None,
        pseudo_labels: str | Path | None = None,
        epochs_per_view: int = 1,
        crop_size: int | None = None,
    ) -> None:
        super().__init__()
        if not root:
            raise InputError("--data.root is required: the directory of the images and their annotations.")
        validate_image_size(image_size, "--data.image_size")
        if batch_size < 1:
            raise InputError(f"--data.batch_size must be at least 1; got {batch_size}.")
        if len(split) not in (2, 3) or min(split) <= 0:
            raise InputError(f"--data.split must be 2 or 3 positive numbers, such as [7, 1, 2]; got {list(split)}.")
        if epochs_per_view < 1:
            raise InputError(f"--data.epochs_per_view must be at least 1; got {epochs_per_view}.")
        if crop_size and crop_size < MIN_IMAGE_SIZE:
            raise InputError(f"--data.crop_size must be 0 or at least {MIN_IMAGE_SIZE}; got {crop_size}.")
        if split_seed < 0:
            raise InputError(f"--data.split_seed must not be negative; got {split_seed}.")
        if workers is not None and workers < 0:
            raise InputError(f"--data.workers must not be negative; got {workers}.")
        validate_fold_options(num_folds, fold)
        self.root = root
        self.image_size = image_size
        self.batch_size = batch_size
        self.augmentation = augmentation
        self.split = split
        self.split_seed = split_seed
        self.group_by = group_by
        self.skip_unusable = skip_unusable
        self.workers = workers
        self.transforms = transforms
        self.pseudo_labels = pseudo_labels
        self.epochs_per_view = epochs_per_view
        # A NumPy integer could not be stored in a checkpoint.
        self.crop_size = None if crop_size is None else int(crop_size)
        self.num_folds = None if num_folds is None else int(num_folds)
        self.fold = None if fold is None else int(fold)

        self.mask_target_size = DEFAULT_MASK_TARGET_SIZE
        self.teacher: str | None = None
        self.token_extractor: TokenExtractor | None = None
        self.use_mosaic = True
        self._dataset: AnnotatedDataset | None = None
        self._loaded_pseudo_labels = PseudoLabels()
        self._pseudo_label_cache_key: object = None
        self._stage: str | None = None

    @property
    def dataset(self) -> AnnotatedDataset:
        """The dataset, which is read and validated on first access."""
        if self._dataset is None:
            dataset = read_dataset(resolve_dataset_root(self.root, "--data.root"))
            require_usable_dataset(dataset, self.skip_unusable)
            log_issues(dataset.problems)
            self._dataset = dataset
        return self._dataset

    @cached_property
    def splits(self) -> SplitResolver:
        """The state of the dataset's splits."""
        requested_fold = Fold.from_options({"fold": self.fold, "num_folds": self.num_folds})
        return SplitResolver(self.dataset, self.split, self.split_seed, self.group_by, requested_fold)

    @property
    def active_fold(self) -> Fold | None:
        """The fold that the splits represent, once they are resolved or restored from a checkpoint."""
        return self.splits.active_fold

    def setup(self, stage: str | None = None) -> None:
        self._stage = stage or "fit"
        if self._stage == "fit":
            self.resolve_splits()

    def resolve_splits(self, previous: CheckpointMetadata | None = None) -> None:
        """Assign images to splits, unless that is done, and check that the train and val splits have instances.

        Args:
            previous: The model that is being fine-tuned. In a generated split, its images and their relatives keep
                their splits. A fold does not depend on it.
        """
        self.splits.resolve(previous)

    def get_training_samples(self) -> list[Sample]:
        """Return the train split, followed by the samples of `pseudo_labels`, which are not part of `dataset`."""
        return self.dataset.get_samples("train") + self._load_pseudo_labels().samples

    def get_training_crops(self) -> list[Sample]:
        """Return the images that the network is trained on: `get_training_samples()`, or crops of them."""
        samples, crop_size = self.get_training_samples(), self._resolve_crop_size()
        return create_crop_samples(samples, crop_size) if crop_size else samples

    def compute_training_scale(self) -> TrainingScale | None:
        return compute_training_scale(self.get_training_samples(), self._resolve_crop_size())

    def _resolve_crop_size(self) -> int | None:
        if self.crop_size is None:
            return select_crop_size(self.get_training_samples(), self.image_size)
        return self.crop_size or None

    def get_training_digests(self) -> set[str]:
        """Return the digests of the training images, including those of the model that wrote `pseudo_labels`."""
        teacher_digests = self._load_pseudo_labels().teacher_digests
        return {sample.digest for sample in self.get_training_samples()}.union(teacher_digests)

    def compute_training_signatures(self) -> dict[str, str]:
        """Return the signatures of the images of `get_training_digests`, by digest."""
        signatures = {sample.digest: compute_signature(sample) for sample in self.get_training_samples()}
        return self._load_pseudo_labels().teacher_signatures | signatures

    def _load_pseudo_labels(self) -> PseudoLabels:
        if not self.pseudo_labels:
            return PseudoLabels()
        self.resolve_splits()
        # `apply_metadata` can change the classes and the splits.
        cache_key = self.pseudo_labels, list(self.dataset.classes), [sample.split for sample in self.dataset.samples]
        if cache_key != self._pseudo_label_cache_key:
            self._loaded_pseudo_labels = read_pseudo_labels(
                self.pseudo_labels, self.dataset, self.group_by, self.skip_unusable
            )
            self._pseudo_label_cache_key = cache_key
        return self._loaded_pseudo_labels

    def describe_dataset(self) -> DatasetSummary:
        """Summarize the training data."""
        self.resolve_splits()
        instance_counts = [len(sample.instances) for sample in self.get_training_crops()]
        return DatasetSummary(self.dataset.classes, self.image_size, instance_counts)

    def apply_metadata(self, metadata: CheckpointMetadata, resume: bool = False) -> None:
        """Use a checkpoint's class order and, if this is the dataset that it was trained on, its split.

        Args:
            metadata: The checkpoint's metadata. Signatures that it lacks are added from the dataset.
            resume: Require that this is the dataset and the fold that the checkpoint was trained on.
        """
        self._remap_classes(tuple(metadata.classes))
        self.splits.restore(metadata, resume)

    def _remap_classes(self, class_names: tuple[str, ...]) -> None:
        dataset = self.dataset
        remap_sample_classes(dataset.samples, class_names, dataset.root)
        category_ids = assign_unique_ids({name: dataset.classes.get(name) for name in class_names})
        dataset.classes = {name: category_ids[name] for name in class_names}

    def get_evaluation_split(self, stage: str) -> str:
        """Return the split for stage `val` or `test`: `val` if there is no test split, `all` if there are no splits."""
        return self.splits.get_evaluation_split(stage)

    def get_evaluation_samples(self, stage: str) -> list[Sample]:
        """Return the samples of `get_evaluation_split(stage)`."""
        split = self.get_evaluation_split(stage)
        return self.dataset.samples if split == "all" else self.dataset.get_samples(split)

    def train_dataloader(self) -> DataLoader[Any]:
        self.resolve_splits()
        dataset = self._create_train_dataset()
        sampler = EpochSampler(dataset, dataset.seed, self._should_use_mosaic)
        if self.trainer is not None:
            # Workers prefetch before Lightning sets the epoch of a resumed run.
            epoch_progress: Any = self.trainer.fit_loop.epoch_progress.current
            sampler.set_epoch(epoch_progress.processed)
        is_on_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        worker_count = self.workers if self.workers is not None else self._get_default_worker_count(is_on_gpu)
        if isinstance(dataset, CachedViewDataset):
            worker_count = 0  # each worker would compute and store its own views
        # A last batch that is less than half full would disturb the batch norm statistics.
        drop_last = len(sampler) > self.batch_size and len(sampler) % self.batch_size < self.batch_size / 2
        return DataLoader(
            dataset,
            batch_size=self.batch_size,
            sampler=sampler,
            collate_fn=dataset.collate_batch,
            drop_last=drop_last,
            num_workers=worker_count,
            persistent_workers=worker_count > 0,
            multiprocessing_context="fork" if worker_count and sys.platform == "linux" else None,
            pin_memory=is_on_gpu,
            # Otherwise each iterator draws from the global generator, which a resumed run seeds at another point.
            generator=torch.Generator(),
        )

    def val_dataloader(self) -> DataLoader[Any]:
        dataset = self._create_eval_dataset("val")
        dataset.sort_by_shape()
        if self._stage == "fit":
            dataset.preload_images()
        return self._create_eval_dataloader(dataset)

    def test_dataloader(self) -> DataLoader[Any]:
        dataset = self._create_eval_dataset("test")
        dataset.sort_by_shape()
        return self._create_eval_dataloader(dataset)

    def predict_dataloader(self) -> DataLoader[Any]:
        """Return the test images, in the order of `get_evaluation_samples("test")`."""
        return self._create_eval_dataloader(self._create_eval_dataset("test"))

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        # The predictor pads evaluation images on the CPU, and then transfers them.
        if isinstance(batch[-1], EvalTargets):
            return batch
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def _create_train_dataset(self) -> TrainDataset:
        labeled_samples = self.get_training_crops()
        if crop_size := self._resolve_crop_size():
            logger.info("Training on %d crops of %d px. Validation tiles the images.", len(labeled_samples), crop_size)
        teacher_cache = self._create_teacher_cache(self.teacher, labeled_samples) if self.teacher else None
        samples = teacher_cache.samples if teacher_cache else labeled_samples
        is_overfitting = getattr(self.trainer, "overfit_batches", 0) > 0
        no_augmentation = Augmentation(**{field.name: 0 for field in fields(Augmentation)})
        images = ImageCache(samples, self.image_size)
        create_dataset: Callable[..., TrainDataset] = TrainDataset
        if self.token_extractor and self.epochs_per_view > 1 and not teacher_cache:
            view_count = count_views_per_image(images, self.token_extractor.channels, self.transforms is not None)
            if view_count >= MIN_VIEWS_PER_IMAGE:
                create_dataset = partial(CachedViewDataset, self.token_extractor, self.epochs_per_view)
            else:
                logger.info("The tokens of %d images exceed the cache limit, and are not cached.", len(images))
        return create_dataset(
            images,
            no_augmentation if is_overfitting else self.augmentation,
            self.mask_target_size,
            seed=int(os.environ.get("PL_GLOBAL_SEED", 0)),
            transforms=None if is_overfitting else self.transforms,
            teacher_cache=teacher_cache,
            unlabeled_count=len(samples) - len(labeled_samples),
        )

    def _create_teacher_cache(self, teacher: str, labeled_samples: list[Sample]) -> TeacherFeatureCache:
        unlabeled_samples = find_unlabeled_samples(self.dataset, self.group_by)
        logger.info("Teacher: %s, on the training images and %d unlabeled images", teacher, len(unlabeled_samples))
        device = self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
        return TeacherFeatureCache(teacher, labeled_samples + unlabeled_samples, self.image_size, device)

    def _should_use_mosaic(self) -> bool:
        return self.use_mosaic

    def _get_default_worker_count(self, is_on_gpu: bool) -> int:
        # On a CPU the network needs every core, and only forked workers share the image cache.
        if self.trainer is None or not is_on_gpu or sys.platform != "linux":
            return 0
        cores_per_device = count_usable_cores() // self.trainer.num_devices
        return max(min(cores_per_device - 1, MAX_DEFAULT_WORKERS), 0)

    def _create_eval_dataset(self, stage: str) -> EvalDataset:
        if self._stage is None:  # without `setup`, all DataLoaders must agree on one split
            self.resolve_splits()
        return EvalDataset(self.get_evaluation_samples(stage), self.get_evaluation_split(stage), self.image_size)

    def _create_eval_dataloader(self, dataset: EvalDataset) -> DataLoader[Any]:
        batch_size = min(self.batch_size, MAX_EVAL_BATCH_SIZE)
        return DataLoader(dataset, batch_size=batch_size, collate_fn=dataset.collate_batch)
