import pytest

from tests.support.annotation_files import (
    IMAGE,
    YOLO_CONFIG_FILES,
    YOLO_FILES,
    YOLO_TRIANGLE,
    create_dataset,
    list_issue_kinds,
    write_text_file,
)


def test_windows_dataset_with_split_lists_and_negative_example(tmp_path):
    write_text_file(tmp_path / "labels/a.txt", "1\t0.5 0.25 1 0.25 1 0.75 0.5 0.75\r\n\r\n", "utf-8-sig")
    files = {
        "images/a.jpg": IMAGE,
        "images/b.jpg": IMAGE,
        "images/c.jpg": IMAGE,
        "labels/b.txt": "",
        "fold_a.txt": "D:\\herd\\images\\a.jpg\r\n",
        "fold_b.txt": "./images/b.jpg",
        "data.yaml": "train: D:\\herd\\fold_a.txt\nval: fold_b.txt\nnames: [no, 01]",
    }
    dataset = create_dataset(tmp_path, files)
    assert [sample.split for sample in dataset.samples] == ["train", "val"]
    assert [sample.instances.class_names for sample in dataset.samples] == [["01"], []]
    assert dataset.samples[0].instances.boxes.tolist() == [[30, 10, 60, 30]]
    assert list_issue_kinds(dataset) == ["unlabelled_image"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        pytest.param("0 10 10 30 10 30 20", "fractions", id="pixel coordinates"),
        pytest.param("3 .1 .1 .5 .1 .5 .5", "class 3", id="unknown class"),
        pytest.param("pig .5 .5 .1 .1", "numbers", id="class name"),
        pytest.param("0 .5 .5 .1 .1\n" * 2501, "limit of 2500", id="too many instances"),
    ],
)
def test_invalid_line_is_reported(tmp_path, text, expected_message):
    [issue] = create_dataset(tmp_path, {"a.jpg": IMAGE, "a.txt": text, "classes.txt": "pig"}).problems
    assert issue.blocking
    assert "a.txt" in issue.message
    assert expected_message in issue.message


@pytest.mark.parametrize(
    ("files", "expected_issues"),
    [
        ({"x/classes.txt": "pig\nsow", "y/classes.txt": "sow\npig"}, [("unreadable_label", True)]),
        ({"x/classes.txt": "pig", "y/classes.txt": "pig\nsow", "labels.txt": "__ignore__\npig"}, []),
        (YOLO_CONFIG_FILES | {"notes.yaml": "a: [b"}, [("unreadable_label", False)]),
        ({"data.yaml": "train: x\nval: z\nnames: [pig]"}, [("missing_split", False)]),
        (YOLO_CONFIG_FILES | {"x/a.txt": YOLO_TRIANGLE * 2}, [("repeated_label", False)]),
    ],
)
def test_inconsistent_files_are_reported(tmp_path, files, expected_issues):
    dataset = create_dataset(tmp_path, YOLO_FILES | files)
    assert [(issue.kind, issue.blocking) for issue in dataset.problems] == expected_issues


OUTLINE = "0 .1 .25 .3 .25 .3 .5 .1 .5"
OUTLINE_BOX = [6, 10, 18, 20]


def read_lines_as_dataset(root, text):
    return create_dataset(root, {"a.jpg": IMAGE, "a.txt": text, "classes.txt": "pig"})


@pytest.mark.parametrize("suffix", ["0.93", "1", "7", "0.93 1", "0.93 12"])
@pytest.mark.parametrize(("geometry", "expected_area"), [(OUTLINE, 120), ("0 .2 .375 .2 .25", 0)])
def test_score_and_track_id_are_not_coordinates(tmp_path, geometry, expected_area, suffix):
    [sample] = read_lines_as_dataset(tmp_path, f"{geometry} {suffix}").samples
    assert sample.instances.boxes.tolist() == [OUTLINE_BOX]
    assert sample.instances.areas.tolist() == [expected_area]
    assert sample.is_model_labelled == suffix.startswith("0.93")


