from pathlib import Path

import numpy as np
import pytest

import livestock_vision as lv
from livestock_vision.datasets import writers
from livestock_vision.datasets.formats.coco import open_coco_writer
from livestock_vision.utils.locking import lock_directory
from livestock_vision.utils.output_directory import OutputDirectory
from tests.support.annotation_files import (
    IMAGE,
    YOLO_FILES,
    make_coco_content,
    read_directory_files,
    write_files,
    write_noise_image,
)
from tests.support.file_size_limit import limit_file_size
from tests.support.shapes import make_instances, make_random_mask

FORMAT_NAMES = ["coco", "yolo", "labelme"]


def read_canonical_samples(root):
    """Return each sample's image digest, split and masks, independent of file names and order."""
    canonical_samples = []
    for sample in lv.read_dataset(root).samples:
        rle_counts = [mask.counts for mask in sample.instances.masks]
        annotations = sorted(zip(sample.instances.class_names, rle_counts, strict=True))
        canonical_samples.append((sample.digest, str(sample.split), annotations))
    return sorted(canonical_samples)


@pytest.mark.slow
@pytest.mark.parametrize(
    "dataset_name",
    [
        "roboflow-coco",
        "cvat-coco",
        "labelme-groups",
        "labelme-embedded",
        "labelme-shapes",
        "x-anylabeling",
        "isat",
        "yolo-seg",
        "yolo-boxes",
    ],
)
def test_convert_preserves_real_tool_exports(real_data_directory, dataset_name):
    root = real_data_directory / "formats" / dataset_name
    expected_samples = read_canonical_samples(root)
    for format_name in FORMAT_NAMES:
        assert read_canonical_samples(lv.convert(root, format_name).folder) == expected_samples


@pytest.mark.parametrize("seed", range(3))
def test_round_trip_through_all_formats_is_lossless(seed):
    rng = np.random.default_rng(seed)
    classes = {"no": 1, "鹿 antler": 4, "a: <b>": 9}
    root = Path("data")
    for split in ("train", "val"):
        with open_coco_writer(root / split / "labels.json", classes) as writer:
            for index, name in enumerate(["a.jpg", "a.png", "pen 2/a.b.jpg", "é.webp"]):
                size = tuple(rng.integers(20, 90, 2).tolist())
                write_noise_image(root / split / name, size)
                masks = [make_random_mask(rng, *size) for _ in range(2 * index)]
                writer.add_image(name, size)
                writer.add_instances(make_instances(masks, size, rng.integers(3, size=len(masks)), list(classes)))
    expected_samples = read_canonical_samples(root)
    assert len(expected_samples) == 8

    for format_name in ("yolo", "labelme", "coco"):
        result = lv.convert(root, format_name)
        root = result.folder
        assert read_canonical_samples(root) == expected_samples
        has_merged_rings = any(issue.kind == "bridged" for issue in result.not_kept)
        assert has_merged_rings == (format_name == "yolo")


def test_convert_reports_dropped_and_renamed_data():
    files = {
        "a.jpg": IMAGE,
        "a.png": IMAGE,
        "x.json": make_coco_content(keypoints=[1, 1, 2]),
        "y.json": make_coco_content("a.png", segmentation=[], bbox=[1, 1, 5, 5]),
    }
    write_files("data", files)
    messages = " ".join(str(issue) for issue in lv.convert("data", "labelme").not_kept)
    assert "keypoints" in messages
    assert "a_.png" in messages
    assert "1 boxes" in messages


def test_convert_writes_only_inside_output_directory(tmp_path, run_cli):
    write_files(tmp_path, {"outside.jpg": IMAGE, "project/train/x.json": make_coco_content("../../outside.jpg")})
    initial_paths = set(tmp_path.rglob("*"))
    for output_directory in ("project/train", "project/train/copy", "project"):
        result = run_cli("convert", "project/train", "--to", "yolo", "--out", output_directory, "--overwrite", "true")
        result.assert_error("--out")
    assert run_cli("convert", "project/train", "--to", "labelme", "--out", "out").exit_code == 0
    assert all(path.is_relative_to(tmp_path / "out") for path in set(tmp_path.rglob("*")) - initial_paths)
    assert len(lv.read_dataset("out").samples) == 1


def test_convert_rejects_default_output_inside_dataset(run_cli):
    write_files(".", YOLO_FILES)
    run_cli("convert", ".", "--to", "coco").assert_error("--out")
    assert not Path("runs").exists()


def test_overwrite_deletes_previous_conversion_and_keeps_user_files(dataset_directory):
    user_names = ["images/a.jpg", "labels/a.txt", "train/notes.txt", "train/images/b.jpg", "data.yaml"]
    write_files("out", dict.fromkeys(user_names, "user content"))
    user_files = read_directory_files("out")

    lv.convert(dataset_directory, "coco", "out", overwrite=True)
    lv.convert(dataset_directory, "labelme", "out", overwrite=True)
    assert user_files.items() <= read_directory_files("out").items()
    assert not list(Path("out").rglob("_annotations.coco.json"))

    lv.convert(dataset_directory, "yolo", "out", overwrite=True)
    replaced_paths = {path for path, content in user_files.items() if path.read_bytes() != content}
    assert replaced_paths == {Path("out/data.yaml")}
    assert not list(Path("out").rglob("*.json"))


def test_convert_rejects_locked_output_directory(dataset_directory, run_cli, tmp_path):
    with lock_directory(tmp_path):
        run_cli("convert", dataset_directory, "--out", tmp_path, "--overwrite", "true").assert_error("in use")


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
@pytest.mark.parametrize("has_user_file", [False, True])
def test_full_disk_gives_one_error_and_no_partial_output(run_cli, format_name, has_user_file):
    write_files("data", YOLO_FILES)
    # The second image exceeds the file size limit, so the first sample is complete when writing fails.
    write_noise_image(Path("data/y/b.jpg"), (200, 300))
    if has_user_file:
        write_files("out", {"images/notes.md": "user content"})
    initial_paths = set(Path().rglob("*"))

    with limit_file_size(10_000):
        result = run_cli("convert", "data", "--to", format_name, "--out", "out", "--overwrite", "true")
    result.assert_error("b.jpg")
    assert set(Path().rglob("*")) == initial_paths


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_output_of_killed_conversion_is_rejected(dataset_directory, monkeypatch, run_cli, format_name):
    copy_file = writers.copy_file

    def copy_until_validation_split(source, destination, **options):
        if source.parent.name == "val":
            raise KeyboardInterrupt
        copy_file(source, destination, **options)

    with monkeypatch.context() as patch:
        patch.setattr(writers, "copy_file", copy_until_validation_split)
        # A killed process does not clean up.
        patch.setattr(OutputDirectory, "discard_outputs", lambda self: None)
        with pytest.raises(KeyboardInterrupt):
            lv.convert(dataset_directory, format_name, "out")
    run_cli("inspect", "out").assert_error("incomplete", "--overwrite")
    run_cli("inspect", "out/train").assert_error("incomplete")

    lv.convert(dataset_directory, format_name, "out", overwrite=True)
    assert read_canonical_samples("out") == read_canonical_samples(dataset_directory)
