import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import livestock_vision as lv
from livestock_vision.datasets.store import Annotation, AnnotationRecord, RecordState
from livestock_vision.labeling.project import LabelingProject, MissingRecordState
from tests.support.annotation_files import create_dataset, make_coco_content, write_noise_image
from tests.support.labeling import IMAGE_SIZE
from tests.support.shapes import make_random_mask

# A ring and a separate rectangle.
RING_PIXELS = np.zeros(IMAGE_SIZE, bool)
RING_PIXELS[10:40, 10:40] = True
RING_PIXELS[20:30, 20:30] = False
RING_PIXELS[60:70, 80:90] = True
RING_ANNOTATION = Annotation("sow", lv.Mask.from_array(RING_PIXELS))


@pytest.fixture
def root(dataset_directory):
    """A writable copy of the synthetic COCO dataset."""
    return Path(shutil.copytree(dataset_directory, "data")).resolve()


def find_image(project, filename):
    return next(image for image in project.images.values() if image.path.name == filename)


def save_annotations(root, filename, state, annotations=(RING_ANNOTATION,)):
    project = LabelingProject(root)
    image = find_image(project, filename)
    _, revision = project.load_record(image)
    project.save_record(image, AnnotationRecord(IMAGE_SIZE, state, list(annotations)), revision)


@pytest.mark.parametrize("external_format", ["coco", "yolo", "labelme"])
def test_external_annotations_supersede_proposal_and_are_not_modified(dataset_directory, external_format):
    root = lv.convert(dataset_directory, external_format, "external").folder.resolve()
    original_contents = {path: path.read_bytes() for path in root.rglob("*.*")}
    expected_masks = {sample.path.name: sample.instances.masks for sample in lv.read_dataset(root).samples}
    save_annotations(root, "val-001.jpg", RecordState.DONE)
    save_annotations(root, "train-001.jpg", RecordState.STARTED)
    save_annotations(root, "train-002.jpg", RecordState.PROPOSED)

    project = LabelingProject(root)
    project.export_coco()
    for filename in ("test-000.jpg", "train-002.jpg"):
        image = find_image(project, filename)
        record, _ = project.load_record(image)
        assert tuple(annotation.mask for annotation in record.annotations) == expected_masks[filename]
        assert image.state != RecordState.PROPOSED
    assert [issue.kind for issue in lv.read_dataset(root).problems] == ["unfinished"]
    assert {path: path.read_bytes() for path in original_contents} == original_contents


@pytest.mark.parametrize(
    "dataset_name", ["cvat-coco", "labelme-groups", "labelme-embedded", "isat", "x-anylabeling", "yolo-seg"]
)
def test_external_annotations_round_trip_through_store(real_data_directory, dataset_name):
    root = Path("data").resolve()
    shutil.copytree(real_data_directory / "formats" / dataset_name, root, copy_function=shutil.copyfile)
    root.chmod(0o755)
    expected_dataset = lv.read_dataset(root)
    project = LabelingProject(root)
    for image in project.images.values():
        project.save_record(image, *project.load_record(image))

    actual_dataset = lv.read_dataset(root)
    assert actual_dataset.format == "livestock"
    assert actual_dataset.classes == expected_dataset.classes
    for actual, expected in zip(actual_dataset.samples, expected_dataset.samples, strict=True):
        assert (actual.name, actual.split) == (expected.name, expected.split)
        assert actual.instances.masks == expected.instances.masks
        assert actual.instances.class_names == expected.instances.class_names
        assert np.array_equal(actual.instances.boxes, expected.instances.boxes)


def test_export_coco_writes_finished_images_for_pycocotools(root):
    random_pixels = make_random_mask(np.random.default_rng(0), *IMAGE_SIZE)
    annotations = [Annotation("돼지", lv.Mask.from_array(random_pixels)), RING_ANNOTATION]
    save_annotations(root, "train-000.jpg", RecordState.DONE, annotations)
    save_annotations(root, "train-001.jpg", RecordState.STARTED)
    project = LabelingProject(root)
    assert project.is_export_stale()

    coco_path, image_count = project.export_coco()
    coco = COCO(coco_path)
    image_ids = {image["file_name"]: image["id"] for image in coco.imgs.values()}
    assert len(image_ids) == image_count == 20
    assert all((root / name).exists() for name in image_ids)
    coco_annotations = coco.imgToAnns[image_ids["train/train-000.jpg"]]
    assert [coco.cats[annotation["category_id"]]["name"] for annotation in coco_annotations] == ["돼지", "sow"]
    assert np.array_equal([coco.annToMask(annotation) for annotation in coco_annotations], [random_pixels, RING_PIXELS])


def test_new_image_at_path_of_moved_image_does_not_overwrite_its_record(root):
    save_annotations(root, "val-000.jpg", RecordState.DONE)
    (root / "val/moved").mkdir()
    (root / "val/val-000.jpg").rename(root / "val/moved/val-000.jpg")
    Image.new("RGB", IMAGE_SIZE[::-1]).save(root / "val/val-000.jpg")

    project = LabelingProject(root)
    images = {image.name: image for image in project.images.values()}
    new_image = images["val/val-000.jpg"]
    _, revision = project.load_record(new_image)
    project.save_record(new_image, AnnotationRecord(IMAGE_SIZE, RecordState.EMPTY, []), revision)
    masks = {sample.name: sample.instances.masks for sample in lv.read_dataset(root).samples}
    assert (masks["val/val-000.jpg"], masks["val/moved/val-000.jpg"]) == ((), (RING_ANNOTATION.mask,))


def test_external_predictions_open_as_proposals_and_are_not_accepted_by_rename(tmp_path):
    write_noise_image(tmp_path / "data/a.jpg")
    create_dataset(tmp_path / "data", {"predictions.json": make_coco_content("a.jpg", score=0.8)})
    project = LabelingProject(tmp_path / "data")
    [image] = project.images.values()
    record, _ = project.load_record(image)
    assert image.state == record.state == RecordState.PROPOSED
    with pytest.raises(lv.InputError, match="unreviewed predictions"):
        project.rename_class(record.annotations[0].name, "boar")
    assert not project.store.record_paths


def test_load_record_rejects_resized_image(root):
    save_annotations(root, "val-000.jpg", RecordState.DONE)
    Image.new("RGB", (60, 45)).save(root / "val/val-000.jpg")
    project = LabelingProject(root)
    with pytest.raises(lv.InputError, match="resized"):
        project.load_record(find_image(project, "val-000.jpg"))


def test_corrupt_record_affects_only_its_image_but_newer_format_is_rejected(root):
    save_annotations(root, "val-000.jpg", RecordState.DONE)
    record_path = root / "livestock-labels/photos/val/val-000.jpg.json"
    record_text = record_path.read_text()

    record_path.write_text(record_text[:40])
    project = LabelingProject(root)
    image = find_image(project, "val-000.jpg")
    assert image.state == MissingRecordState.CORRUPT
    with pytest.raises(lv.InputError, match="not valid JSON"):
        project.load_record(image)

    record_path.write_text(record_text.replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(lv.InputError, match="Upgrade"):
        LabelingProject(root)
