"""The output files of `explain`."""

import math
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from livestock_vision.inference.explainer import ImageExplanation
from livestock_vision.inference.sources import InputSource
from livestock_vision.media.images import ImageArray, read_image
from livestock_vision.media.resize import ResizedImage, compute_resized_size, resize_longest_side
from livestock_vision.networks.activations import HEATMAP_STRIDE
from livestock_vision.reports.activation_figures import plot_sampling_points, render_feature_map, render_heatmap
from livestock_vision.reports.figure_files import write_figures
from livestock_vision.reports.page import PlotLayout, Section, write_page
from livestock_vision.reports.tables import Table, write_table
from livestock_vision.utils.files import atomic_write
from livestock_vision.utils.output_directory import REPORT_FILENAME

EXPLANATION_DIRECTORY = "explained"
_REPORT_TITLE = "Model explanation"
_MAX_REPORT_SECTIONS = 6
_OVERLAY_SIZE = 960
_TILE_SIZE = 320
_MAX_CLASS_SLUG_LENGTH = 40


class ExplanationWriter:
    """Writes a subdirectory of figures for each image, and a report that shows the first few images.

    Attributes:
        directory: The output directory.
        image_paths: The PNG files written so far.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.image_paths: list[Path] = []
        self._sections: list[Section] = []

    def write_placeholder_report(self) -> None:
        """Write the report that remains if the command is interrupted."""
        write_page(self.directory / REPORT_FILENAME, _REPORT_TITLE, {"Status": "Incomplete"}, {}, [])

    def write_report(self, model_description: str) -> None:
        metadata: dict[str, object] = {
            "Model": model_description,
            "Figures": f"The directory {EXPLANATION_DIRECTORY}/ contains the figures of all images.",
        }
        write_page(self.directory / REPORT_FILENAME, _REPORT_TITLE, metadata, {}, self._sections)

    def write_explanation(self, source: InputSource, explanation: ImageExplanation) -> None:
        """Write the heatmaps, feature maps and sampling points of one image."""
        directory = self.directory / EXPLANATION_DIRECTORY / source.name
        section = Section(source.name, column_count=2)
        original_size = explanation.resized_image.original_size
        image = resize_longest_side(read_image(source.path, _OVERLAY_SIZE), _OVERLAY_SIZE, original_size).pixels
        self._write_heatmaps(directory, section, image, explanation)
        self._write_feature_maps(directory, section, explanation)
        if explanation.activations.sampling_points:
            _write_sampling_points(directory, section, image, explanation)
        if len(self._sections) < _MAX_REPORT_SECTIONS:
            self._sections.append(section)

    def _write_heatmaps(
        self, directory: Path, section: Section, image: ImageArray, explanation: ImageExplanation
    ) -> None:
        detections = explanation.detections
        for class_index, class_name in enumerate(detections.names):
            heatmap = explanation.activations.heatmaps[class_index].numpy()
            class_slug = re.sub(r"[^0-9A-Za-z]+", "_", class_name)[:_MAX_CLASS_SLUG_LENGTH]
            stem = f"heat-{class_index + 1}-{class_slug}"
            caption = f"{class_name}: {np.count_nonzero(detections.classes == class_index)} detected"
            overlay = render_heatmap(image, heatmap, explanation.unpadded_fraction, caption)
            self._write_image(directory / f"{stem}.png", overlay, section, f"Heatmap, {caption}")
            write_table(directory / f"{stem}.csv", _tabulate_heatmap(heatmap, explanation.resized_image))

    def _write_feature_maps(self, directory: Path, section: Section, explanation: ImageExplanation) -> None:
        tile_size = compute_resized_size(explanation.resized_image.original_size, _TILE_SIZE)
        for stage_number, feature_map in enumerate(explanation.activations.feature_maps, 1):
            channel_count, height, _ = feature_map.shape
            caption = f"Stage {stage_number}: {channel_count} channels at stride {explanation.padded_size[0] // height}"
            grid = render_feature_map(feature_map.numpy(), explanation.unpadded_fraction, tile_size)
            self._write_image(directory / f"stage-{stage_number}.png", grid, section, caption)

    def _write_image(self, path: Path, image: ImageArray, section: Section, caption: str) -> None:
        with atomic_write(path, "wb", fsync=False) as file:
            Image.fromarray(image).save(file, "PNG", compress_level=1)
        self.image_paths.append(path)
        if len(self._sections) < _MAX_REPORT_SECTIONS:
            section.add_image(image, caption)


def _tabulate_heatmap(heatmap: NDArray[np.float32], resized_image: ResizedImage) -> Table:
    """List the value of each unpadded cell of `heatmap`, with the cell's center in original image coordinates."""
    height, width = resized_image.pixels.shape[:2]
    row_count = math.ceil(height / HEATMAP_STRIDE)
    column_count = math.ceil(width / HEATMAP_STRIDE)
    rows, columns = np.mgrid[:row_count, :column_count]
    centers = (np.column_stack([columns.ravel(), rows.ravel()]) + 0.5) * HEATMAP_STRIDE / np.array(resized_image.scale)
    values = heatmap[:row_count, :column_count].ravel().astype(float)
    return Table(["x", "y", "heat"], np.column_stack([centers.round(1), values.round(4)]).tolist())


def _write_sampling_points(directory: Path, section: Section, image: ImageArray, explanation: ImageExplanation) -> None:
    table = _tabulate_sampling_points(explanation)
    column_indices = [table.columns.index(column) for column in ("stage", "x", "y", "weight")]
    points = np.array(table.rows, float)[:, column_indices]
    caption = "Sampling points; marker area increases with the weight, and the cross marks the query pixel"
    with section.add_plot(caption, "x", "y", PlotLayout.WIDE, table) as axes:
        plot_sampling_points(axes, image, explanation.resized_image.original_size, explanation.query_pixel, points)
    # The files belong in this image's directory, so they are removed from the report's figures.
    write_figures(directory, [section.figures.pop()])


def _tabulate_sampling_points(explanation: ImageExplanation) -> Table:
    """List the sampling points in original image coordinates, with indices that start at 1."""
    scale = np.array(explanation.resized_image.scale)
    rows = []
    for stage_number, points in enumerate(explanation.activations.sampling_points, 1):
        coordinates = (points.coordinates.numpy() / scale).round(1)
        for branch, group, tap in np.ndindex(tuple(points.weights.shape)):
            x, y = coordinates[branch, group, tap].tolist()
            weight = round(float(points.weights[branch, group, tap]), 4)
            rows.append((stage_number, branch + 1, group + 1, tap + 1, x, y, weight))
    return Table(["stage", "branch", "group", "tap", "x", "y", "weight"], rows)
