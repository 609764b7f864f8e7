import pytest

from tests.support.annotation_files import IMAGE, create_dataset, make_coco_content

ID_MAP = (1, 0, 0), (1, 2, 3), (3, 0, 0), (4, 0, 0)


def make_content(isthing=1, other_category="floor"):
    segments = [
        {"id": 1, "category_id": 1},
        {"id": 1 + 2 * 256 + 3 * 256**2, "category_id": 1},
        {"id": 3, "category_id": 1, "iscrowd": 1},
        {"id": 4, "category_id": 2},
    ]
    return {
        "images": [{"id": 1, "file_name": "a.png", "width": 60, "height": 40}],
        "categories": [{"id": 1, "name": "pig", "isthing": isthing}, {"id": 2, "name": other_category, "isthing": 0}],
        "annotations": [{"image_id": 1, "file_name": "a.png", "segments_info": segments}],
    }


@pytest.mark.parametrize("directory", ["annotations/", ""])
@pytest.mark.parametrize("content", [make_content(), make_content(0, "background")], ids=["COCO", "CVAT"])
def test_things_are_instances(tmp_path, directory, content):
    files = {"images/a.png": IMAGE, f"{directory}panoptic_val.json": content, f"{directory}panoptic_val/a.png": ID_MAP}
    dataset = create_dataset(tmp_path, files)
    (sample,) = dataset.samples
    assert (dataset.format, dataset.classes, dataset.problems) == ("coco_panoptic", {"pig": 1}, [])
    assert (sample.name, sample.split, len(sample.crowds)) == ("images/a.png", "val", 1)
    assert sample.instances.boxes.tolist() == [[0, 0, 10, 10], [12, 0, 22, 10]]


def test_missing_id_map_is_reported(tmp_path):
    (issue,) = create_dataset(tmp_path, {"a.png": IMAGE, "panoptic.json": make_content()}).blocking_issues
    assert "panoptic PNG a.png is missing" in issue.message


def test_instances_file_takes_precedence(tmp_path):
    files = {"images/a.png": IMAGE, "annotations/panoptic.json": make_content(), "annotations/panoptic/a.png": ID_MAP}
    dataset = create_dataset(tmp_path, files | {"instances.json": make_coco_content("a.png")})
    assert (dataset.format, dataset.unlabeled_paths) == ("coco", [])
    assert [sample.name for sample in dataset.samples] == ["images/a.png"]


@pytest.mark.parametrize("directory", ["panoptic", "segments"])
def test_each_split_uses_its_own_id_maps(tmp_path, directory):
    content = make_content()
    content["images"][0]["file_name"] = "a.jpg"
    files = {}
    for split, id_map in ("train", ID_MAP), ("val", ID_MAP[:1]):
        files |= {f"{split}/a.jpg": IMAGE, f"{split}/x.json": content, f"{split}/{directory}/a.png": id_map}
    assert [len(sample.instances) for sample in create_dataset(tmp_path, files).samples] == [2, 1]
