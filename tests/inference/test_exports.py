"""The export directory's format, on placeholder graphs. `tests/commands/test_export.py` tests real exports."""

import json
import os
from pathlib import Path

import pytest

import livestock_vision as lv
from livestock_vision.inference.exports import attach_data_record, load_export, restore_filenames, write_manifest
from livestock_vision.networks.stages import StageName
from tests.support.architectures import make_metadata

GRAPH_FILE = "graphs/extract_features.onnx"
SPLIT = {"pen/a.jpg": ["train", "digest", "0"]}
SIGNATURES = {"digest": "A" * 342 + "=="}


@pytest.fixture
def export_directory(tmp_path):
    directory = tmp_path / "export"
    graph_path = directory / GRAPH_FILE
    graph_path.parent.mkdir(parents=True)
    graph_path.write_bytes(b"placeholder graph")
    metadata = make_metadata("ICNet", classes={"sow": 1, "piglet": 2})
    metadata.split = SPLIT
    metadata.training_signatures = SIGNATURES
    metadata.time_range_splits = ["val"]
    graph_paths = {StageName.EXTRACT_FEATURES: graph_path}
    write_manifest(directory, metadata, runtime="onnx", graph_paths=graph_paths, precisions=["fp32"], checks={})
    return directory


def update_manifest(directory, **changes):
    path = Path(directory, "export.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes, sort_keys=True))


def test_edited_manifest_keeps_class_order(export_directory):
    update_manifest(export_directory, threshold=1)
    predictor = lv.load(export_directory)
    assert predictor.names == ("sow", "piglet")
    assert predictor.threshold == 1


def test_data_record_has_signatures_and_time_ranges(export_directory):
    metadata = attach_data_record(load_export(export_directory)[1], export_directory)
    assert (metadata.training_signatures, metadata.time_range_splits) == (SIGNATURES, ["val"])


def test_data_record_hashes_filenames(export_directory):
    _, metadata = load_export(export_directory)
    hashed_split = attach_data_record(metadata, export_directory).split
    assert "pen/a.jpg" not in hashed_split
    assert restore_filenames(hashed_split, ["pen/a.jpg", "pen/b.jpg"]) == SPLIT


@pytest.mark.parametrize(
    ("changes", "expected_substrings"),
    [
        ({"format_version": 3}, ["format version 3", "Upgrade"]),
        ({"format_version": 1, "checksums": None}, ["checksums"]),
        ({"format_version": 1, "checksums": {"data.json": 1}}, ["no graph"]),
        ({"threshold": "high"}, ["threshold"]),
        ({"count_threshold": float("nan")}, ["count_threshold"]),
        ({"graphs": {}}, ["no graph"]),
        ({"checksums": {"data.json": 1}}, ["checksums", GRAPH_FILE]),
        ({"image_size": 100}, ["image_size"]),
        ({"precisions": []}, ["precisions"]),
        ({"class_order": ["cow"]}, ["class_order"]),
        ({"network_options": {}}, ["proposals"]),
        ({"network": "FutureNet"}, ["FutureNet", "Upgrade"]),
    ],
)
def test_invalid_manifest_is_rejected(changes, expected_substrings, export_directory, dataset_directory, run_cli):
    update_manifest(export_directory, **changes)
    run_cli("count", dataset_directory / "test", "--ckpt_path", export_directory).assert_error(*expected_substrings)


@pytest.mark.parametrize(
    ("filename", "expected_substrings"),
    [(GRAPH_FILE, ["graphs", "missing", "Copy"]), ("export.json", ["export.json", "Copy"])],
)
def test_missing_file_is_rejected(filename, expected_substrings, export_directory, dataset_directory, run_cli):
    (export_directory / filename).unlink()
    run_cli("count", dataset_directory / "test", "--ckpt_path", export_directory).assert_error(*expected_substrings)


@pytest.mark.parametrize(
    ("filename", "expected_substrings"),
    [(GRAPH_FILE, ["graphs", "truncated", "Copy"]), ("export.json", ["export.json", "not valid JSON"])],
)
def test_truncated_file_is_rejected(filename, expected_substrings, export_directory, dataset_directory, run_cli):
    os.truncate(export_directory / filename, 5)
    run_cli("count", dataset_directory / "test", "--ckpt_path", export_directory).assert_error(*expected_substrings)