def test_last_vertex_on_bottom_edge_is_not_a_track_id(tmp_path):
    [sample] = read_lines_as_dataset(tmp_path, "0 .1 1 .1 .5 .9 .5 .9 1").samples
    assert sample.instances.areas.tolist() == [48 * 20]


@pytest.mark.parametrize(
    ("suffix", "outline"), [("", ""), ("0.3", ""), ("4", ""), ("0.3 4", ""), ("0.3", ".5 .5"), ("0.3", ".5 .5 .5 .52")]
)
def test_empty_predicted_outline_is_skipped(tmp_path, suffix, outline):
    dataset = read_lines_as_dataset(tmp_path, f"0 {outline} {suffix}\n{OUTLINE} {suffix}")
    assert dataset.samples[0].instances.boxes.tolist() == [OUTLINE_BOX]
    assert list_issue_kinds(dataset) == (["empty_mask", "predictions"] if "0.3" in suffix else ["empty_mask"])


@pytest.mark.parametrize("text", [f"{OUTLINE}\n0 .5 .5", f"{OUTLINE}\n0 .5", "0 .5 .5 .1 .1\n0"])
def test_truncated_line_is_rejected(tmp_path, text):
    [issue] = read_lines_as_dataset(tmp_path, text).blocking_issues
    assert "line 2" in issue.message


@pytest.mark.parametrize(
    "keypoints",
    [
        ".12 .3 2",
        ".12 .3 .28 .3 .2 .48",
        ".12 .3 0 0 .28 .48",
        ".12 .3 2 .28 .3 1 0 0 0",
        ".12 .3 2.000000 .28 .3 1.000000",
        ".12 .3 .9 .28 .3 .8 .2 .48 .7 0.93",
        ".12 .3 .28 .3 .2 .48 0.93 3",
    ],
)
def test_undeclared_keypoints_are_not_a_polygon(tmp_path, keypoints):
    [sample] = read_lines_as_dataset(tmp_path, f"0 .2 .375 .2 .25 {keypoints}").samples
    assert sample.instances.boxes.tolist() == [OUTLINE_BOX]
    assert sample.box_only_count == 1


def test_polygons_of_constant_length_are_not_keypoints(tmp_path):
    text = "\n".join(f"0 {x} .5 {x + 0.1} .5 {x + 0.1} .7 {x} .7" for x in (0.3, 0.4, 0.5, 0.6, 0.7, 0.8))
    assert read_lines_as_dataset(tmp_path, text).samples[0].instances.areas.tolist() == [48] * 6


@pytest.mark.parametrize(
    ("files", "expected_name"),
    [
        ({"classes.txt": "sow\npiglet"}, "piglet"),
        ({}, "piglet"),
        ({"data.yaml": "names: [Ferkel, Sau]", "classes.txt": "sow\npiglet"}, "Ferkel"),
        ({"data.yaml": "names: [sow, piglet]"}, None),
        ({"classes.txt": "Sau\nFerkel"}, None),
        ({"classes.txt": "sow\npiglet", "notes.json": '{"categories": [{'}, None),
    ],
)
def test_label_studio_notes_give_class_indices(tmp_path, files, expected_name):
    notes = {"categories": [{"id": "1", "name": "sow"}, {"id": "0", "name": "piglet"}]}
    dataset = create_dataset(tmp_path, {"a.jpg": IMAGE, "a.txt": YOLO_TRIANGLE, "notes.json": notes} | files)
    if expected_name:
        assert dataset.samples[0].instances.class_names == [expected_name]
    assert {issue.file for issue in dataset.blocking_issues} == (set() if expected_name else {"notes.json"})


def test_polygon_whose_first_values_are_no_box_in_the_image_is_not_a_pose(tmp_path):
    [sample] = read_lines_as_dataset(tmp_path, "0 .8 .8 .7 .9 .55 .75 .5 .5 .7 .45 1.0 .6 1.0 1.0").samples
    assert sample.box_only_count == 0
