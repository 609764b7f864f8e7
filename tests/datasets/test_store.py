import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import livestock_vision as lv
from livestock_vision.datasets.file_index import FileIndex
from livestock_vision.datasets.store import (
    Annotation,
    AnnotationRecord,
    AnnotationStore,
    RecordState,
    StaleRevisionError,
)
from livestock_vision.utils.stored_formats import NewerFormatError
from livestock_vision.utils.text import UnreadableFileError
from tests.support.annotation_files import list_issue_kinds, read_directory_files

IMAGE_SIZE = 90, 120
FORMAT_1_RECORD = (
    '{"format_version": 1, "state": "done", "height": 4, "width": 6, "image_bytes": 1, "doubt": 0.25, '
    '"proposed_by": "abc", "labels": [{"name": "pig", "mask": "5220;", "model": "m", "score": 0.5}, '
    '{"name": "pig", "mask": "02f0", "box": [0.0, 0.0, 1.0, 2.0], "crowd": true}]}\n'
)


def make_mask():
    """Return a mask with a hole and two components."""
    array = np.zeros(IMAGE_SIZE, bool)
    array[10:40, 10:40] = True
    array[20:30, 20:30] = False
    array[60:70, 80:90] = True
    return lv.Mask.from_array(array)


ANNOTATION = Annotation("sow", make_mask())


@pytest.fixture
def dataset_root(dataset_directory):
    return Path(shutil.copytree(dataset_directory, "data")).resolve()


def open_store(root):
    return AnnotationStore(FileIndex(Path(root).resolve()))


def save_record(root, name_suffix, state=RecordState.DONE, annotation=ANNOTATION):
    """Save a record for the image whose name ends in `name_suffix`, as a new labeling session would."""
    store = open_store(root)
    store.relocate_moved_records()
    images = {store.file_index.get_relative_name(path): path for path in store.file_index.images}
    name = next(name for name in images if name.endswith(name_suffix))
    record = AnnotationRecord(IMAGE_SIZE, state, [] if state == RecordState.EMPTY else [annotation])
    store.write_record(name, images[name], record, store.get_revision(name))


def read_samples_by_filename(root):
    return {Path(sample.name).name: sample for sample in lv.read_dataset(root).samples}


def assert_has_saved_annotation(sample):
    assert sample.instances.class_names == [ANNOTATION.name]
    assert sample.instances.masks == (ANNOTATION.mask,)


@pytest.fixture
def format_1_record_path():
    Image.new("RGB", (6, 4)).save("a.png")
    path = Path("livestock-labels/photos/a.png.json")
    path.parent.mkdir(parents=True)
    path.write_text(FORMAT_1_RECORD)
    return path


@pytest.mark.usefixtures("format_1_record_path")
def test_format_1_is_readable():
    [sample] = lv.read_dataset(".").samples
    assert np.argwhere(sample.instances.masks[0].dense()).tolist() == [[1, 1], [1, 2], [2, 1], [2, 2]]
    assert sample.instances.class_names == ["pig"]
    assert len(sample.crowds) == 1
    assert sample.is_model_labelled


def test_format_1_is_written_unchanged(format_1_record_path):
    one_byte_file = Path("one_byte")
    one_byte_file.write_bytes(b"0")
    store = open_store(".")
    record = store.read_record("a.png")
    format_1_record_path.unlink()
    store.write_record("a.png", one_byte_file, record, "")
    assert format_1_record_path.read_text() == FORMAT_1_RECORD


def test_class_list_round_trip_and_validation():
    store = open_store(".")
    class_list = store.read_class_list()
    assert class_list.classes == []
    class_list.classes = ["sow", "돼지"]
    store.write_class_list(class_list)
    assert store.read_class_list().classes == ["sow", "돼지"]

    path = store.directory / "classes.json"
    path.write_text('{"format_version": 1, "classes": "sow"}')
    with pytest.raises(UnreadableFileError, match="not a valid class list"):
        store.read_class_list()
    path.write_text('{"format_version": 2}')
    with pytest.raises(NewerFormatError):
        store.read_class_list()


@pytest.mark.parametrize("format_name", ["coco", "yolo", "labelme"])
def test_record_overrides_external_annotations(dataset_directory, format_name):
    root = lv.convert(dataset_directory, format_name, "external").folder
    external_files = read_directory_files(root)
    external_samples = read_samples_by_filename(root)
    save_record(root, "val-001.jpg")
    save_record(root, "train-000.jpg", RecordState.EMPTY)
    save_record(root, "train-001.jpg", RecordState.STARTED)
    save_record(root, "train-002.jpg", RecordState.PROPOSED)

    samples = read_samples_by_filename(root)
    assert external_samples.keys() - samples.keys() == {"train-001.jpg"}
    assert_has_saved_annotation(samples["val-001.jpg"])
    assert samples["val-001.jpg"].split == "val"
    assert len(samples["train-000.jpg"].instances) == 0
    # A proposal never overrides annotations from another tool.
    for filename in ("test-000.jpg", "train-002.jpg"):
        assert samples[filename].instances.masks == external_samples[filename].instances.masks
    assert list_issue_kinds(lv.read_dataset(root)) == ["unfinished"]
    assert external_files.items() <= read_directory_files(root).items()


