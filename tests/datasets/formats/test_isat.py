import numpy as np

from tests.support.annotation_files import IMAGE, RECTANGLE, create_dataset


def test_background_in_higher_layer_is_a_hole(tmp_path):
    hole_vertices = [[12, 12], [14, 12], [14, 15], [12, 15]]
    hole = {"category": "__background__", "group": 0, "layer": 2, "segmentation": hole_vertices}
    pig = {"category": "pig", "group": 1, "layer": 1, "segmentation": np.reshape(RECTANGLE, (4, 2)).tolist()}
    dataset = create_dataset(tmp_path, {"a.jpg": IMAGE, "a.json": {"info": {"name": "a.jpg"}, "objects": [hole, pig]}})
    assert dataset.samples[0].instances.areas.tolist() == [194]


def test_whitespace_in_category_does_not_split_group(tmp_path):
    objects = [{"category": category, "group": 1, "segmentation": RECTANGLE} for category in ("pig", " pig ")]
    dataset = create_dataset(tmp_path, {"a.jpg": IMAGE, "a.json": {"info": {}, "objects": objects}})
    assert dataset.count_instances_by_class() == {"pig": 1}


def test_iscrowd_marks_a_crowd_region(tmp_path):
    objects = [{"category": "pig", "iscrowd": flag, "segmentation": RECTANGLE} for flag in (False, True, 1)]
    [sample] = create_dataset(tmp_path, {"a.jpg": IMAGE, "a.json": {"info": {}, "objects": objects}}).samples
    assert (len(sample.instances), len(sample.crowds)) == (1, 2)
