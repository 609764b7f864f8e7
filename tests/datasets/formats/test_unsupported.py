import zipfile

import pytest

import livestock_vision as lv
from livestock_vision.datasets.readers import NoAnnotationsError
from livestock_vision.datasets.validation import require_samples
from tests.support.annotation_files import IMAGE, create_dataset, make_coco_content

DARWIN_CONTENT = {"version": "2.0", "item": {"name": "a.jpg", "slots": []}, "annotations": [{"name": "pig"}]}


@pytest.mark.parametrize(
    ("filename", "content", "expected"),
    [
        ("masks/a.jpg", IMAGE, "masks/a.jpg: is a mask saved as JPEG"),
        ("a_mask.tif", IMAGE, "saved as TIF"),
        ("masks/a.npy", "", "saved as NPY"),
        ("masks/b.png", (1,), "matches no image"),
        ("truth/a.png", (1,), "directory named masks"),
        ("ann/a.jpg.json", {"tags": [], "size": {}, "objects": [{"classTitle": "pig"}]}, "Supervisely"),
        ("a.json", DARWIN_CONTENT, "Darwin"),
        ("export.ndjson", '{"data_row": {}}\n{"data_row": {}}', "Labelbox"),
        ("boxes.json", [{"image": "a.jpg", "annotations": [{"label": "pig", "coordinates": {}}]}], "CreateML"),
        ("default.json", {"info": {}, "categories": {}, "items": [{"id": "a", "annotations": []}]}, "Datumaro"),
        ("annotations.json", [{"version": 0, "tags": [], "shapes": [], "tracks": []}], "CVAT backup"),
        ("results.json", [{"image_id": 1, "category_id": 1, "score": 0.5}], "COCO results"),
        ("a.xml", "<annotation><imagesize/></annotation>", "MIT LabelMe"),
        ("_annotations.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n", "table of boxes"),
        ("_annotations.txt", "a.jpg 1,2,30,40,0\n", "table of boxes"),
        ("labels/a.txt", "Pig 0.00 0 0.0 1 2 30 40 0 0 0 0 0 0 0\n", "KITTI"),
        ("train.tfrecord", "", "TFRecord"),
        ("export.tar.gz", "", "Extract it"),
    ],
)
def test_error_names_the_format(tmp_path, filename, content, expected):
    with pytest.raises(lv.InputError, match=expected):
        require_samples(create_dataset(tmp_path, {"images/a.jpg": IMAGE, filename: content}))


@pytest.mark.parametrize(("member", "expected"), [("data/a.xml", "Extract it"), ("a.jpg", "no annotations")])
def test_zip_file_is_named_if_it_has_annotations(tmp_path, member, expected):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr(member, "")
    with pytest.raises(lv.InputError, match=expected):
        lv.read_dataset(tmp_path)


def test_unrelated_files_are_not_named(tmp_path):
    files = {"a.jpg": IMAGE, "weights.csv": "source,kg\na.jpg,90", "camera.json": {"data": 1}, "a.xml": "<clip/>"}
    with pytest.raises(NoAnnotationsError):
        create_dataset(tmp_path, files)


def test_unsupported_file_does_not_block_a_readable_dataset(tmp_path):
    assert not create_dataset(
        tmp_path, {"a.jpg": IMAGE, "a.json": DARWIN_CONTENT, "a.xml": "", "b.json": make_coco_content()}
    ).problems


@pytest.mark.parametrize(
    ("filename", "content", "expected"),
    [("via.json", '{"a": {"filename": "a.jpg", "regions": [],}}', "not valid JSON"), ("a.xml", "", "is empty")],
)
def test_corrupt_file_of_a_supported_format_is_reported_as_corrupt(tmp_path, filename, content, expected):
    with pytest.raises(lv.InputError, match=expected) as error:
        create_dataset(tmp_path, {"a.jpg": IMAGE, filename: content})
    assert "cannot be read" not in str(error.value)
