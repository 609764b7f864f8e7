"""The schemas of an export's JSON files, and the migration from earlier formats."""

from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from livestock_vision.checkpoints.count_calibration import CountCalibration
from livestock_vision.checkpoints.metadata import CheckpointMetadata, ImageSignature
from livestock_vision.checkpoints.training_scale import TrainingScale
from livestock_vision.checkpoints.view_statistics import ViewStatistics
from livestock_vision.media.resize import MAX_IMAGE_SIZE, STRIDE
from livestock_vision.networks.stages import StageName
from livestock_vision.registry import ARCHITECTURES, ArchitectureKind

EXPORT_FORMAT_VERSION = 2

# The fields that the manifest has in common with `CheckpointMetadata`.
METADATA_FIELDS = {
    "network",
    "network_options",
    "classes",
    "image_size",
    "threshold",
    "count_threshold",
    "validation_ap",
    "count_calibration",
    "view_statistics",
    "training_scale",
    "trained_steps",
}

_PRECISION_LISTS = (["fp32"], ["bf16", "fp32"], ["int8"])
_FORMAT_1_GRAPH_NAMES = {
    "look": StageName.EXTRACT_FEATURES,
    "describe_8": StageName.DECODE_CELLS_8,
    "describe_16": StageName.DECODE_CELLS_16,
    "describe_32": StageName.DECODE_CELLS_32,
    "prototypes": StageName.COMPUTE_PROTOTYPES,
    "pool_boxes": StageName.POOL_BOXES,
    "classify": StageName.CLASSIFY_BOXES,
    "pool_masks": StageName.POOL_MASKS,
    "segment": StageName.PREDICT_MASKS,
    "pool_detail": StageName.POOL_DETAILS,
    "sharpen": StageName.REFINE_MASKS,
}

Score = Annotated[float, Field(ge=0, le=1)]


class ExportManifest(BaseModel):
    """The content of `export.json`. Users may edit it, so values are validated strictly.

    Attributes:
        precisions: The precisions that passed the parity check, fastest first.
        class_order: The keys of `classes` in label order, because a JSON formatter may sort an object's keys.
        preprocessing: A description of the network's input, for readers of the file.
        checks: The results of the parity check.
        graphs: Each stage's graph file, relative to the export directory.
        checksums: The CRC-32 of every other file, by its path relative to the export directory.
    """

    model_config = ConfigDict(strict=True, defer_build=True)

    format_version: int = EXPORT_FORMAT_VERSION
    written_by: str = ""
    runtime: Literal["onnx", "openvino"]
    precisions: list[str]
    network: str
    network_options: dict[str, Any]
    classes: dict[str, int] = Field(min_length=1)
    image_size: int = Field(ge=2 * STRIDE, le=MAX_IMAGE_SIZE, multiple_of=STRIDE)
    threshold: Score
    count_threshold: Score
    validation_ap: Score | None
    count_calibration: CountCalibration | None = None
    view_statistics: ViewStatistics | None = None
    training_scale: TrainingScale | None = None
    trained_steps: int
    class_order: list[str]
    preprocessing: dict[str, Any] = Field(default_factory=dict)
    checks: dict[str, Any] = Field(default_factory=dict)
    checksums: dict[str, int]
    graphs: dict[Annotated[StageName, Field(strict=False)], str]

    @field_validator("precisions")
    @classmethod
    def _validate_precisions(cls, precisions: list[str]) -> list[str]:
        if precisions not in _PRECISION_LISTS:
            raise ValueError(f"expected one of {_PRECISION_LISTS}; got {precisions}")
        return precisions

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if sorted(self.class_order) != sorted(self.classes):
            raise ValueError("class_order does not match the keys of classes")
        if self.is_single_graph:
            return self
        if StageName.EXTRACT_FEATURES not in self.graphs:
            raise ValueError(f"it lists no graph for the stage {StageName.EXTRACT_FEATURES}")
        for graph_file in self.graphs.values():
            if graph_file not in self.checksums:
                raise ValueError(f"checksums has no entry for {graph_file}")
        architecture = ARCHITECTURES.get(self.network)
        is_two_stage = architecture is not None and architecture.kind is ArchitectureKind.TWO_STAGE
        if is_two_stage and not isinstance(self.network_options.get("proposals"), int):
            raise ValueError("network_options.proposals must be an integer")
        return self

    @property
    def is_single_graph(self) -> bool:
        """Whether the manifest is stored inside its only graph, and so lists no file."""
        return not self.graphs and not self.checksums

    def to_metadata(self) -> CheckpointMetadata:
        fields = self.model_dump(include=METADATA_FIELDS)
        fields["classes"] = {name: self.classes[name] for name in self.class_order}
        return CheckpointMetadata(**fields)


class DataOptions(BaseModel):
    """The data module's init arguments that `test` needs."""

    model_config = ConfigDict(defer_build=True)

    root: str | None
    skip_unusable: bool
    num_folds: int | None = None
    fold: int | None = None


class DataRecord(BaseModel):
    """The content of `data.json`: what `test` needs to know about the training data. It has the manifest's version.

    Attributes:
        split: `CheckpointMetadata.split`, keyed by hashed filename.
        time_range_splits: As in `CheckpointMetadata`, like `trained_on` and `training_signatures`.
    """

    model_config = ConfigDict(defer_build=True)

    data: DataOptions
    split: dict[str, list[str]]
    time_range_splits: list[str] = Field(default_factory=list)
    trained_on: list[str]
    training_signatures: dict[str, ImageSignature] = Field(default_factory=dict)


def migrate_manifest(content: dict[str, Any]) -> dict[str, Any]:
    """Convert a format 1 manifest, which identified each stage's graph by its filename, to the current format."""
    checksums = content.get("checksums")
    graph_suffix = ".onnx" if content.get("runtime") == "onnx" else ".xml"
    graphs = {}
    if isinstance(checksums, dict):  # Otherwise schema validation reports the field.
        for path in map(PurePosixPath, checksums):
            if path.suffix == graph_suffix and path.stem in _FORMAT_1_GRAPH_NAMES:
                graphs[_FORMAT_1_GRAPH_NAMES[path.stem]] = str(path)
    return content | {"format_version": EXPORT_FORMAT_VERSION, "graphs": graphs}
