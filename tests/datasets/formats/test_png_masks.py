import shutil

import numpy as np
import pytest
from PIL import Image, ImageFilter

import livestock_vision as lv
from tests.support.annotation_files import IMAGE, IMAGE_SIZE, create_dataset, list_issue_kinds, write_files


def draw_mask(background, *regions):
    """Return a mask with a region for each pair of an index expression and a gray level or color."""
    mask = np.full((*IMAGE_SIZE, *np.shape(background)), background, np.uint8)
    for index, value in regions:
        mask[index] = value
    return Image.fromarray(mask)


def read_masks(root, *masks, files=None):
    (root / "masks").mkdir(exist_ok=True)
    for index, mask in enumerate(masks):
        mask.save(root / f"masks/{index}.png")
        write_files(root, {f"images/{index}.jpg": IMAGE})
    return create_dataset(root, files or {})


def list_areas(dataset):
    return [sorted(sample.instances.areas.tolist()) for sample in dataset.samples]


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "I;16"])
def test_each_mask_value_is_an_instance(tmp_path, mode):
    value_map = np.zeros(IMAGE_SIZE, np.uint8)
    value_map[:10, :10] = 1
    value_map[20:, 30:] = 2
    value_map[0, 59] = 2
    mask = Image.fromarray(value_map.astype(np.uint16) * 300 if mode == "I;16" else value_map)
    if mode in ("P", "RGB"):
        mask.putpalette([0, 0, 0, 255, 0, 0, 0, 0, 255])
    (tmp_path / "masks").mkdir()
    mask.convert(mode).save(tmp_path / "masks/a.png")

    dataset = create_dataset(tmp_path, {"images/a.png": IMAGE})
    assert sorted(dataset.samples[0].instances.areas) == [100, 601]
    assert not dataset.problems


@pytest.mark.parametrize(
    "class_files",
    [
        {"SegmentationClass/a.png": (2, 2, 1), "class_names.txt": "_background_\npig\nsow"},
        {
            "SegmentationClass/a.png": ((9, 0, 0), (9, 0, 0), (0, 7, 0)),
            "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\npig:0,7,0::\nsow:9,0,0::",
        },
    ],
    ids=["class list", "color map"],
)
def test_pascal_voc_layout_gives_instances_and_classes(tmp_path, class_files):
    files = {
        "JPEGImages/a.jpg": IMAGE,
        "SegmentationObjectVisualization/a.jpg": IMAGE,
        "SegmentationObject/a.png": (1, 2, 3),
    }
    dataset = create_dataset(tmp_path, files | class_files)
    assert dataset.samples[0].instances.class_names == ["sow", "sow", "pig"]
    assert not dataset.problems


@pytest.mark.parametrize("path_template", ["masks/{}/a.png", "{}_masks/a.png"])
def test_directory_name_gives_class(tmp_path, path_template):
    files = {"images/a.jpg": IMAGE, path_template.format("head"): (255,), path_template.format("leg"): (0, 1, 2)}
    assert create_dataset(tmp_path, files).count_instances_by_class() == {"head": 1, "leg": 2}


@pytest.mark.parametrize(("background", "foreground"), [(255, 0), (255, 1), (2, 1), ((255,) * 3, (200, 0, 0))])
def test_nonzero_background_is_inferred(tmp_path, background, foreground):
    masks = [draw_mask(background, (index, foreground)) for index in (np.s_[5:15, 5:15], np.s_[30:, :20], np.s_[:0])]
    dataset = read_masks(tmp_path, *masks)
    assert list_areas(dataset) == [[100], [200], []]
    assert list_issue_kinds(dataset) == ["mask_background"]


def test_many_instances_on_white_background(tmp_path):
    mask = draw_mask(255, *((np.s_[5:15, 1 + 5 * index : 5 + 5 * index], 20 * index) for index in range(10)))
    assert list_areas(read_masks(tmp_path, mask)) == [[40] * 10]


def test_background_may_differ_between_files(tmp_path):
    region = np.s_[5:15, 5:15]
    reordered_palette = draw_mask(1, (np.s_[:10, :10], 0))
    reordered_palette.putpalette([255, 255, 255, 0, 0, 0])
    masks = draw_mask(0, (region, 255)), draw_mask(255, (region, 0)), reordered_palette
    assert list_areas(read_masks(tmp_path, *masks)) == [[100]] * 3


def test_close_up_is_not_background(tmp_path):
    close_up = draw_mask(255, (np.s_[:5, :20], 0))
    assert list_areas(read_masks(tmp_path, close_up, draw_mask(0, (np.s_[5:15, 5:15], 255)))) == [[2300], [100]]


