"""The schema of the metadata that makes a checkpoint self-contained."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from livestock_vision.checkpoints.count_calibration import CountCalibration
from livestock_vision.checkpoints.training_scale import TrainingScale
from livestock_vision.checkpoints.view_statistics import ViewStatistics
from livestock_vision.errors import InputError
from livestock_vision.registry import ARCHITECTURES

FORMAT_VERSION = 3
CHECKPOINT_KEY = "livestock_vision"

# The result of `datasets.signatures.compute_signature`: up to 386 bytes in base64.
_SIGNATURE_PATTERN = r"^([A-Za-z0-9+/]{4}){85,128}([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
ImageSignature = Annotated[str, Field(pattern=_SIGNATURE_PATTERN)]


class ThresholdPrior(BaseModel):
    """The thresholds of the model that was fine-tuned, and their weight as a number of validation images."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    threshold: float = Field(ge=0, le=1)
    count_threshold: float = Field(ge=0, le=1)
    image_count: float = Field(gt=0, allow_inf_nan=False)


class CheckpointMetadata(BaseModel):
    """Everything besides the weights that is needed to rebuild and run a model.

    All values are primitives, so that a checkpoint loads with `weights_only=True`.

    Attributes:
        network: The architecture's name in `registry.ARCHITECTURES`.
        network_options: Keyword arguments of the architecture's builder.
        classes: Class name to its ID in the annotations, in the order of the network's outputs.
        image_size: The long side of the network's input, in pixels.
        threshold: The score threshold for predictions, selected at each validation during training.
        count_threshold: The score threshold for counting, selected likewise.
        threshold_prior: The values that each selection of the thresholds is shrunk toward.
        threshold_image_count: The number of validation images behind the thresholds, including the prior's.
        validation_ap: Validation mask AP, or None if the model was never validated.
        validation_fingerprint: A hash of the ground truth of the latest validation.
        count_calibration: The calibration of count intervals. None after too few validation images, and in 0.4.0.
        view_statistics: The reference of the view checks. Version 0.4.0 stored none.
        training_scale: The reference of automatic tiling. Version 0.4.0 stored none.
        trained_steps: The number of optimizer steps taken.
        config: The resolved config of the run.
        split: The split assignment by filename, as recorded by `datasets.splits`.
        time_range_splits: The held-out splits that are time ranges of the training videos.
        trained_on: The digest of every image that the weights were ever trained on.
        training_signatures: The signatures of those images, by digest. Version 0.4.0 stored none.
        format_version: The version of the checkpoint format.
    """

    # Deferred validator construction keeps the import cheap for commands that never read metadata.
    model_config = ConfigDict(extra="forbid", defer_build=True)

    network: str
    network_options: dict[str, Any]
    classes: dict[str, int]
    image_size: int
    threshold: float = 0.25
    count_threshold: float = 0.25
    threshold_prior: ThresholdPrior | None = None
    threshold_image_count: float | None = Field(default=None, gt=0)
    validation_ap: float | None = None
    validation_fingerprint: str | None = None
    count_calibration: CountCalibration | None = None
    view_statistics: ViewStatistics | None = None
    training_scale: TrainingScale | None = None
    trained_steps: int = 0
    config: dict[str, Any] = Field(default_factory=dict)
    split: dict[str, list[str]] = Field(default_factory=dict)
    time_range_splits: list[str] = Field(default_factory=list)
    trained_on: list[str] = Field(default_factory=list)
    training_signatures: dict[str, ImageSignature] = Field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    @property
    def data_options(self) -> dict[str, Any]:
        """The data module's init arguments in `config`, or an empty dictionary."""
        return self.config.get("data", {}).get("init_args", {})

    @property
    def digests_without_signature(self) -> set[str]:
        """The training images of which only identical files can be recognized."""
        return set(self.trained_on).difference(self.training_signatures)

    def describe_model(self) -> str:
        """Return the architecture, its options and the image size as one line."""
        options = ", ".join(f"{name} {value}" for name, value in self.network_options.items())
        return f"{self.network} ({options}) at {self.image_size} px"


def require_known_architecture(name: str, source: Path | str) -> None:
    """Raise `InputError` if the architecture that the file `source` names is not in the registry."""
    if name not in ARCHITECTURES:
        raise InputError(
            f"{source} has the architecture {name}, which this release does not support. Upgrade livestock-vision."
        )
