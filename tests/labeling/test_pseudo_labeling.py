import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import livestock_vision as lv
from livestock_vision.datasets.synthetic import generate_pen_image, write_synthetic_dataset
from livestock_vision.inference.frames import FrameStatus
from livestock_vision.inference.sources import find_sources
from livestock_vision.labeling import pseudo_labeling
from livestock_vision.labeling.pseudo_labeling import SourceSelector, label_samples, require_instances
from livestock_vision.media.discovery import PSEUDO_LABEL_MARKER
from livestock_vision.media.images import write_jpeg
from tests.support.lane import FPS, write_video

FRAME_SECONDS = 1 / FPS


def generate_images(count, seed=100):
    rng = np.random.default_rng(seed)
    return [generate_pen_image(rng, (120, 160))[0] for _ in range(count)]


def select_samples(dataset, source="source", group_by=None, seconds=FRAME_SECONDS, max_frames=100):
    selector = SourceSelector(dataset, [], group_by, Path("staging"))
    return selector.select_samples(find_sources(source, include_videos=True), [Path(source)], seconds, max_frames)


def list_names(samples):
    return [sample.name for sample in samples]


@pytest.fixture
def dataset(dataset_directory):
    Path("source").mkdir()
    return lv.read_dataset(dataset_directory)


def test_similar_and_blurred_frames_are_dropped(dataset):
    first_image, second_image = generate_images(2)
    write_video("source/pen.avi", [first_image, first_image, np.zeros_like(first_image), second_image])
    selection = select_samples(dataset)
    assert list_names(selection.unlabeled_samples) == ["pen_frame_000000.jpg", "pen_frame_000003.jpg"]
    assert +selection.excluded_counts == {"blurred_or_similar": 2}


def test_max_frames_lengthens_interval_and_bounds_frames(dataset):
    images = generate_images(12)
    write_video("source/a.avi", images[:9])
    selection = select_samples(dataset, max_frames=3)
    assert list_names(selection.unlabeled_samples) == [f"a_frame_{index:06}.jpg" for index in (0, 3, 6)]

    shutil.rmtree("staging")
    write_video("source/b.avi", images[9:])
    selection = select_samples(dataset, max_frames=1)
    assert len(selection.unlabeled_samples) == 1 and selection.excluded_counts["over_limit"] == 1


@pytest.mark.parametrize("name", ["test/images/Pen day_frame_000120.jpg", "test/pen-day_mp4-12_jpg.rf.0a1b.jpg"])
def test_video_and_frames_named_like_held_out_frame_are_excluded(dataset, name):
    dataset.get_samples("test")[0].name = name
    images = generate_images(4)
    write_video("source/pen-day.avi", images[:2])
    write_jpeg(Path("source/stills/pen-day_frame_000500.jpg"), images[2])
    write_video("source/pen-night.avi", images[3:])
    selection = select_samples(dataset)
    assert list_names(selection.unlabeled_samples) == ["pen-night_frame_000000.jpg"]
    assert +selection.excluded_counts == {"held_out": 3}


@pytest.mark.parametrize("has_frame_index", [False, True])
def test_renamed_video_with_unsampled_held_out_frame_is_excluded(dataset, monkeypatch, has_frame_index):
    held_out_sample = dataset.get_samples("val")[0]
    if has_frame_index:
        held_out_sample.name = "val/original_frame_000003.jpg"
        monkeypatch.setattr(pseudo_labeling, "MAX_PROBED_FRAMES", 1)
    write_video("source/renamed.avi", [*generate_images(3), held_out_sample.read_image(), *generate_images(1, seed=5)])
    selection = select_samples(dataset, seconds=2 * FRAME_SECONDS)
    assert not selection.unlabeled_samples and +selection.excluded_counts == {"held_out": 3}


def test_pseudo_labels_of_earlier_run_are_rejected(dataset):
    write_synthetic_dataset(Path("source"), {"": 1}, (120, 160), seed=7)
    Path("source", PSEUDO_LABEL_MARKER).touch()
    with pytest.raises(lv.InputError, match="holds the pseudo-labels"):
        select_samples(dataset)


def test_copies_are_excluded(dataset):
    [image] = generate_images(1)
    write_jpeg(Path("source/a.jpg"), image)
    write_jpeg(Path("source/b.jpg"), image)
    write_jpeg(Path("source/mirrored.jpg"), dataset.get_samples("val")[0].read_image()[:, ::-1])
    shutil.copy(dataset.get_samples("train")[0].path, "source/trained.jpg")
    selection = select_samples(dataset)
    assert list_names(selection.unlabeled_samples) == ["a.jpg"]
    assert +selection.excluded_counts == {"duplicate": 1, "held_out": 1, "in_train_split": 1}


@pytest.mark.parametrize(("group_by", "unknown_count"), [(r"stall\d+", 1), ("folder", 0)])
def test_held_out_groups_are_excluded(dataset, group_by, unknown_count):
    for sample in dataset.samples:
        sample.name = f"stall{1 if sample.split == 'train' else 2}/{sample.path.name}"
    for name, image in zip(("stall1", "stall2", "other"), generate_images(3), strict=True):
        write_jpeg(Path("source", name, "image.jpg"), image)
    selection = select_samples(dataset, group_by=group_by)
    assert len(selection.unlabeled_samples) == 2 - unknown_count
    assert (selection.excluded_counts["held_out"], selection.excluded_counts["unknown_group"]) == (1, unknown_count)
    assert not select_samples(dataset, "source/stall2", group_by).unlabeled_samples


def test_annotated_source_keeps_annotations_and_held_out_splits(dataset):
    write_synthetic_dataset(Path("source"), {"train": 2, "test": 1}, (90, 120), seed=9)
    write_jpeg(Path("source/new.jpg"), generate_images(1)[0])
    selection = select_samples(dataset)
    expected_samples = lv.read_dataset("source").get_samples("train")
    assert [sample.fingerprint for sample in selection.annotated_samples] == [
        sample.fingerprint for sample in expected_samples
    ]
    assert not any(sample.is_model_labelled for sample in selection.annotated_samples)
    assert list_names(selection.unlabeled_samples) == ["new.jpg"]
    assert +selection.excluded_counts == {"held_out": 1}

    dataset.classes = {"deer": 1}
    with pytest.raises(lv.InputError, match="have the classes pig, but the model has deer"):
        select_samples(dataset)


def test_label_samples_keeps_confident_and_empty_images(dataset, monkeypatch):
    def create_result(scores, status=FrameStatus.OK):
        masks = np.ones((len(scores), 4, 4), bool)
        return SimpleNamespace(
            status=status, predictions=lv.Instances.from_arrays(masks, [0] * len(scores), ["pig"], scores)
        )

    results = [
        create_result([0.95, 0.9, 0.2]),
        create_result([]),
        create_result([0.52, 0.5, 0.45]),
        create_result([0.4]),
        create_result([], FrameStatus.BLACK),
    ]
    monkeypatch.setattr(pseudo_labeling, "predict_sources", lambda *arguments: results)
    selection = pseudo_labeling.SourceSelection(unlabeled_samples=dataset.samples[:5])
    teacher = SimpleNamespace(threshold=0.5, with_view_checks=lambda _: None)
    label_samples(selection, teacher, "teacher", max_uncertainty=0.4)
    assert [len(sample.instances) for sample in selection.pseudo_labeled_samples] == [2, 0]
    assert selection.excluded_counts == {"uncertain": 2, "blank": 1}

    del selection.pseudo_labeled_samples[0]
    with pytest.raises(lv.InputError, match="1 with no detection; 1 blank; 2 above --max_uncertainty"):
        require_instances(selection)