@pytest.mark.parametrize(("color", "expected_area"), [("0,0,0", 1800), ("255,255,255", 600)])
def test_ambiguous_background_requires_labelmap(tmp_path, color, expected_area):
    (issue,) = read_masks(tmp_path, draw_mask(255, (np.s_[:, :15], 0))).blocking_issues
    assert "labelmap.txt" in issue.message
    assert list_areas(create_dataset(tmp_path, {"labelmap.txt": f"background:{color}"})) == [[expected_area]]


@pytest.mark.parametrize("mode", ["RGB", "P", "indexed"])
def test_labelmap_names_background_and_classes(tmp_path, mode):
    labelmap = "# label:color_rgb:parts:actions\nbackground:120,80,40::\npig:0,0,0::\nsow:128,128,128::"
    mask = draw_mask(0, (np.s_[:, :40], 1), (np.s_[:10, 50:], 2))
    if mode != "indexed":
        mask.putpalette([120, 80, 40, 0, 0, 0, 128, 128, 128])
    else:
        labelmap = labelmap.replace("pig:0,0,0", "pig:9,0,0")
    dataset = read_masks(tmp_path, mask.convert("RGB") if mode == "RGB" else mask, files={"labelmap.txt": labelmap})
    instances = dataset.samples[0].instances
    assert dict(zip(instances.class_names, instances.areas, strict=True)) == {"pig": 1600, "sow": 100}


def test_255_among_ids_is_ignored_for_every_class(tmp_path):
    ignored_region = np.s_[30:, 40:], 255
    outlined_mask = draw_mask(
        0, (np.s_[3:17, 3:17], 255), (np.s_[5:15, 5:15], 1), (np.s_[:5, 30:40], 2), ignored_region
    )
    dataset = read_masks(tmp_path, outlined_mask, draw_mask(0, ignored_region), files={"classes.txt": "pig\nsow"})
    assert list_areas(dataset) == [[50, 100], []]
    for sample in dataset.samples:
        assert (sample.crowds.class_names, sample.crowds.areas.tolist()) == (["pig", "sow"], [200, 200])


@pytest.mark.parametrize("values_per_mask", [[(255,)], [(85, 170, 255)], [(128, 255)], [(1,), (255,)]])
def test_255_is_an_instance_in_binary_and_scaled_masks(tmp_path, values_per_mask):
    files = {f"masks/{index}.png": values for index, values in enumerate(values_per_mask)}
    dataset = create_dataset(tmp_path, files | {f"images/{index}.jpg": IMAGE for index in range(len(files))})
    assert list_areas(dataset) == [[100] * len(values) for values in values_per_mask]


@pytest.mark.parametrize("background", [0, 255])
def test_antialiased_mask_is_one_instance(tmp_path, background):
    mask = draw_mask(background, (np.s_[10:30, 10:30], 255 - background)).filter(ImageFilter.GaussianBlur(1))
    assert list_areas(read_masks(tmp_path, mask)) == [[pytest.approx(400, abs=8)]]


def test_each_directory_uses_its_own_class_table(tmp_path):
    files = {
        "train/_classes.csv": "Pixel Value, Class\n0, background\n1, head\n2, leg",
        "valid/_classes.csv": "Pixel Value;Class\r\n0;background\r\n;\r\n255;head\r\n1;leg\r\n",
        "train/a_mask.png": (1, 2),
        "valid/b_mask.png": (1, 255),
    }
    dataset = create_dataset(tmp_path, files | {"train/a.jpg": IMAGE, "valid/b.jpg": IMAGE})
    assert [sample.instances.class_names for sample in dataset.samples] == [["head", "leg"], ["leg", "head"]]


@pytest.mark.parametrize(
    ("class_values", "expected"), [((13, 13, 15), {"class 13": 2, "class 15": 1}), ((13, 13, 13), {"animal": 3})]
)
def test_unnamed_semantic_values_are_distinct_classes(tmp_path, class_values, expected):
    files = {"JPEGImages/a.jpg": IMAGE, "SegmentationObject/a.png": (1, 2, 3), "SegmentationClass/a.png": class_values}
    assert create_dataset(tmp_path, files).count_instances_by_class() == expected


@pytest.mark.parametrize(
    ("filename", "content"), [("labelmap.txt", "pig:250;50;83::"), ("_classes.csv", "Pixel Value, Class\nx, pig")]
)
def test_invalid_class_map_is_reported(tmp_path, filename, content):
    (issue,) = create_dataset(tmp_path, {"a.jpg": IMAGE, "a_mask.png": (1,), filename: content}).blocking_issues
    assert filename in issue.message