def test_parent_and_subdirectory_use_same_records(dataset_root):
    save_record(dataset_root / "val", "val-000.jpg")
    save_record(dataset_root, "test-000.jpg")
    assert_has_saved_annotation(read_samples_by_filename(dataset_root)["val-000.jpg"])
    assert_has_saved_annotation(read_samples_by_filename(dataset_root / "test")["test-000.jpg"])

    save_record(dataset_root, "val-000.jpg", RecordState.EMPTY)
    save_record(dataset_root / "test", "test-000.jpg", RecordState.EMPTY)
    assert len(read_samples_by_filename(dataset_root / "val")["val-000.jpg"].instances) == 0
    assert len(read_samples_by_filename(dataset_root)["test-000.jpg"].instances) == 0


def test_record_matches_moved_image_but_not_another_with_same_filename(dataset_directory):
    for directory_name, filename in (("a", "train-000.jpg"), ("b", "train-001.jpg")):
        Path("pens", directory_name).mkdir(parents=True)
        shutil.copyfile(dataset_directory / "train" / filename, f"pens/{directory_name}/1.jpg")
    save_record("pens", "a/1.jpg")

    Path("pens/a").rename("pens/train")
    [sample] = lv.read_dataset("pens").samples
    assert (sample.name, sample.split) == ("train/1.jpg", "train")
    assert_has_saved_annotation(sample)

    shutil.rmtree("pens/train")
    dataset = lv.read_dataset("pens")
    assert not dataset.samples
    assert list_issue_kinds(dataset) == ["missing_image", "unlabelled_image"]


def test_new_image_at_path_of_moved_image_gets_separate_record(dataset_directory):
    root = Path("pens")
    (root / "old").mkdir(parents=True)
    shutil.copyfile(dataset_directory / "train/train-000.jpg", root / "1.jpg")
    save_record(root, "1.jpg")
    (root / "1.jpg").rename(root / "old/1.jpg")
    shutil.copyfile(dataset_directory / "train/train-001.jpg", root / "1.jpg")
    assert [sample.name for sample in lv.read_dataset(root).samples] == ["old/1.jpg"]

    save_record(root, "1.jpg", RecordState.EMPTY)
    new_sample, moved_sample = lv.read_dataset(root).samples
    assert len(new_sample.instances) == 0
    assert_has_saved_annotation(moved_sample)

    shutil.copyfile(dataset_directory / "train/train-002.jpg", root / "old/1.jpg")
    assert [(issue.file, issue.kind) for issue in lv.read_dataset(root).problems] == [("old/1.jpg", "changed_image")]


def test_write_record_is_idempotent_and_rejects_stale_revision(dataset_root):
    first_store = open_store(dataset_root)
    second_store = open_store(dataset_root)
    name = "val/val-000.jpg"
    record = AnnotationRecord(IMAGE_SIZE, RecordState.DONE, [ANNOTATION])
    revision = first_store.write_record(name, dataset_root / name, record, "")
    assert first_store.write_record(name, dataset_root / name, record, "") == revision
    with pytest.raises(StaleRevisionError):
        second_store.write_record(name, dataset_root / name, AnnotationRecord(IMAGE_SIZE, RecordState.EMPTY), "")
    assert_has_saved_annotation(read_samples_by_filename(dataset_root)["val-000.jpg"])


@pytest.mark.parametrize(("format_name", "expected_count"), [("coco", 1), ("labelme", 1), ("yolo", 21)])
def test_model_provenance_survives_conversion(dataset_root, format_name, expected_count):
    save_record(dataset_root, "val-000.jpg", annotation=Annotation("pig", make_mask(), model="ICNet 1234"))
    samples = read_samples_by_filename(lv.convert(dataset_root, format_name).folder)
    assert sum(sample.is_model_labelled for sample in samples.values()) == expected_count
    assert samples["val-000.jpg"].fields == {"model_labelled": "ICNet 1234"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_substrings"),
    [
        ("}]}", "", ["val-000.jpg.json", "not valid JSON"]),
        ('"mask": "', '"mask": "99', ["val-000.jpg.json", "run lengths"]),
        ('"mask": "', '"unknown": "', ["val-000.jpg.json", "`mask` or a `box`"]),
        ('"done"', '"Done"', ["val-000.jpg.json", "'Done'"]),
        ('"format_version": 1', '"format_version": 2', ["format version 2", "Upgrade"]),
    ],
)
def test_fit_rejects_corrupt_or_newer_record(dataset_root, run_cli, old_text, new_text, expected_substrings):
    save_record(dataset_root, "val-000.jpg")
    path = dataset_root / "livestock-labels/photos/val/val-000.jpg.json"
    path.write_text(path.read_text().replace(old_text, new_text))
    run_cli("fit", "--data.root", dataset_root).assert_error(*expected_substrings)


@pytest.mark.slow
def test_fit_rejects_image_resized_after_annotation(dataset_root, run_cli):
    save_record(dataset_root, "val-000.jpg")
    Image.new("RGB", (60, 45)).save(dataset_root / "val/val-000.jpg")
    run_cli("fit", "--data.root", dataset_root).assert_error("val-000.jpg", "resized")


@pytest.mark.slow
def test_fit_rejects_dataset_without_finished_records(dataset_directory, run_cli):
    Path("pen").mkdir()
    shutil.copy(dataset_directory / "val/val-000.jpg", "pen")
    run_cli("fit", "--data.root", "pen").assert_error("livestock label")
    save_record("pen", "val-000.jpg", RecordState.STARTED)
    run_cli("fit", "--data.root", "pen").assert_error("not marked done", "val-000.jpg")
