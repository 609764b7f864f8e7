import pytest

from tests.support.annotation_files import IMAGE, YOLO_CONFIG_FILES, YOLO_FILES, create_dataset, list_issue_kinds

NAMED_YOLO_FILES = YOLO_FILES | YOLO_CONFIG_FILES
PNG_MASK_FILES = {"train_images/a.jpg": IMAGE, "train_masks/a.png": (1,), "val/a.jpg": IMAGE, "val_masks/a.png": (1,)}
DARKNET_FILES = {
    "obj_train_data/a.jpg": IMAGE,
    "obj_train_data/a.txt": "",
    "obj_valid_data/a.jpg": IMAGE,
    "obj_valid_data/a.txt": "",
}


@pytest.mark.parametrize(
    ("files", "expected_kinds"),
    [
        (YOLO_FILES | {"config/data.yaml": "train: ../x\nval: ../y\nnames: [pig]"}, []),
        (NAMED_YOLO_FILES | {"ImageSets/train.txt": "a", "ImageSets/val.txt": "b"}, []),
        (NAMED_YOLO_FILES | {"train.txt": "x/a.jpg", "val.txt": "x/a.jpg\ny/b.jpg"}, ["listed_twice"]),
        (PNG_MASK_FILES, []),
        (DARKNET_FILES | YOLO_CONFIG_FILES, []),
    ],
    ids=["yaml", "image sets", "overlapping lists", "directory prefixes", "darknet"],
)
def test_predefined_splits_are_detected(tmp_path, files, expected_kinds):
    dataset = create_dataset(tmp_path, files)
    assert [sample.split for sample in dataset.samples] == ["train", "val"]
    assert list_issue_kinds(dataset) == expected_kinds
