import pytest

import livestock_vision as lv
from livestock_vision.datasets.writers import write_dataset
from tests.support.annotation_files import (
    IMAGE,
    RECTANGLE,
    create_dataset,
    list_issue_kinds,
    make_box_polygon,
    write_exif_rotated_image,
)


@pytest.mark.parametrize(
    ("second_label", "expected_count", "expected_kind"),
    [("pig ", 1, "similar_classes"), ("__ignore__", 1, "not_a_class"), (None, 0, "unreadable_label")],
)
def test_irregular_label_in_group_adds_no_instance(tmp_path, second_label, expected_count, expected_kind):
    shapes = [{"label": label, "points": RECTANGLE, "group_id": 1} for label in ("pig", second_label)]
    dataset = create_dataset(tmp_path, {"a.jpg": IMAGE, "a.json": {"shapes": shapes}})
    assert sum(dataset.count_instances_by_class().values()) == expected_count
    assert list_issue_kinds(dataset) == [expected_kind]


def make_shape(label, box, shape_type="polygon", group_id=None):
    return {"label": label, "points": make_box_polygon(*box), "shape_type": shape_type, "group_id": group_id}


def make_labeled_files(*labels_by_image):
    """Return an image and a row of 10x10 squares for each string of space-separated labels."""
    files = {}
    for image_index, labels in enumerate(labels_by_image):
        shapes = [make_shape(label, (12 * index, 0, 12 * index + 10, 10)) for index, label in enumerate(labels.split())]
        files |= {f"{image_index}.jpg": IMAGE, f"{image_index}.json": {"shapes": shapes}}
    return files


@pytest.mark.parametrize(
    ("labels_by_image", "class_list", "expected_counts"),
    [
        (["cow-1 cow-2 cow-3", "cow-1"], "", {"cow": 4}),
        (["cow_0 cow_1 dog_0"], "", {"cow": 2, "dog": 1}),
        (["cow cow2", "cow01 cow02"], "", {"cow": 4}),
        (["vache-4 vache-7 vache-9"], "", {"vache": 3}),
        (["cow-1 cow-2", "cow-3"], "", {"cow": 3}),
        (["cow-1 cow-1 cow-2", "cow-1 cow-2"], "", {"cow-1": 3, "cow-2": 2}),
        (["cow-4", "cow-7"], "cow", {"cow": 2}),
        (["cow-1 cow-2"], "cow-1\ncow-2", {"cow-1": 1, "cow-2": 1}),
        (["lame-1 lame-1 lame-2", "lame-1 lame-2"], "", {"lame-1": 3, "lame-2": 2}),
        (["lame-1 lame-2", "lame-2"], "", {"lame-1": 1, "lame-2": 2}),
        (["pig(1) pig(2)", "pig.1 pig.2"], "", {"pig": 4}),
        (["breed1 breed2"], "", {"breed1": 1, "breed2": 1}),
        (["hen1 hen2 H5N1"], "", {"hen": 2, "H5N1": 1}),
        (["lame-1", "lame-1"], "", {"lame-1": 2}),
        (["stage-1 stage-2 cow-1 cow-2"], "", {"cow": 2, "stage-1": 1, "stage-2": 1}),
    ],
)
def test_numbered_labels_are_merged_unless_classes(tmp_path, labels_by_image, class_list, expected_counts):
    dataset = create_dataset(tmp_path, make_labeled_files(*labels_by_image) | {"labels.txt": class_list})
    assert dataset.count_instances_by_class() == expected_counts


def test_shapes_with_one_numbered_label_are_one_instance(tmp_path):
    shapes = [
        make_shape("cow-1", (0, 0, 8, 10)),
        make_shape("cow-2", (30, 0, 50, 10)),
        make_shape("cow-1", (12, 0, 20, 10)),
    ]
    [sample] = create_dataset(tmp_path, {"a.jpg": IMAGE, "a.json": {"shapes": shapes}}).samples
    assert sample.instances.areas.tolist() == [160, 200]
    assert sample.instances.boxes.tolist() == [[0, 0, 20, 10], [30, 0, 50, 10]]


def test_numbered_classes_survive_conversion(tmp_path):
    files = {"a.jpg": IMAGE, "a.txt": "0 .1 .1 .3 .1 .3 .3\n1 .5 .5 .9 .5 .9 .9", "classes.txt": "lame-1\nlame-2"}
    write_dataset(create_dataset(tmp_path / "yolo", files), "labelme", tmp_path / "labelme")
    assert lv.read_dataset(tmp_path / "labelme").count_instances_by_class() == {"lame-1": 1, "lame-2": 1}


@pytest.mark.parametrize(
    ("box_shape", "expected_areas"),
    [
        pytest.param(make_shape("pig", (5, 5, 35, 25), "rectangle", 0), [200], id="grouped"),
        pytest.param(make_shape("pig", (11, 9, 31, 21), "rotation", 0), [200], id="grouped oriented box"),
        pytest.param(make_shape("pig", (9, 10, 31, 21), "rectangle"), [200], id="ungrouped"),
        pytest.param(make_shape("pig", (35, 10, 40, 20), "rectangle", 0), [250], id="component"),
        pytest.param(make_shape("pen", (9, 10, 31, 20), "rectangle"), [220, 200], id="other class"),
    ],
)
def test_bounding_box_adds_no_pixels(tmp_path, box_shape, expected_areas):
    shapes = [box_shape, make_shape("pig", (10, 10, 30, 20), group_id=0)]
    [sample] = create_dataset(tmp_path, {"a.jpg": IMAGE, "a.json": {"shapes": shapes}}).samples
    assert sample.instances.areas.tolist() == expected_areas


@pytest.mark.parametrize(("box", "expected_kinds"), [((30, 10, 58, 20), []), ((10, 10, 30, 20), ["size_mismatch"])])
def test_swapped_size_is_accepted_if_shapes_are_upright(tmp_path, box, expected_kinds):
    write_exif_rotated_image(tmp_path / "a.jpg")
    content = {"shapes": [make_shape("pig", box)], "imageWidth": 40, "imageHeight": 60}
    assert list_issue_kinds(create_dataset(tmp_path, {"a.json": content})) == expected_kinds


def test_no_break_space_in_label_is_a_space(tmp_path):
    shapes = [make_shape("dairy cow", (0, 0, 9, 9)), make_shape("dairy\N{NO-BREAK SPACE}cow", (20, 0, 29, 9))]
    dataset = create_dataset(tmp_path, {"a.jpg": IMAGE, "a.json": {"shapes": shapes}})
    assert dataset.count_instances_by_class() == {"dairy cow": 2}