def test_invalid_mask_affects_only_its_image(tmp_path):
    files = {"images/2.jpg": IMAGE, "masks/2.png": "corrupt"}
    dataset = read_masks(tmp_path, draw_mask(0, (np.s_[:5, :5], 1)), Image.new("L", (9, 9)), files=files)
    assert list_areas(dataset) == [[25]]
    assert [issue.file for issue in dataset.blocking_issues] == ["images/1.jpg", "images/2.jpg"]


@pytest.mark.slow
def test_real_png_masks_equal_coco_masks(real_data_directory, tmp_path):
    coco_samples = lv.read_dataset(real_data_directory / "horses/val").samples
    (tmp_path / "images").mkdir()
    (tmp_path / "masks").mkdir()
    for sample in coco_samples:
        shutil.copy(sample.path, tmp_path / "images")
        shutil.copy(real_data_directory / "horse-landmarks/masks" / f"{sample.path.stem}.png", tmp_path / "masks")
    png_samples = lv.read_dataset(tmp_path).samples
    assert [sample.instances.masks for sample in png_samples] == [sample.instances.masks for sample in coco_samples]


@pytest.mark.parametrize("region", [np.s_[30:, :6], np.s_[:25]], ids=["sparse", "crowded"])
def test_blue_instance_on_white_background(tmp_path, region):
    mask = draw_mask((255,) * 3, (region, (0, 0, 255)), (np.s_[28:38, 40:50], (255, 0, 0)))
    assert list_areas(read_masks(tmp_path, mask)) == [sorted([100, np.zeros(IMAGE_SIZE)[region].size])]


def test_alpha_is_the_mask_only_if_it_is_partly_transparent(tmp_path):
    masks = [draw_mask((level, level, level, 0), (np.s_[5:15, 5:15], (0, 0, 0, 255))) for level in (0, 255)]
    assert list_areas(read_masks(tmp_path, *masks, draw_mask((0, 0, 0, 255)))) == [[100], [100], []]


def test_grayscale_palette_equals_gray_levels(tmp_path):
    mask = draw_mask(0, (np.s_[5:15, 5:15], 128), (np.s_[20:30, 5:25], 255)).convert("P")
    assert list_areas(read_masks(tmp_path, mask)) == [[100, 200]]


@pytest.mark.parametrize(("other_value", "expected_areas"), [(1, [100]), (32768, [100, 200])])
def test_65535_among_ids_is_ignored(tmp_path, other_value, expected_areas):
    pixels = np.zeros(IMAGE_SIZE, np.uint16)
    pixels[5:15, 5:15], pixels[20:30, 5:25] = other_value, 65535
    assert list_areas(read_masks(tmp_path, Image.fromarray(pixels))) == [expected_areas]


@pytest.mark.parametrize(
    ("filename", "content", "values"),
    [
        ("classes.txt", "BG\ncow\ncalf", (0, 1, 2)),
        ("classes.txt", "background\ncow\nvoid\ncalf\ngoat", (0, 1, 3)),
        ("labels.txt", "__ignore__\n_background_\ncow\ncalf", (0, 1, 2)),
        ("classes.txt", "floor\ncow\ncalf", (1, 2, 3)),
        ("classes.txt", "cow\nfloor\ncalf", (1, 0, 2)),
        ("classes.txt", "cow\ncalf", (1, 2, 3)),
        ("classes.txt", "cow\ncalf\nbackground", (0, 1, 2)),
        ("labels.txt", "0 background\n1 cow\n2 calf", (0, 1, 2)),
        ("labelmap.txt", "0: background\n7: cow\n2: calf", (0, 7, 2)),
        ("labelmap.txt", "calf:0\ncow:1\nbackground:2", (2, 1, 0)),
    ],
)
def test_class_list_names_the_values(tmp_path, filename, content, values):
    mask = draw_mask(values[0], (np.s_[5:15, 5:15], values[1]), (np.s_[20:30, 5:25], values[2]))
    instances = read_masks(tmp_path, mask, files={filename: content}).samples[0].instances
    assert dict(zip(instances.class_names, instances.areas, strict=True)) == {"cow": 100, "calf": 200}


def test_translucent_colors_are_instances(tmp_path):
    mask = draw_mask((0,) * 4, (np.s_[5:15, 5:15], (200, 0, 0, 100)), (np.s_[20:30, 5:25], (0, 200, 0, 100)))
    assert list_areas(read_masks(tmp_path, mask)) == [[100, 200]]


def test_large_ignored_frame_is_not_the_background(tmp_path):
    pen = np.s_[10:30, 10:40], 0
    masks = draw_mask(255, pen, (np.s_[12:17, 12:22], 1), (np.s_[20:30, 30:40], 2)), draw_mask(255, pen)
    dataset = read_masks(tmp_path, *masks)
    assert list_areas(dataset) == [[50, 100], []]
    assert all(sample.crowds for sample in dataset.samples)
