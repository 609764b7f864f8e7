import itertools

import numpy as np
import pytest
from PIL import Image

import livestock_vision as lv
from tests.support.annotation_files import IMAGE, IMAGE_SIZE, create_dataset, list_issue_kinds

POINTS = [[0, 0], [50, 0], [50, 25], [0, 25]]
URL = "/data/upload/1/3fa94c1e-pen%207.jpg"


def make_result(size=IMAGE_SIZE, region_id=None, **value):
    return {"id": region_id, "original_height": size[0], "original_width": size[1], "value": value}


def make_annotation(label, **fields):
    return {"result": [make_result(points=POINTS, polygonlabels=[label])], **fields}


def read_task(root, annotations, **fields):
    content = [{"data": {"image": URL}, "annotations": annotations, **fields}]
    return create_dataset(root, {"pen 7.jpg": IMAGE, "project.json": content})


def encode_brush_rle(alpha):
    """Encode RGBA pixels with repeated runs for the background, and literal runs for the rest."""
    values = np.stack([alpha // 3, alpha // 2, alpha // 5, alpha], axis=-1).ravel().tolist()
    bits = f"{len(values):032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    for is_zero, group in itertools.groupby(values, key=lambda value: value == 0):
        run = list(group)
        bits += f"{is_zero:b}11{len(run) - 1:016b}" + "".join(f"{value:08b}" for value in ([0] if is_zero else run))
    return np.packbits([int(bit) for bit in bits]).tolist()


def test_shape_types(tmp_path):
    results = [
        make_result(points=POINTS, polygonlabels=["pig"]),
        make_result(x=50, y=25, width=20, height=50, rotation=90, rectanglelabels=["pig"]),
        make_result(x=50, y=50, radiusX=25, radiusY=10, rotation=90, ellipselabels=["sow"]),
        make_result(x=5, y=5, width=0.4, keypointlabels=["ear"]),
        {"value": {"choices": ["night"]}},
        {"type": "relation", "from_id": "a", "to_id": "b"},
    ]
    dataset = read_task(tmp_path, [{"result": results}])
    instances = dataset.samples[0].instances
    assert (dataset.format, instances.class_names) == ("label_studio", ["pig", "pig", "sow"])
    np.testing.assert_allclose(instances.boxes, [[0, 0, 30, 10], [10, 10, 30, 22], [26, 5, 34, 35]], atol=1e-4)
    assert list_issue_kinds(dataset) == ["no_area"]


def test_brush_mask(tmp_path):
    alpha = np.zeros(IMAGE_SIZE, np.uint8)
    alpha[5:9, 20:50] = alpha[39, 59] = 255
    alpha[4, 20:50] = 2
    rle = encode_brush_rle(alpha)
    dataset = read_task(tmp_path, [{"result": [make_result(rle=rle, brushlabels=["pig"])]}])
    np.testing.assert_array_equal(dataset.samples[0].instances.masks[0].dense(), alpha == 255)
    for invalid_rle, expected in ((rle[:-3], "truncated"), ([255] * 20, "pixels, but the image is 60x40")):
        (issue,) = read_task(tmp_path, [{"result": [make_result(rle=invalid_rle)]}]).blocking_issues
        assert expected in issue.message


def test_results_of_one_region_are_one_instance(tmp_path):
    results = [
        make_result(region_id="a", points=POINTS, **value) for value in ({}, {"labels": ["pig"]}, {"text": ["x"]})
    ]
    assert read_task(tmp_path, [{"result": results}]).count_instances_by_class() == {"pig": 1}


@pytest.mark.parametrize(
    "annotations",
    [
        [make_annotation("right", updated_at="2026-02-01"), make_annotation("old", updated_at="2026-01-01")],
        [make_annotation("right", ground_truth=True), make_annotation("new", updated_at="2026-01-01")],
        [make_annotation("right"), make_annotation("cancelled", was_cancelled=True)],
    ],
)
def test_one_annotation_is_selected(tmp_path, annotations):
    dataset = read_task(tmp_path, annotations, predictions=[make_annotation("predicted")])
    assert dataset.count_instances_by_class() == {"right": 1}


@pytest.mark.parametrize(
    "annotations", [[], [{"result": [], "was_cancelled": True}], [{"result": [{"value": {"choices": ["night"]}}]}]]
)
def test_task_without_submitted_regions_is_not_a_negative_example(tmp_path, annotations):
    with pytest.raises(lv.InputError, match="Label Studio tasks with no submitted regions"):
        read_task(tmp_path, annotations, predictions=[make_annotation("pig")])


def test_empty_annotation_is_a_negative_example(tmp_path):
    assert [len(sample.instances) for sample in read_task(tmp_path, [{"result": []}]).samples] == [0]


@pytest.mark.parametrize(
    "content",
    [
        [{"img": URL, "annotation_id": 1, "annotator": 1, "label": [{"points": POINTS, "polygonlabels": ["pig"]}]}],
        make_annotation("pig", task={"data": {"image": URL}}),
    ],
    ids=["JSON-MIN", "target storage"],
)
def test_other_layouts(tmp_path, content):
    dataset = create_dataset(tmp_path, {"pen 7.jpg": IMAGE, "1.json": content})
    assert dataset.samples[0].instances.areas.tolist() == [300]


def test_percentages_fit_a_resized_image_but_not_a_rotated_one(tmp_path):
    assert read_task(tmp_path, [{"result": [make_result((400, 600), points=POINTS)]}]).has_masks
    (issue,) = read_task(tmp_path, [{"result": [make_result((60, 40), points=POINTS)]}]).blocking_issues
    assert "40x60" in issue.message

    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 60)).save(tmp_path / "pen 7.jpg", exif=exif)
    assert lv.read_dataset(tmp_path).samples[0].instances.boxes.tolist() == [[0, 0, 30, 10]]
