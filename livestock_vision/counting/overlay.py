"""Count overlays: numbered instances, pens, gates and totals."""

from collections.abc import Sequence

import cv2
import numpy as np

from livestock_vision.counting.counter import CountSettings, FrameDetections
from livestock_vision.counting.gates import Crossing
from livestock_vision.counting.records import TOTAL_KEYS, FrameRecord
from livestock_vision.counting.zones import FULL_FRAME_ZONE, Points, Zones
from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import resize_longest_side
from livestock_vision.structures.instances import Instances
from livestock_vision.visualization.overlay_writer import compute_overlay_size
from livestock_vision.visualization.overlays import Color, draw, get_color, paste_label, render_text_label

_WHITE = (255, 255, 255)
_YELLOW = (255, 220, 40)
_RED = (255, 110, 100)
_MAX_TEXT_LINES = 8  # more would occlude most of the image


def render_image_overlay(settings: CountSettings, image: ImageArray, predictions: Instances) -> ImageArray:
    """Render the instances and zones of a still image. `draw_caption` completes the overlay."""
    overlay = _draw_numbered_instances(image, FrameDetections(settings, predictions).counted_instances)
    _draw_zones(overlay, settings.zones, predictions.size)
    return overlay


def render_frame_overlay(record: FrameRecord, zones: Zones, longest_side: int) -> ImageArray:
    """Render the overlay of a video or camera frame. With gates, the captions are track IDs."""
    if record.image is None:
        overlay = np.zeros((longest_side * 9 // 16, longest_side, 3), np.uint8)
    elif record.instances is None:
        overlay = resize_longest_side(record.image, longest_side).pixels
    else:
        if record.tracks is None or not zones.gates:
            overlay = _draw_numbered_instances(record.image, record.instances, longest_side)
        else:
            overlay = _draw_tracked_instances(record.image, record.instances, record.tracks, longest_side)
        _draw_zones(overlay, zones, record.instances.size)
    draw_caption(overlay, record)
    return overlay


def draw_caption(overlay: ImageArray, record: FrameRecord) -> None:
    """Draw in place the counts of `record`, or the status that explains their absence, and its gate totals."""
    lines = _format_counts(record) or [f"{record.status}: no count"]
    lines += _format_gate_totals(record)
    if record.time:
        date, _, time_of_day = record.time.partition("T")
        lines.append(f"{date} {time_of_day[: len('HH:MM:SS')]}")
    _draw_text_lines(overlay, lines, _WHITE if record.counts else _RED)


def render_crossing_still(crossing: Crossing, zones: Zones, time_label: str) -> ImageArray:
    _, instances, image = crossing.observation
    assert image is not None
    animal_ids = [crossing.animal_id] * len(instances)
    overlay = _draw_tracked_instances(image, instances, animal_ids, compute_overlay_size(image))
    _draw_zones(overlay, zones, instances.size)
    _draw_text_lines(overlay, [f"{crossing.gate}: {crossing.direction}, at {time_label}"])
    return overlay


def _draw_numbered_instances(image: ImageArray, instances: Instances, longest_side: int | None = None) -> ImageArray:
    """Number the instances of each class from 1, in row-major order."""
    boxes = instances.boxes
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    row_height = np.median(boxes[:, 3] - boxes[:, 1]) if len(instances) else 1
    row_indices = centers[:, 1] // max(row_height, 1)
    instances = instances[np.lexsort((centers[:, 0], row_indices))]
    class_counts = dict.fromkeys(instances.names, 0)
    captions = []
    for class_name in instances.class_names:
        class_counts[class_name] += 1
        number = class_counts[class_name]
        captions.append(f"{class_name} {number}" if len(class_counts) > 1 else str(number))
    return draw(image, instances, captions, longest_side)


def _draw_tracked_instances(
    image: ImageArray, instances: Instances, animal_ids: Sequence[int], longest_side: int
) -> ImageArray:
    """Derive each caption and color from the animal ID, so that both are stable across frames."""
    captions = [f"#{animal_id}" for animal_id in animal_ids]
    colors = [get_color(animal_id) for animal_id in animal_ids]
    return draw(image, instances, captions, longest_side, colors)


def _draw_zones(overlay: ImageArray, zones: Zones, original_size: tuple[int, int]) -> None:
    """Draw in place on the `overlay` of a frame of `original_size` (height, width). A gate's arrow points inward."""
    height, width = overlay.shape[:2]
    scale = np.divide((width, height), original_size[::-1]) / zones.compute_scale(original_size)
    thickness = max(round(max(overlay.shape) / 400), 1)
    font_size = max(max(overlay.shape) // 50, 10)

    def to_pixels(points: Points) -> list[int]:
        return list(np.rint(points * scale).astype(int).tolist())

    for name, vertices in zones.pens.items():
        cv2.polylines(overlay, [np.array(to_pixels(vertices), np.int32)], True, _WHITE, thickness, cv2.LINE_AA)
        top_left_vertex = vertices[vertices.sum(axis=1).argmin()]
        paste_label(overlay, render_text_label(name, font_size, _WHITE), *to_pixels(top_left_vertex))
    for name, gate in zones.gates.items():
        start, end = gate.line
        midpoint = (start + end) / 2
        normal = (end - start)[::-1] * (1, -1) / np.hypot(*(end - start))
        inward_normal = normal * np.sign(gate.compute_signed_distance(midpoint + normal))
        arrow_tip = midpoint + inward_normal * 2 * font_size / scale.mean()
        cv2.line(overlay, to_pixels(start), to_pixels(end), _YELLOW, thickness, cv2.LINE_AA)
        cv2.arrowedLine(
            overlay, to_pixels(midpoint), to_pixels(arrow_tip), _YELLOW, thickness, cv2.LINE_AA, tipLength=0.35
        )
        bottom_endpoint = gate.line[gate.line[:, 1].argmax()]
        paste_label(overlay, render_text_label(name, font_size, _YELLOW), *to_pixels(bottom_endpoint))


def _draw_text_lines(overlay: ImageArray, lines: Sequence[str], background: Color = _WHITE) -> None:
    """Draw in place, in the top left corner."""
    font_size = max(max(overlay.shape) // 36, 11)
    top = 0
    for line in lines[:_MAX_TEXT_LINES]:
        label = render_text_label(line, font_size, background, max_length=100)
        paste_label(overlay, label, 0, top)
        top += label.height


def _format_counts(record: FrameRecord) -> list[str]:
    lines = []
    for zone, class_counts in record.counts.items():
        intervals = record.intervals.get(zone, {})
        entries = [
            f"{name}: {count}" + (" ({} to {})".format(*intervals[name]) if intervals else "")
            for name, count in class_counts.items()
            if count or len(class_counts) == 1
        ]
        line = ", ".join(entries) or "none"
        lines.append(line if zone == FULL_FRAME_ZONE else f"{zone}, {line}")
    return lines


def _format_gate_totals(record: FrameRecord) -> list[str]:
    lines = []
    for gate_name, class_totals in (record.gates or {}).items():
        entries = [f"{key} {sum(totals[key] for totals in class_totals.values())}" for key in TOTAL_KEYS]
        suffix = " (unreliable)" if gate_name in (record.unreliable_gates or {}) else ""
        lines.append(f"{gate_name}: {', '.join(entries)}{suffix}")
    return lines
