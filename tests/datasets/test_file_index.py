import unicodedata

import pytest

import livestock_vision as lv
from tests.support.annotation_files import (
    IMAGE,
    RECTANGLE,
    YOLO_TRIANGLE,
    create_dataset,
    list_issue_kinds,
    make_coco_content,
    write_noise_image,
    write_text_file,
)

LABELME_CONTENT = {"shapes": [{"label": "pig", "points": RECTANGLE}], "imagePath": "a.jpg"}


@pytest.mark.parametrize(
    ("reference", "image_name"),
    [
        ("C:\\Users\\me\\herd\\images\\a.jpg", "images/a.jpg"),
        ("/home/else/A.JPG", "a.jpg"),
        (unicodedata.normalize("NFD", "돼지é.jpg"), "돼지é.jpg"),
        ("a.jpg", "a.jpeg"),
        ("../../a.jpg", "photos/a.jpg"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reference_from_another_machine_resolves(tmp_path, reference, image_name, encoding):
    write_noise_image(tmp_path / image_name)
    write_text_file(tmp_path / "annotations/x.JSON", make_coco_content(reference), encoding)
    dataset = lv.read_dataset(tmp_path)
    assert not dataset.problems
    assert dataset.samples[0].name == image_name
    assert dataset.samples[0].instances.areas.tolist() == [200]


def test_missing_image_does_not_resolve_to_another_split(tmp_path):
    dataset = create_dataset(tmp_path, {"val/a.jpg": IMAGE, "train/x.json": make_coco_content()})
    assert list_issue_kinds(dataset) == ["missing_image", "unlabelled_image"]


@pytest.mark.parametrize(
    "files",
    [
        {"x.json": make_coco_content("pen2/a.jpg"), "pen1/a.jpg": IMAGE, "pen2/b.jpg": IMAGE},
        {"pen2/a.json": LABELME_CONTENT, "pen1/a.jpg": IMAGE, "pen2/b.jpg": IMAGE},
        {"labels/pen2/a.txt": YOLO_TRIANGLE, "images/pen1/a.jpg": IMAGE, "images/pen2/b.jpg": IMAGE},
        {"x.json": make_coco_content(), "masks/a.png": (1,)},
        {"a.txt": YOLO_TRIANGLE, "b.jpg": IMAGE},
    ],
)
def test_missing_image_does_not_resolve_to_another_file(tmp_path, files):
    dataset = create_dataset(tmp_path, files)
    assert not dataset.samples
    assert "missing_image" in list_issue_kinds(dataset)


@pytest.mark.parametrize(
    "files",
    [
        {"images/day/a.jpg": IMAGE, "images/night/a.jpg": IMAGE, "annotations/instances_day.json": make_coco_content()},
        {"images/a.png": IMAGE, "masks/a.png": (1,), "x.json": make_coco_content("a.png")},
        {"images/a.jpg": IMAGE, "labels/a.png": (1,), "labels/a.txt": YOLO_TRIANGLE},
        {"images/a.jpg": IMAGE, "txt/a.txt": YOLO_TRIANGLE},
        {"images/a.jpg": IMAGE, "annotations/x.json": make_coco_content(), "annotations/counts.csv": ""},
        {"images/a.png": IMAGE, "PigMasks/a_mask.png": (1,)},
        {"pig_masks/images/a.png": IMAGE, "pig_masks/masks/a.png": (1,)},
    ],
)
def test_annotation_resolves_to_expected_image(tmp_path, files):
    expected_name = next(iter(files))
    [sample] = create_dataset(tmp_path, files).samples
    assert sample.name == expected_name
    assert len(sample.instances) == 1


@pytest.mark.parametrize("annotation_format", ["coco", "yolo"])
@pytest.mark.parametrize(
    ("exported_stem", "image_name"),
    [
        ("%C3%A9table%201", "images/étable 1.jpg"),
        ("a%20b", "images/a%20b.jpg"),
        ("3fa94c1e-pen7", "images/pen7.jpg"),
        ("12-3fa94c1e-pen7", "images/pen7.jpg"),
        ("0b1c2d3e__3fa94c1e-pen7", "images/pen7.jpg"),
        ("0b1c2d3e__pen%207", "images/pen 7.jpg"),
        ("3fa94c1e-%C3%A9table_7.5_2", "images/étable 7.5 (2).jpg"),
        ("12345678-3fa94c1e-a", "images/3fa94c1e-a.jpg"),
        ("_d=Night%5Ca", "images/Night/a.jpg"),
    ],
)
def test_label_studio_name_resolves(tmp_path, annotation_format, exported_stem, image_name):
    annotation_files = {
        "coco": {"result.json": make_coco_content(f"/data/upload/1/{exported_stem}.jpg")},
        "yolo": {f"labels/{exported_stem}.txt": YOLO_TRIANGLE},
    }
    image_files = dict.fromkeys([image_name, "images/a b.jpg", "images/day/a.jpg"], IMAGE)
    dataset = create_dataset(tmp_path, image_files | annotation_files[annotation_format])
    assert [sample.name for sample in dataset.samples] == [image_name]


@pytest.mark.parametrize(
    "reference",
    ["/data/local-files/?d=pen%201/a.jpg", "s3://herd/pen 1/a.jpg", "https://example.org/pen%201/a.jpg?key=x/y.z"],
)
def test_url_resolves_to_image_in_its_directory(tmp_path, reference):
    files = {"pen 1/a.jpg": IMAGE, "pen 2/a.jpg": IMAGE, "result.json": make_coco_content(reference)}
    assert [sample.name for sample in create_dataset(tmp_path, files).samples] == ["pen 1/a.jpg"]


@pytest.mark.parametrize(
    ("stem", "image_names", "expected_kind"),
    [
        ("20240131-a", ["a.jpg"], "missing_image"),
        ("3fa94c1e-a", ["0b1c2d3e-a.jpg"], "missing_image"),
        ("3fa94c1e-a_b", ["a b.jpg", "a_b.jpg"], "ambiguous_image"),
    ],
)
def test_prefixed_name_does_not_resolve_to_another_image(tmp_path, stem, image_names, expected_kind):
    dataset = create_dataset(tmp_path, dict.fromkeys(image_names, IMAGE) | {f"labels/{stem}.txt": YOLO_TRIANGLE})
    assert [issue.kind for issue in dataset.blocking_issues] == [expected_kind]
