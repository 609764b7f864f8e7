"""How a model gets its network: from class names, a dataset or a checkpoint."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from lightning.pytorch import LightningModule, Trainer

from livestock_vision.callbacks.base import find_datamodule
from livestock_vision.checkpoints.loading import get_network_weights, parse_metadata
from livestock_vision.checkpoints.metadata import CHECKPOINT_KEY, CheckpointMetadata
from livestock_vision.datamodules.base import DatasetSummary
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.limits import MAX_CLASSES
from livestock_vision.media.resize import validate_image_size
from livestock_vision.models.weight_transfer import transfer_weights
from livestock_vision.networks.backbones import PretrainedBackbone
from livestock_vision.networks.base import Network
from livestock_vision.networks.distillation import FeatureDistillationLoss
from livestock_vision.networks.registry import build_network
from livestock_vision.pretrained.backbones import load_pretrained_backbone
from livestock_vision.pretrained.dinov2 import is_transformers_name, read_dinov2_config

DEFAULT_IMAGE_SIZE = 640
# The instances per image that a network is sized for when it is built without a dataset.
DEFAULT_INSTANCE_COUNT = 20
# Network options that affect no weight's shape, so that fine-tuning may change them.
_SHAPE_INDEPENDENT_OPTIONS = (
    *("proposals", "regions", "mask_regions"),
    *("box_loss", "dice_loss", "drop_path", "frozen_stem", "freeze_backbone"),
)
_DISTILLATION_PREFIX = "distillation_loss."


class BuildableModule(LightningModule):
    """A LightningModule that builds its network once the classes are known, and stores its metadata in checkpoints.

    Args:
        network_options: The network's arguments. One that is None comes from the dataset or the checkpoint.
        pretrained: Initialize the backbone with its published weights.
        teacher: The name or directory of a DINOv2 model for feature distillation.
        classes: The class names. If given, the network is built immediately.
        image_size: The size that the longest side of each image is resized to.

    Attributes:
        run_config: The resolved config of the run, to store in checkpoints.
    """

    architecture: ClassVar[str]
    network: Network

    def __init__(
        self,
        network_options: Mapping[str, Any],
        pretrained: bool,
        teacher: str | None,
        classes: Sequence[str] | None,
        image_size: int | None,
    ) -> None:
        super().__init__()
        if image_size is not None:
            validate_image_size(image_size, "image_size")
        self.network_options = {name: value for name, value in network_options.items() if value is not None}
        self.pretrained = pretrained
        self.teacher = teacher
        self.run_config: dict[str, Any] = {}
        self.distillation_loss: FeatureDistillationLoss | None = None
        self._metadata: CheckpointMetadata | None = None
        self._requested_image_size = image_size
        if classes is not None:
            category_ids = _assign_category_ids(classes)
            summary = DatasetSummary(category_ids, image_size or DEFAULT_IMAGE_SIZE, [DEFAULT_INSTANCE_COUNT])
            self.build_for_dataset(summary)

    @property
    def is_built(self) -> bool:
        return self._metadata is not None

    @property
    def metadata(self) -> CheckpointMetadata:
        if self._metadata is None:
            raise InputError(
                "The model is untrained and has no classes. Pass classes=[...], fit it on a LivestockDataModule, "
                "or load a checkpoint."
            )
        return self._metadata

    @property
    def num_classes(self) -> int:
        return len(self.metadata.classes)

    def get_dataset_options(self, dataset: DatasetSummary) -> dict[str, Any]:
        """Return the network options that depend on the training data."""
        return {}

    def get_default_options(self) -> dict[str, Any]:
        """Return the defaults of a new network, for options that an existing network takes from its checkpoint."""
        return {}

    def configure_model(self) -> None:
        datamodule = find_datamodule(self.trainer) if self._is_fitting() else None
        if datamodule is None:
            return
        if self._requested_image_size not in (None, datamodule.image_size):
            raise InputError(
                f"The model has image_size={self._requested_image_size}, but the data module has "
                f"image_size={datamodule.image_size}. Set it only on the data module."
            )
        if not self.is_built:
            self.build_for_dataset(datamodule.describe_dataset())

    def build_for_dataset(self, dataset: DatasetSummary) -> None:
        """Build an untrained network for the dataset's classes."""
        options = self.get_default_options() | self.get_dataset_options(dataset) | self.network_options
        if is_transformers_name(options.get("backbone", "")):
            options["backbone_config"] = read_dinov2_config(options["backbone"])
        self.build_from_metadata(self._create_metadata(dataset, options))
        if isinstance(self.network.backbone, PretrainedBackbone):
            self.network.backbone.validate_output_shapes(dataset.image_size)
        if self.pretrained:
            load_pretrained_backbone(self.network.backbone)

    def load_initial_weights(self, checkpoint: dict[str, Any], dataset: DatasetSummary) -> None:
        """Build a network for the dataset's classes, and initialize it from another run's checkpoint."""
        source = parse_metadata(checkpoint)
        if source.network != self.architecture:
            raise InputError(f"The model is a {self.architecture}, but --init_from is a {source.network}.")
        overrides = {name: value for name, value in self.network_options.items() if name in _SHAPE_INDEPENDENT_OPTIONS}
        options = source.network_options | self.get_dataset_options(dataset) | overrides
        self.build_from_metadata(self._create_metadata(dataset, options))
        self.metadata.trained_on = source.trained_on
        self.metadata.training_signatures = dict(source.training_signatures)
        transfer_weights(self.network, list(dataset.classes), get_network_weights(checkpoint), list(source.classes))

    def load_weights(self, checkpoint: dict[str, Any]) -> None:
        """Build the checkpoint's network, and load its averaged weights."""
        self.build_from_metadata(parse_metadata(checkpoint))
        self.network.load_state_dict(get_network_weights(checkpoint))

    def build_from_metadata(self, metadata: CheckpointMetadata) -> None:
        """Build the network that `metadata` describes, or check that the existing network matches it."""
        self._check_compatibility(metadata)
        if not self.is_built:
            self.network = build_network(metadata)
            if self.teacher:
                self.distillation_loss = FeatureDistillationLoss(self.network.backbone.channels)
        self._metadata = metadata
        metadata.image_size = self._requested_image_size or metadata.image_size

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[CHECKPOINT_KEY] = self.metadata.model_dump()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.build_from_metadata(parse_metadata(checkpoint))
        # Not in DataModuleBinding: Lightning skips the callbacks for a weights-only checkpoint.
        trainer = self._find_trainer()
        if trainer and (datamodule := find_datamodule(trainer)):
            datamodule.apply_metadata(self.metadata)
        self._match_distillation_weights(checkpoint)

    def _match_distillation_weights(self, checkpoint: dict[str, Any]) -> None:
        state_dict = checkpoint["state_dict"]
        checkpoint_has_teacher = any(key.startswith(_DISTILLATION_PREFIX) for key in state_dict)
        if checkpoint_has_teacher == bool(self.teacher):
            return
        if self._is_fitting():
            raise InputError(
                f"The checkpoint was trained {'with' if checkpoint_has_teacher else 'without'} a teacher, and the "
                f"model has teacher={self.teacher!r}. A resumed run cannot add or remove its teacher."
            )
        # Inference does not use the distillation layers, so they need not match.
        network_weights = {key: value for key, value in state_dict.items() if not key.startswith(_DISTILLATION_PREFIX)}
        checkpoint["state_dict"] = self.state_dict() | network_weights

    def _find_trainer(self) -> Trainer | None:
        try:
            return self.trainer
        except RuntimeError:  # not attached to one, as in load_from_checkpoint
            return None

    def _is_fitting(self) -> bool:
        trainer = self._find_trainer()
        return trainer is not None and trainer.state.fn == "fit"

    def _create_metadata(self, dataset: DatasetSummary, network_options: dict[str, Any]) -> CheckpointMetadata:
        return CheckpointMetadata(
            network=self.architecture,
            network_options=network_options,
            classes=dataset.classes,
            image_size=dataset.image_size,
        )

    def _check_compatibility(self, metadata: CheckpointMetadata) -> None:
        if metadata.network != self.architecture:
            raise InputError(f"The model is a {self.architecture}, but the checkpoint is a {metadata.network}.")
        if self.is_built and list(self.metadata.classes) != list(metadata.classes):
            raise InputError(
                f"The model's classes ({format_truncated_list(list(self.metadata.classes))}) do not match the "
                f"checkpoint's ({format_truncated_list(list(metadata.classes))}). "
                "Use a dataset with the checkpoint's classes, or train a new model."
            )
        # These two are stored only if they were set. Any other missing option postdates the checkpoint.
        stored_options = {"backbone": None, "freeze_backbone": False} | metadata.network_options
        if self.is_built and self.metadata.network_options.get("backbone") != stored_options["backbone"]:
            raise InputError(f"The checkpoint requires a model with backbone={stored_options['backbone']!r}.")
        for name, value in self.network_options.items():
            if stored_options.get(name, value) != value:
                raise InputError(
                    f"--model.{name} is {value}, but the checkpoint was trained with {stored_options[name]}. "
                    "Omit the option."
                )


def _assign_category_ids(class_names: Sequence[str]) -> dict[str, int]:
    is_name_list = not isinstance(class_names, str) and all(isinstance(name, str) for name in class_names)
    if not is_name_list or not 1 <= len(set(class_names)) == len(class_names) <= MAX_CLASSES:
        raise InputError(f"classes must be a list of 1 to {MAX_CLASSES} unique names; got {class_names!r:.200}.")
    return {name: category_id for category_id, name in enumerate(class_names, 1)}
