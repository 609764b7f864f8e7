import pytest

import livestock_vision as lv
from livestock_vision.datasets.file_index import FileIndex
from livestock_vision.datasets.store import AnnotationRecord, AnnotationStore, RecordState
from tests.support.annotation_files import (
    IMAGE_SIZE,
    create_dataset,
    list_issue_kinds,
    make_coco_content,
    write_noise_image,
)

YOLO_LINE = "0 0.1 0.1 0.6 0.1 0.6 0.6 0.1 0.6"


def make_predictions(*file_names):
    """Return a COCO file with a detection in the first image, and none in the others."""
    content = make_coco_content(file_names[0], score=0.8)
    content["images"] += [content["images"][0] | {"id": name, "file_name": name} for name in file_names[1:]]
    return content


@pytest.fixture
def root(tmp_path):
    for name in "abc":
        write_noise_image(tmp_path / "data" / f"{name}.jpg")
    return tmp_path / "data"


@pytest.mark.parametrize("labels", [{"z.json": make_coco_content()}, {"a.txt": YOLO_LINE, "classes.txt": "pig"}])
@pytest.mark.parametrize("has_detections", [True, False])
def test_predictions_do_not_replace_or_extend_annotations(root, labels, has_detections):
    predictions = make_predictions("a.jpg", "b.jpg", "c.jpg") | {"info": {"threshold": 0.3}}
    if not has_detections:
        predictions["annotations"] = []
    dataset = create_dataset(root, labels | {"predictions.json": predictions})
    assert [(sample.name, len(sample.instances)) for sample in dataset.samples] == [("a.jpg", 1)]
    assert not dataset.samples[0].is_model_labelled
    assert "ignored_predictions" in list_issue_kinds(dataset)


def test_scored_yolo_files_do_not_extend_annotations(root):
    dataset = create_dataset(root, {"a.txt": YOLO_LINE, "b.txt": f"{YOLO_LINE} 0.87", "classes.txt": "pig"})
    assert [sample.name for sample in dataset.samples] == ["a.jpg"]
    assert "ignored_predictions" in list_issue_kinds(dataset)


def test_corrected_predictions_are_annotations(root):
    corrected = make_predictions("b.jpg", "c.jpg")
    corrected["annotations"] += make_coco_content(image_id="c.jpg", id=2)["annotations"]
    dataset = create_dataset(root, {"first.json": make_coco_content(), "second.json": corrected})
    assert [sample.is_model_labelled for sample in dataset.samples] == [False, True, False]


def test_predictions_alone_are_marked_and_accepted_by_convert(root):
    dataset = create_dataset(root, {"predictions.json": make_predictions("a.jpg", "b.jpg")})
    assert [sample.is_model_labelled for sample in dataset.samples] == [True, True]
    assert "predictions" in list_issue_kinds(dataset)
    lv.convert(root, to="coco", out="accepted")
    accepted = lv.read_dataset("accepted")
    assert [sample.is_model_labelled for sample in accepted.samples] == [True, True]
    assert "predictions" not in list_issue_kinds(accepted)


def test_unreviewed_predictions_do_not_mix_with_reviewed_images(root):
    create_dataset(root, {"predictions.json": make_predictions("a.jpg", "b.jpg")})
    store = AnnotationStore(FileIndex(root))
    record = AnnotationRecord(IMAGE_SIZE, RecordState.EMPTY)
    store.write_record("b.jpg", root / "b.jpg", record, store.get_revision("b.jpg"))
    dataset = lv.read_dataset(root)
    assert [sample.name for sample in dataset.samples] == ["b.jpg"]
    assert sorted(path.name for path in dataset.unlabeled_paths) == ["a.jpg", "c.jpg"]
    assert "ignored_predictions" in list_issue_kinds(dataset)


@pytest.mark.usefixtures("skip_plot_rendering")
def test_scoring_against_predictions_is_stated(root):
    create_dataset(root, {"predictions.json": make_predictions("a.jpg", "b.jpg")})
    notes = lv.score(root / "predictions.json", root, threshold=0.5).metrics["notes"]
    assert any("2 of these 2 images is model-labelled (predictions.json)" in note for note in notes)
