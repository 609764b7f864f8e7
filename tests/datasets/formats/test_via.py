import csv
import io
import json
import math

import pytest

import livestock_vision as lv
from tests.support.annotation_files import IMAGE, RECTANGLE, create_dataset, list_issue_kinds

POLYGON = {"name": "polygon", "all_points_x": RECTANGLE[::2], "all_points_y": RECTANGLE[1::2]}


def make_region(shape=POLYGON, **attributes):
    return {"shape_attributes": shape, "region_attributes": attributes}


def make_export(*regions_per_image):
    return {
        f"{index}.jpg99": {"filename": f"{index}.jpg", "size": 99, "regions": regions}
        for index, regions in enumerate(regions_per_image)
    }


def read_regions(root, *regions):
    return create_dataset(root, {"0.jpg": IMAGE, "via.json": make_export(list(regions))})


@pytest.mark.parametrize(
    "content",
    [
        make_export({"0": make_region(kind="pig")}),
        make_export([make_region(kind="pig")]),
        {"_via_settings": {}, "_via_img_metadata": make_export([make_region(kind="pig")]), "_via_attributes": {}},
    ],
    ids=["version 1", "version 2", "project"],
)
def test_json_layouts(tmp_path, content):
    dataset = create_dataset(tmp_path, {"0.jpg": IMAGE, "via.json": content})
    assert (dataset.format, dataset.count_instances_by_class(), dataset.problems) == ("via", {"pig": 1}, [])
    assert dataset.samples[0].instances.areas.tolist() == [200]


@pytest.mark.parametrize("delimiter", ",;")
def test_csv_export(tmp_path, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(
        [
            ["#filename", "file_size", "region_id", "region_shape_attributes", "region_attributes"],
            ["0.jpg", 99, 0, json.dumps(POLYGON), '{"name":"pig"}'],
            [""] * 5,
            ["1.jpg", 99, 0, "{}", "{}"],
        ]
    )
    dataset = create_dataset(tmp_path, {"0.jpg": IMAGE, "1.jpg": IMAGE, "via.csv": text.getvalue()})
    assert [sample.instances.areas.tolist() for sample in dataset.samples] == [[200], []]


def test_shape_types(tmp_path):
    dataset = read_regions(
        tmp_path,
        make_region({"name": "rect", "x": 5, "y": 6, "width": 10, "height": 20}),
        make_region({"name": "circle", "cx": 20, "cy": 20, "r": 10}),
        make_region({"name": "ellipse", "cx": 30, "cy": 20, "rx": 15, "ry": 5, "theta": math.pi / 2}),
        make_region({"name": "polyline", "all_points_x": [1, 9, 9, 1, 1], "all_points_y": [1, 1, 9, 9, 2]}),
        make_region({"name": "polyline", "all_points_x": [1, 9, 30], "all_points_y": [1, 9, 9]}),
        make_region({"name": "point", "cx": 1, "cy": 1}),
    )
    instances = dataset.samples[0].instances
    assert instances.boxes.tolist() == [[5, 6, 15, 26], [10, 10, 30, 30], [25, 5, 35, 35], [1, 1, 9, 9]]
    assert instances.areas.tolist() == pytest.approx([0, 314, 236, 64], rel=0.03)
    assert list_issue_kinds(dataset) == ["no_area", "no_area"]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, "animal"),
        ({"id": "17"}, "animal"),
        ({"name": "Bella", "Type": "sow", "image_quality": {"good": True}}, "sow"),
        ({"Tier": {"sow": True, "boar": False}}, "sow"),
    ],
)
def test_class_attribute(tmp_path, attributes, expected):
    assert list(read_regions(tmp_path, make_region(**attributes)).classes) == [expected]


def test_ambiguous_class_is_reported(tmp_path):
    (issue,) = read_regions(tmp_path, make_region(breed="duroc", posture="lying")).blocking_issues
    assert "breed, posture" in issue.message
    (issue,) = read_regions(tmp_path, make_region(type="sow"), make_region(type="boar"), make_region()).blocking_issues
    assert "has no class" in issue.message


def test_unopened_images_are_not_negative_examples(tmp_path):
    files = {f"{index}.jpg": IMAGE for index in range(5)}
    dataset = create_dataset(tmp_path, files | {"via.json": make_export([], [make_region()], [], [], [])})
    assert [len(sample.instances) for sample in dataset.samples] == [0, 1]
    assert len(dataset.unlabeled_paths) == 3
    with pytest.raises(lv.InputError, match="VIA project with no regions"):
        create_dataset(tmp_path, {"via.json": make_export([])})


def test_default_values_and_numbered_names_are_not_classes(tmp_path):
    regions = [
        {
            "shape_attributes": {"name": "circle", "cx": 15 * number, "cy": 20, "r": 5},
            "region_attributes": {"name": f"pig{number}", "type": "unknown"},
        }
        for number in (1, 2)
    ]
    dataset = create_dataset(tmp_path, {"a.jpg": IMAGE, "via.json": [{"filename": "a.jpg", "regions": regions}]})
    assert dataset.count_instances_by_class() == {"pig": 2}
