import numpy as np
import pytest

from tests.support.annotation_files import IMAGE, create_dataset, list_issue_kinds

POINTS = 'points="10.00,10.00;30.00,10.00;30.00,20.00;10.00,20.00"'
POLYGON = f'<polygon label="pig" {POINTS}/>'


def make_document(content, prolog=""):
    return f'<?xml version="1.0" encoding="utf-8"?>{prolog}<annotations><version>1.1</version>{content}</annotations>'


def make_image(shapes, attributes=""):
    return f'<image name="a.jpg" width="60" height="40" {attributes}>{shapes}</image>'


def read_shapes(root, shapes, prolog=""):
    return create_dataset(root, {"images/a.jpg": IMAGE, "annotations.xml": make_document(make_image(shapes), prolog)})


def test_shape_types(tmp_path):
    dataset = read_shapes(
        tmp_path,
        POLYGON + '<box label="pig" xtl="10" ytl="15" xbr="30" ybr="25" rotation="90"/>'
        '<ellipse label="sow" cx="30" cy="20" rx="15" ry="2" rotation="45"/>'
        '<points label="ear" points="1,1"/><tag label="night"/>',
    )
    instances = dataset.samples[0].instances
    assert (dataset.format, instances.class_names) == ("cvat", ["pig", "pig", "sow"])
    assert instances.areas[:2].tolist() == [200, 0]
    assert instances.boxes[1] == pytest.approx([15, 10, 25, 30])
    ellipse = instances.masks[2].dense()
    assert (ellipse[28, 38], ellipse[12, 38]) == (True, False)
    assert list_issue_kinds(dataset) == ["no_area"]


@pytest.mark.parametrize("size", ['width="3" height="2"', 'width="2" height="1"'], ids=["current", "early"])
def test_mask_is_row_major(tmp_path, size):
    dataset = read_shapes(tmp_path, f'<mask label="pig" rle="1, 3, 1, 1" left="5" top="7" {size}/>')
    crop, left, top = dataset.samples[0].instances.masks[0].crop()
    assert (left, top) == (5, 7)
    np.testing.assert_array_equal(crop, [[0, 1, 1], [1, 0, 1]])


def test_group_is_one_instance_per_class(tmp_path):
    dataset = read_shapes(
        tmp_path,
        f'<polygon label="pig" group_id="1" {POINTS}/><polygon label="pig" group_id="1" points="40,0;50,0;50,5;40,5"/>'
        '<box label="pig" group_id="1" xtl="0" ytl="0" xbr="60" ybr="40"/>'
        '<polygon label="ear" group_id="1" points="0,0;4,0;4,4;0,4"/>',
    )
    instances = dataset.samples[0].instances
    assert dict(zip(instances.class_names, instances.areas, strict=True)) == {"pig": 250, "ear": 16}


@pytest.mark.parametrize(("z_order", "expected_area"), [(1, 184), (-1, 200)])
def test_background_is_subtracted_from_lower_layers(tmp_path, z_order, expected_area):
    hole = f'<polygon label="background" z_order="{z_order}" points="12,12;16,12;16,16;12,16"/>'
    assert read_shapes(tmp_path, hole + POLYGON).samples[0].instances.areas.tolist() == [expected_area]


def test_subset_selects_image_and_split(tmp_path):
    content = make_image(POLYGON, 'subset="Train"') + make_image("", 'subset="Validation"')
    files = {"images/Train/a.jpg": IMAGE, "images/Validation/a.jpg": IMAGE, "annotations.xml": make_document(content)}
    samples = create_dataset(tmp_path, files).samples
    assert [(sample.split, len(sample.instances)) for sample in samples] == [("train", 1), ("val", 0)]


def test_unedited_model_output_is_model_labelled(tmp_path):
    assert read_shapes(tmp_path, f'<polygon label="pig" source="auto" {POINTS}/>').samples[0].is_model_labelled


def test_tracks_require_frames(tmp_path):
    content = (
        "<meta><task><start_frame>0</start_frame><stop_frame>4</stop_frame><frame_filter>step=2</frame_filter></task>"
        f'</meta><track id="0" label="pig"><polygon frame="0" outside="0" {POINTS}/>'
        f'<polygon frame="2" outside="1" {POINTS}/></track>'
    )
    files = {"task/annotations.xml": make_document(content), "other/frame_000000.png": IMAGE}
    (issue,) = create_dataset(tmp_path, files).blocking_issues
    assert "Save images" in issue.message
    dataset = create_dataset(tmp_path, {f"task/images/frame_00000{frame}.PNG": IMAGE for frame in range(3)})
    assert {sample.path.stem: len(sample.instances) for sample in dataset.samples} == {
        "frame_000000": 1,
        "frame_000002": 0,
    }


@pytest.mark.parametrize(
    ("shapes", "prolog", "expected"),
    [
        ('<tag label="&b;"/>', '<!DOCTYPE annotations [<!ENTITY a "pig"><!ENTITY b "&a;&a;">]>', "DOCTYPE"),
        ("&a;", '<!DOCTYPE annotations [<!ENTITY a SYSTEM "images/a.jpg">]>', "DOCTYPE"),
        ("<polygon", "", "not valid XML"),
        ('<mask label="pig" rle="1, 99999999999" left="0" top="0" width="3" height="2"/>', "", "run lengths"),
        ('<box label="pig" xtl="a" ytl="0" xbr="1" ybr="1"/>', "", "'a' is not a number"),
    ],
)
def test_invalid_file_is_reported(tmp_path, shapes, prolog, expected):
    (issue,) = read_shapes(tmp_path, shapes, prolog).blocking_issues
    assert expected in issue.message
