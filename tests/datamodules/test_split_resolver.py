import pytest

import livestock_vision as lv
from livestock_vision.datamodules.split_resolver import SplitResolver
from livestock_vision.datasets.signatures import compute_signature
from livestock_vision.datasets.split_records import build_split_record
from livestock_vision.evaluation.evaluator import DatasetEvaluation
from livestock_vision.training.evaluation_notes import collect_evaluation_notes
from tests.support.architectures import make_metadata
from tests.support.images import make_dataset, make_image
from tests.support.shapes import make_ellipse_mask, make_instances


def create_resolver(images_by_name, seed=0):
    dataset = make_dataset(images_by_name)
    for sample in dataset.samples:
        sample.instances = make_instances([make_ellipse_mask((4, 4), 2, 2, 3, 3)], (4, 4), [0], ("pig",))
    return dataset, SplitResolver(dataset, (7, 1, 2), seed, group_by=None, fold=None)


def make_videos(video_count, frame_count):
    return {
        f"{video}_frame{index}.jpg": make_image(100 * video + index)
        for video in range(video_count)
        for index in range(frame_count)
    }


def record_run(images_by_name):
    """Return the metadata of a run on these images."""
    dataset, resolver = create_resolver(images_by_name)
    resolver.resolve()
    metadata = make_metadata("MPDFDetSeg")
    metadata.validation_ap = 0.5
    metadata.split = build_split_record(dataset)
    metadata.time_range_splits = dataset.time_range_splits
    metadata.training_signatures = {sample.digest: compute_signature(sample) for sample in dataset.get_samples("train")}
    metadata.trained_on = list(metadata.training_signatures)
    return metadata


def collect_test_notes(images_by_name, metadata):
    dataset, resolver = create_resolver(images_by_name)
    resolver.restore(metadata, resume=False)
    summary = {"split": "test", "image_size": metadata.image_size}
    evaluation = DatasetEvaluation(dataset.get_samples("test"), [], None, summary)
    return collect_evaluation_notes(evaluation, dataset, metadata, "test", group_by=None)


@pytest.mark.parametrize("is_loaded_after_setup", [False, True])
def test_new_frames_follow_their_video_in_fine_tuning(is_loaded_after_setup):
    metadata = record_run(make_videos(10, 1))
    dataset, resolver = create_resolver(make_videos(10, 3), seed=1)
    if is_loaded_after_setup:
        resolver.resolve()
        resolver.restore(metadata, resume=False)
    else:
        resolver.resolve(metadata)
    expected_splits = {(name[0], split) for name, (split, *_) in metadata.split.items()}
    assert {(sample.name[0], sample.split) for sample in dataset.samples} == expected_splits
    assert dataset.problems == []


def test_renamed_copies_of_training_images_stay_in_train():
    metadata = record_run(make_videos(10, 1))
    dataset, resolver = create_resolver({f"{video}x.jpg": make_image(100 * video) + 5 for video in range(12)}, seed=1)
    resolver.resolve(metadata)
    assert {name[0] + "x.jpg" for name in metadata.trained_on} <= {
        sample.name for sample in dataset.get_samples("train")
    }


def test_missing_signatures_are_recovered_from_reencoded_dataset():
    images = make_videos(10, 1)
    metadata = record_run(images)
    expected_signatures, metadata.training_signatures = metadata.training_signatures, {}
    assert "no signatures of 7 training images" in collect_test_notes({"test/a.jpg": make_image(1)}, metadata)[0]

    dataset, resolver = create_resolver(images)
    for sample in dataset.samples:
        sample.digest += "re-encoded"
    resolver.restore(metadata, resume=False)
    assert metadata.training_signatures == expected_signatures


def test_missing_signatures_are_recovered_from_training_directory(dataset_directory):
    sample = lv.read_dataset(dataset_directory).samples[0]
    metadata = make_metadata("MPDFDetSeg")
    metadata.trained_on = [sample.digest]
    metadata.config = {"data": {"init_args": {"root": str(dataset_directory)}}}
    create_resolver(make_videos(5, 1))[1].resolve(metadata)
    assert metadata.training_signatures == {sample.digest: compute_signature(sample)}


def test_restored_time_ranges_are_noted():
    images = make_videos(2, 10)
    [note] = collect_test_notes(images, record_run(images))
    assert "time ranges of the training videos" in note


def test_leak_between_predefined_splits_is_noted():
    names = ["train/a_frame1.jpg", "val/b.jpg", "test/a_frame2.jpg", "test/c.jpg"]
    images = {name: make_image(index) for index, name in enumerate(names)}
    [note] = collect_test_notes(images, record_run(images))
    assert (
        "1 of the 2 scored images" in note
        and "test/a_frame2.jpg and train/a_frame1.jpg are from the same video" in note
    )
