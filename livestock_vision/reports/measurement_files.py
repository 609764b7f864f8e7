"""The output files of `measure`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from livestock_vision.inference.sources import InputSource
from livestock_vision.measurement.agreement import Agreement
from livestock_vision.measurement.animals import compute_medians, describe_conflict, group_sources
from livestock_vision.measurement.landmark_files import (
    LANDMARKS_FILENAME,
    NamedLandmarks,
    to_named_landmarks,
    write_landmarks,
)
from livestock_vision.measurement.measures import MEASURES, Species
from livestock_vision.measurement.overlay import draw_measurement
from livestock_vision.measurement.results import SourceMeasurement
from livestock_vision.measurement.source_index import (
    MEASUREMENTS_FILENAME,
    SOURCE_INDEX_FILENAME,
    SourceEntry,
    write_source_index,
)
from livestock_vision.media.file_types import is_video
from livestock_vision.media.resize import resize_longest_side
from livestock_vision.reports.measurement_report import write_measurement_report, write_placeholder_report
from livestock_vision.reports.page import Section
from livestock_vision.utils.files import write_csv
from livestock_vision.utils.output_directory import REPORT_FILENAME, REPORT_OUTPUTS, OutputDirectory
from livestock_vision.visualization.overlay_writer import OVERLAY_DIRECTORY, OverlayWriter

ANIMALS_FILENAME = "animals.csv"
FRAMES_FILENAME = "frames.csv"
AGREEMENT_FILENAME = "agreement.csv"
OUTPUT_NAMES = (
    MEASUREMENTS_FILENAME,
    ANIMALS_FILENAME,
    LANDMARKS_FILENAME,
    SOURCE_INDEX_FILENAME,
    FRAMES_FILENAME,
    AGREEMENT_FILENAME,
    OVERLAY_DIRECTORY,
    *REPORT_OUTPUTS,
)

MEASUREMENT_COLUMNS = (
    "source",
    "status",
    "reason",
    "unit",
    *MEASURES,
    "cm_per_px",
    "frames_used",
    *(f"{measure}_sd" for measure in MEASURES),
    "species",
    "note",
)
FRAME_COLUMNS = ("source", "frame", "time_s", "used", "reason", *MEASURES)

MAX_REPORT_OVERLAYS = 60
REPORT_OVERLAY_SIZE = 900


class MeasurementWriter:
    """Accumulates the result of each source, and writes the output files.

    The output directory is created by the first write, so a run with no readable source leaves nothing behind.

    Attributes:
        rows: The rows of `measurements.csv`, by source name.
        values: The measures and interval limits of each source that was not rejected, rounded as in `rows`.
        landmarks: The content of `landmarks.json`.
        note: The `note` column: a caveat for species other than horses.
    """

    def __init__(
        self,
        output: OutputDirectory,
        unit: str,
        species: Species,
        animal_names: Mapping[str, str],
        calibrated_measures: Sequence[str],
        draw_overlays: bool,
    ) -> None:
        self.output = output
        self.unit = unit
        self.species = species
        self.animal_names = animal_names
        self.draw_overlays = draw_overlays
        self.note = "" if species == "horse" else f"Landmarks not validated for a {species}"
        self._indirect_measures = [measure for measure in calibrated_measures if measure not in MEASURES]
        self._interval_columns = [f"{measure}_{limit}" for measure in calibrated_measures for limit in ("low", "high")]
        self.rows: dict[str, dict[str, Any]] = {}
        self.values: dict[str, dict[str, float]] = {}
        self.landmarks: dict[str, NamedLandmarks] = {}
        self._source_entries: dict[str, SourceEntry] = {}
        self._frame_rows: list[dict[str, object]] = []
        self._overlay_section = Section("Overlays", column_count=2)
        self._overlay_writer: OverlayWriter | None = None

    @property
    def _value_columns(self) -> list[str]:
        return [*MEASURES, *self._indirect_measures, *self._interval_columns]

    def add_result(self, source: InputSource, result: SourceMeasurement) -> None:
        """Record the rows and landmarks of `source`, and write its overlay."""
        self.rows[source.name] = row = self._build_row(source.name, result)
        self._frame_rows.extend(_build_frame_rows(source.name, result))
        entry = self._source_entries[source.name] = SourceEntry(path=str(source.path), reason=result.reason)
        if result.values:
            self.values[source.name] = {
                column: row[column] for column in self._value_columns if row[column] is not None
            }
        if result.landmarks is not None:
            entry.landmarks = to_named_landmarks(result.landmarks)
            entry.frame_index = result.selected_frames[0].frame_index if is_video(source.path) else None
        if result.status == "ok":
            self.landmarks[source.name] = entry.landmarks
        if self.draw_overlays and result.key_frame is not None:
            self._write_overlay(source, result)

    def write_files(self, report_metadata: dict[str, object], agreements: Mapping[str, Agreement]) -> Path:
        """Write the tables, the landmarks and the report, and return the output directory."""
        directory = self.output.create()
        rows = list(self.rows.values())
        write_csv(directory / MEASUREMENTS_FILENAME, list(rows[0]), rows)
        animal_rows = list(self.build_animal_rows().values())
        if animal_rows:
            write_csv(directory / ANIMALS_FILENAME, list(animal_rows[0]), animal_rows)
        write_source_index(directory, self._source_entries)
        write_landmarks(directory / LANDMARKS_FILENAME, self.landmarks)
        if self._frame_rows:
            write_csv(directory / FRAMES_FILENAME, [*FRAME_COLUMNS, *self._indirect_measures], self._frame_rows)
        if agreements:
            agreement_rows = [
                {"measure": measure, **_round_values(agreement.compute_statistics(), digits=4)}
                for measure, agreement in agreements.items()
            ]
            write_csv(directory / AGREEMENT_FILENAME, list(agreement_rows[0]), agreement_rows)

        species_text = f"{self.species}. {self.note}." if self.note else self.species
        report_metadata = {"Species": species_text, **report_metadata}
        write_measurement_report(
            directory / REPORT_FILENAME, report_metadata, rows, animal_rows, agreements, self._overlay_section
        )
        return directory

    def build_animal_rows(self) -> dict[str, dict[str, Any]]:
        """Return the rows of `animals.csv`, by animal name: the medians over each animal's measured sources."""
        animal_rows = {}
        for source_names in group_sources([name for name in self.rows if name in self.animal_names], self.animal_names):
            source_values = [self.values[name] for name in source_names if name in self.values]
            values = compute_medians(source_values)
            reason = describe_conflict(source_values) if source_values else "None of its sources was measured."
            is_complete = any(self.rows[name]["status"] == "ok" for name in source_names) or {*MEASURES} <= {*values}
            status = "refused" if reason else "ok" if is_complete else "partial"
            animal_name = self.animal_names[source_names[0]]
            animal_rows[animal_name] = {
                "animal": animal_name,
                "status": status,
                "reason": "Some measures are withheld in all of its sources." if status == "partial" else reason,
                "unit": self.unit,
                **_round_values({column: None if reason else values.get(column) for column in self._value_columns}),
                "sources_used": 0 if reason else len(source_values),
            }
        return animal_rows

    def _build_row(self, source_name: str, result: SourceMeasurement) -> dict[str, Any]:
        frames = result.selected_frames
        scales = [frame.scale.cm_per_px for frame in frames if frame.scale.cm_per_px]
        standard_deviations = {
            f"{measure}_sd": std for measure, std in result.standard_deviations.items() if measure in MEASURES
        }
        interval_limits = compute_medians([_flatten_intervals(frame.intervals) for frame in frames])
        return {
            **dict.fromkeys([*MEASUREMENT_COLUMNS, *self._value_columns]),
            "source": source_name,
            "status": result.status,
            "reason": result.reason,
            "unit": self.unit,
            **_round_values(result.values | interval_limits),
            "cm_per_px": float(f"{np.median(scales):.6g}") if scales else None,
            "frames_used": len(frames),
            **_round_values(standard_deviations),
            "species": self.species,
            "note": self.note,
            **({"animal": self.animal_names.get(source_name, "")} if self.animal_names else {}),
        }

    def _write_overlay(self, source: InputSource, result: SourceMeasurement) -> None:
        overlay = draw_measurement(result, self.unit, self.note)
        if self._overlay_writer is None:
            directory = self.output.create()
            # Input discovery skips an overlay directory only if a report is next to it. Without this one, the
            # overlays of an interrupted run would be measured by the next run.
            write_placeholder_report(directory / REPORT_FILENAME)
            self._overlay_writer = OverlayWriter(directory)
        self._overlay_writer.write_image(source, overlay)

        if len(self._overlay_section.images) < MAX_REPORT_OVERLAYS:
            thumbnail = resize_longest_side(overlay, min(max(overlay.shape), REPORT_OVERLAY_SIZE)).pixels
            self._overlay_section.add_image(thumbnail, source.name)
        else:
            self._overlay_section.text = f"The first {MAX_REPORT_OVERLAYS} are shown. All are in {OVERLAY_DIRECTORY}/."


def _build_frame_rows(source_name: str, result: SourceMeasurement) -> list[dict[str, object]]:
    selected_indices = {frame.frame_index for frame in result.selected_frames}
    return [
        {
            "source": source_name,
            "frame": frame.frame_index,
            "time_s": round(frame.time_s or 0, 3),
            "used": "true" if frame.frame_index in selected_indices else "false",
            "reason": frame.reason,
            **_round_values(frame.values),
        }
        for frame in result.sampled_frames
    ]


def _flatten_intervals(intervals: Mapping[str, tuple[float, float]]) -> dict[str, float]:
    lower_limits = {f"{measure}_low": low for measure, (low, _) in intervals.items()}
    return lower_limits | {f"{measure}_high": high for measure, (_, high) in intervals.items()}


def _round_values(values: Mapping[str, float | None], digits: int = 2) -> dict[str, float | None]:
    return {name: None if value is None else round(value, digits) for name, value in values.items()}
