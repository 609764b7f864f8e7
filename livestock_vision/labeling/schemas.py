"""The request and response bodies of the labeling server. JSON keys are in camel case.

A mask is encoded as its run boundaries: the column-major pixel indices at which its runs start and stop.
"""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from livestock_vision.datasets.store import Annotation, AnnotationRecord, RecordState
from livestock_vision.errors import InputError
from livestock_vision.labeling.project import ImageEntry
from livestock_vision.limits import MAX_INSTANCES, MAX_PIXELS
from livestock_vision.pretrained.prompts import Click
from livestock_vision.structures.masks import Mask

MAX_CLICKS = 500

RunBoundaries = Annotated[list[Annotated[int, Field(ge=0, le=MAX_PIXELS)]], Field(min_length=2)]
Coordinate = Annotated[float, Field(ge=-MAX_PIXELS, le=MAX_PIXELS)]
Box = tuple[Coordinate, Coordinate, Coordinate, Coordinate]


class _RequestSchema(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, alias_generator=to_camel)


class ClassRequest(_RequestSchema):
    class_name: str


class RenameClassRequest(ClassRequest):
    new_name: str
    allow_merge: bool = False


class PromptRequest(_RequestSchema):
    """A SAM prompt.

    Attributes:
        clicks: The x, y and `is_positive` of each click.
        box: x1, y1, x2, y2 around the instance.
        mask: The mask that the last click corrects.
        is_local_correction: Whether to change `mask` only in the connected region of the last click.
    """

    clicks: Annotated[list[tuple[Coordinate, Coordinate, bool]], Field(max_length=MAX_CLICKS)] = []
    box: Box | None = None
    mask: RunBoundaries | None = None
    is_local_correction: bool = False

    def parse_clicks(self) -> list[Click]:
        if not self.clicks and (self.box is None or self.is_local_correction):
            raise InputError("A prompt requires a click or a box, and a local correction requires a click.")
        return [Click(*click) for click in self.clicks]


class AnnotationSchema(_RequestSchema):
    class_name: str
    mask: RunBoundaries | None = None
    box: Box | None = None
    is_crowd: bool = False
    model: str | None = None
    score: float | None = None

    def to_annotation(self, image_size: tuple[int, int]) -> Annotation:
        if self.mask is None and self.box is None:
            raise InputError("An annotation requires a mask or a box.")
        mask = decode_mask(self.mask, image_size)
        return Annotation(self.class_name, mask, self.box, self.is_crowd, self.model, self.score)


class SaveRecordRequest(_RequestSchema):
    """An image's complete annotations. `revision` identifies the stored record that they replace."""

    revision: str
    state: RecordState
    height: int
    width: int
    annotations: Annotated[list[AnnotationSchema], Field(max_length=MAX_INSTANCES)]

    def to_record(self, image_size: tuple[int, int]) -> AnnotationRecord:
        if image_size != (self.height, self.width):
            raise InputError("The image was resized or replaced while it was open. Restore it, or reload the page.")
        annotations = [annotation.to_annotation(image_size) for annotation in self.annotations]
        return AnnotationRecord(image_size, self.state, annotations)


def decode_mask(boundaries: list[int] | None, image_size: tuple[int, int]) -> Mask | None:
    if boundaries is None:
        return None
    height, width = image_size
    run_lengths = np.diff([0, *boundaries, height * width])
    if len(boundaries) % 2 or run_lengths.min() < 0 or run_lengths[1:-1].min() == 0:
        raise InputError(f"Invalid mask: its run boundaries must be increasing pairs within {width}x{height} pixels.")
    if run_lengths[-1] == 0:
        run_lengths = run_lengths[:-1]
    return Mask.from_runs(run_lengths, height, width)


def encode_mask(mask: Mask) -> list[int]:
    # Other tools may write zero-length runs, whose two boundaries cancel out.
    boundaries, occurrence_counts = np.unique(mask.to_spans(), return_counts=True)
    return list(boundaries[occurrence_counts == 1].tolist())


def serialize_image(image: ImageEntry) -> dict[str, Any]:
    return {
        "id": image.id,
        "name": image.name,
        "state": image.state,
        "instanceCount": image.instance_count,
        "hasBoxOnlyInstances": image.has_box_only_instances,
    }


def serialize_record(record: AnnotationRecord) -> dict[str, Any]:
    height, width = record.size
    annotations = [_serialize_annotation(annotation) for annotation in record.annotations]
    return {"state": record.state, "height": height, "width": width, "annotations": annotations}


def _serialize_annotation(annotation: Annotation) -> dict[str, Any]:
    return {
        "className": annotation.name,
        "mask": None if annotation.mask is None else encode_mask(annotation.mask),
        "box": annotation.box,
        "isCrowd": annotation.is_crowd,
        "model": annotation.model,
        "score": annotation.score,
    }
