import json
import shutil

import numpy as np
import pytest

import livestock_vision as lv
from livestock_vision.structures.masks import Mask
from tests.support.annotation_files import (
    IMAGE,
    IMAGE_SIZE,
    create_dataset,
    list_issue_kinds,
    make_box_polygon,
    make_coco_content,
    write_exif_rotated_image,
    write_noise_image,
)


@pytest.mark.parametrize(
    ("annotation_fields", "expected_kind"),
    [
        ({"segmentation": [[1, 1, 5, 5]]}, "empty_mask"),
        ({"segmentation": [[1, 1, 30, 1, 30, 2, 1, 2]]}, "degenerate_mask"),
        ({"segmentation": {"size": [60, 40], "counts": [0, 2400]}}, "unreadable_label"),
        ({"segmentation": {"size": [40, 60], "counts": [0, 99]}}, "unreadable_label"),
        ({"segmentation": "polygon"}, "unreadable_label"),
        ({"category_id": 8}, "unreadable_label"),
        ({"image_id": 6}, "missing_image"),
    ],
)
def test_invalid_annotation_is_reported(tmp_path, annotation_fields, expected_kind):
    dataset = create_dataset(tmp_path, {"a.jpg": IMAGE, "x.json": make_coco_content(**annotation_fields)})
    assert list_issue_kinds(dataset) == [expected_kind]


@pytest.mark.parametrize(("score", "expected"), [(1.0, False), (0.8, True)])
def test_fractional_score_marks_image_as_model_labelled(tmp_path, score, expected):
    [sample] = create_dataset(tmp_path, {"a.jpg": IMAGE, "a.json": make_coco_content(score=score)}).samples
    assert sample.is_model_labelled == expected


@pytest.mark.slow
def test_cvat_brush_masks_are_instances(real_data_directory, tmp_path):
    annotation_path = real_data_directory / "formats/cvat-rle-no-images/instances_extra.json"
    shutil.copyfile(annotation_path, tmp_path / "instances.json")
    for image in json.loads(annotation_path.read_text())["images"]:
        write_noise_image(tmp_path / "images" / image["file_name"], (image["height"], image["width"]))
    assert sum(lv.read_dataset(tmp_path).count_instances_by_class().values()) == 75


def make_crowd_annotation(width, gap_rows, gap_columns):
    """Return an `iscrowd` RLE of `width` x 10 pixels, without the pixels in the gap."""
    pixels = np.zeros(IMAGE_SIZE, bool)
    pixels[25:35, :width] = True
    pixels[gap_rows, gap_columns] = False
    segmentation = Mask.from_array(pixels).rle
    return {"image_id": 5, "category_id": 7, "segmentation": segmentation, "bbox": [0, 25, width, 10], "iscrowd": 1}


@pytest.mark.parametrize(
    ("supercategory", "width", "gap", "expected_crowd_count"),
    [
        pytest.param("common-objects", 55, np.s_[:, 9:11], 0, id="supervision components"),
        pytest.param("common-objects", 20, np.s_[28:30, 9:11], 0, id="supervision hole"),
        pytest.param("common-objects", 55, np.s_[:0, :0], 1, id="supervision solid region"),
        pytest.param("animal", 20, np.s_[:, 9:11], 0, id="components of instance size"),
        pytest.param("animal", 55, np.s_[:, 9:11], 1, id="large components"),
        pytest.param("animal", 20, np.s_[:0, :0], 1, id="solid region"),
    ],
)
def test_iscrowd_is_crowd_unless_it_marks_rle(tmp_path, supercategory, width, gap, expected_crowd_count):
    content = make_coco_content(bbox=[10, 10, 20, 10])
    content["categories"][0]["supercategory"] = supercategory
    content["annotations"].append(make_crowd_annotation(width, *gap))
    [sample] = create_dataset(tmp_path, {"a.jpg": IMAGE, "x.json": content}).samples
    assert (len(sample.instances), len(sample.crowds or ())) == (2 - expected_crowd_count, expected_crowd_count)


@pytest.mark.parametrize(
    ("contributor", "boxes", "expected_boxes"),
    [
        pytest.param("", [[30, 10, 58, 20], [4, 6, 20, 30]], [[30, 10, 58, 20], [4, 6, 20, 30]], id="upright"),
        pytest.param("Label Studio", [[30, 10, 58, 20]], [[30, 10, 58, 20]], id="Label Studio upright"),
        pytest.param(
            "Label Studio", [[10, 30, 20, 57], [4, 6, 20, 30]], [[15, 20, 30, 38], [6, 4, 30, 20]], id="stretched"
        ),
        pytest.param("Label Studio", [[4, 6, 20, 30]], [], id="ambiguous"),
        pytest.param("", [[10, 30, 20, 57], [4, 6, 20, 30]], [], id="stored frame"),
    ],
)
def test_swapped_size_is_resolved_by_coordinates(tmp_path, contributor, boxes, expected_boxes):
    content = make_coco_content() | {"images": [], "annotations": [], "info": {"contributor": contributor}}
    for index, box in enumerate(boxes):
        write_exif_rotated_image(tmp_path / f"{index}.jpg")
        content["images"].append({"id": index, "file_name": f"{index}.jpg", "width": 40, "height": 60})
        content["annotations"].append({"image_id": index, "category_id": 7, "segmentation": [make_box_polygon(*box)]})
    dataset = create_dataset(tmp_path, {"result.json": content})
    assert [list(sample.instances.masks[0].box) for sample in dataset.samples] == expected_boxes
    assert list_issue_kinds(dataset) == ["size_mismatch"] * (len(boxes) - len(expected_boxes))
    assert all("swap the width and height" in issue.message for issue in dataset.problems)
