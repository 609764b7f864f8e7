"""Tests of renaming, merging and removing classes across an annotation store."""

import json
import shutil

import pytest

import livestock_vision as lv
from livestock_vision.labeling.project import LabelingProject
from livestock_vision.utils import files
from tests.support.labeling import IMAGE_SIZE
from tests.support.labeling_page import PIG_MASKS, read_class_names, read_record, write_record


class SimulatedCrash(BaseException):
    pass


@pytest.fixture
def labeled_root(root):
    """`root` with the class `swo` in a COCO file, in a done record, and in a proposal in a subdirectory's store."""
    height, width = IMAGE_SIZE
    coco = {
        "images": [{"id": 1, "file_name": "0.jpg", "height": height, "width": width}],
        "categories": [{"id": 3, "name": "swo"}, {"id": 5, "name": "pig"}, {"id": 8, "name": "unused"}],
        "annotations": [
            {"id": class_id, "image_id": 1, "category_id": class_id, "segmentation": mask.rle}
            for class_id, mask in zip((3, 5), PIG_MASKS, strict=False)
        ],
    }
    (root / "coco.json").write_text(json.dumps(coco))
    write_record(root, "1.jpg", "done", PIG_MASKS, "swo")
    (root / "north").mkdir()
    (root / "2.jpg").rename(root / "north/2.jpg")
    write_record(root / "north", "2.jpg", "proposed", PIG_MASKS, "swo")
    return root


def read_content(root):
    dataset = lv.read_dataset(root)
    return dataset.classes, [(sample.instances.class_names, list(sample.instances.masks)) for sample in dataset.samples]


def build_expected_content(class_name):
    samples = [([class_name, "pig"], PIG_MASKS[:2]), ([class_name] * 3, PIG_MASKS)]
    return {class_name: 3, "pig": 5, "unused": 8}, samples


def test_rename_keeps_ids_states_and_external_files(labeled_root):
    coco_bytes = (labeled_root / "coco.json").read_bytes()
    project = LabelingProject(labeled_root)
    for old_name, new_name in (("swo", "sw"), ("sw", "swo"), ("swo", "sw"), ("sw", "sow")):
        project.rename_class(old_name, f" {new_name} ")
        assert read_content(labeled_root) == build_expected_content(new_name)
        assert LabelingProject(labeled_root).classes == project.classes == [new_name, "pig", "unused"]
    assert read_record(labeled_root, "north/2.jpg").state == "proposed"
    assert (labeled_root / "coco.json").read_bytes() == coco_bytes


# The writes are the copy of the COCO annotations, the commit, three records and the completion.
@pytest.mark.parametrize("completed_write_count", range(6))
def test_interrupted_rename_applies_everywhere_or_nowhere(labeled_root, monkeypatch, completed_write_count):
    atomic_write = files.atomic_write
    written_paths = []

    def write_until_crash(path, *arguments, **options):
        if len(written_paths) == completed_write_count:
            raise SimulatedCrash
        written_paths.append(path)
        return atomic_write(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(files, "atomic_write", write_until_crash)
        with pytest.raises(SimulatedCrash):
            LabelingProject(labeled_root).rename_class("swo", "sow")

    expected_name = "sow" if completed_write_count >= 2 else "swo"
    assert read_content(labeled_root) == build_expected_content(expected_name)
    assert read_class_names(labeled_root / "north", "2.jpg") == [expected_name] * 3
    assert lv.read_dataset(labeled_root.parent).samples[1].instances.class_names == [expected_name] * 3

    # Opening the project completes the rename, so the records no longer depend on the class list.
    assert LabelingProject(labeled_root).classes == [expected_name, "pig", "unused"]
    shutil.rmtree(labeled_root / "livestock-labels")
    assert read_class_names(labeled_root / "north", "2.jpg") == [expected_name] * 3


def test_merge_must_be_requested_and_keeps_every_mask(labeled_root):
    project = LabelingProject(labeled_root)
    with pytest.raises(lv.InputError, match="already exists"):
        project.rename_class("swo", "pig")
    project.rename_class("swo", "pig", allow_merge=True)
    assert read_content(labeled_root) == ({"pig": 5, "unused": 8}, build_expected_content("pig")[1])


def test_only_unused_class_can_be_removed(labeled_root):
    project = LabelingProject(labeled_root)
    with pytest.raises(lv.InputError, match=r"7 annotations, in 0\.jpg"):
        project.remove_class("swo")
    project.remove_class("unused")
    assert LabelingProject(labeled_root).classes == ["swo", "pig"]
    assert read_content(labeled_root) == ({"swo": 3, "pig": 5}, build_expected_content("swo")[1])
