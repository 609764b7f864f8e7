import pytest

from tests.support.annotation_files import IMAGE, create_dataset, make_coco_content


@pytest.mark.slow
def test_fit_rejects_box_only_dataset(real_data_directory, run_cli):
    run_cli("fit", "--data.root", real_data_directory / "formats/yolo-boxes").assert_error("boxes only", "masks")


def test_unused_media_files_are_named(tmp_path):
    files = {"a.jpg": IMAGE, "a.json": make_coco_content(), "b.CR2": "raw", "c.mp4": "video", "notes.md": "text"}
    issues = create_dataset(tmp_path, files).problems
    assert [(issue.file, issue.kind) for issue in issues] == [("b.CR2", "unused_media"), ("c.mp4", "unused_media")]
