"""The rows of `instances.csv`, which `predict`, `count` and `serve` write."""

from collections.abc import Iterator, Mapping, Sequence

from livestock_vision.inference.geometry import compute_mask_geometry
from livestock_vision.structures.instances import Instances

INSTANCES_FILENAME = "instances.csv"
_BOX_COLUMNS = ("x1", "y1", "x2", "y2")
_GEOMETRY_COLUMNS = ("area", "centroid_x", "centroid_y", "length", "angle")
_INSTANCE_COLUMNS = ("source", "frame", "class", "score", *_BOX_COLUMNS, *_GEOMETRY_COLUMNS)
IMAGE_INSTANCE_COLUMNS = (*_INSTANCE_COLUMNS, "status")
STREAM_INSTANCE_COLUMNS = (*_INSTANCE_COLUMNS, "time_s", "status", "track")


def generate_instance_rows(
    frame_fields: Mapping[str, object], instances: Instances, tracks: Sequence[int] | None = None
) -> Iterator[dict[str, object]]:
    """Yield a row per instance, each with `frame_fields`. `tracks` is None for an image or an untracked frame."""
    for index, (class_name, score, box, mask) in enumerate(
        zip(instances.class_names, instances.scores.tolist(), instances.boxes.tolist(), instances.masks, strict=True)
    ):
        geometry = compute_mask_geometry(mask)
        yield {
            **frame_fields,
            "class": class_name,
            "score": round(score, 4),
            **dict(zip(_BOX_COLUMNS, box, strict=True)),
            "area": geometry.area,
            "centroid_x": round(geometry.centroid_x, 2),
            "centroid_y": round(geometry.centroid_y, 2),
            "length": round(geometry.length, 2),
            "angle": round(geometry.angle, 1) % 180,
            "track": tracks[index] if tracks else None,
        }
