"""Small datasets in the supported annotation formats."""

import json
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

import livestock_vision as lv

IMAGE_SIZE = 40, 60
# A polygon with an area of 200 pixels.
RECTANGLE = [10, 10, 30, 10, 30, 20, 10, 20]
YOLO_TRIANGLE = "0 .1 .1 .9 .1 .9 .9\n"

# File specifications for `write_files`.
IMAGE = None
YOLO_CONFIG_FILES = {"data.yaml": "names: [pig]"}
YOLO_FILES = {"x/a.jpg": IMAGE, "x/a.txt": YOLO_TRIANGLE, "y/b.jpg": IMAGE, "y/b.txt": YOLO_TRIANGLE}


def write_noise_image(path, size=IMAGE_SIZE):
    """Write random pixels that are seeded by `path`, so that no two images are duplicates."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(str(path).encode()))
    Image.fromarray(rng.integers(256, size=(*size, 3), dtype=np.uint8)).save(path)


def write_png_mask(path, values):
    """Write a mask with one 10x10 square for each gray level or RGB color in `values`."""
    mask = np.zeros((*IMAGE_SIZE, *np.shape(values)[1:]), np.uint8)
    for index, value in enumerate(values):
        mask[:10, 12 * index : 12 * index + 10] = value
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(mask).save(path)


def write_text_file(path, content, encoding="utf-8"):
    """Write a string as it is, and anything else as JSON."""
    text = content if isinstance(content, str) else json.dumps(content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))


def write_files(root, files):
    """Write files by relative path: `IMAGE` is a noise image, a tuple is a PNG mask, and the rest is text or JSON."""
    for name, content in files.items():
        path = Path(root, name)
        if content is IMAGE:
            write_noise_image(path)
        elif isinstance(content, tuple):
            write_png_mask(path, content)
        else:
            write_text_file(path, content)


def create_dataset(root, files):
    """Write `files` as `write_files` does, and read them as a dataset."""
    write_files(root, files)
    return lv.read_dataset(root)


def make_coco_content(file_name="a.jpg", **annotation_fields):
    """Return a COCO dataset with one image and one annotation."""
    height, width = IMAGE_SIZE
    return {
        "images": [{"id": 5, "file_name": file_name, "width": width, "height": height}],
        "annotations": [{"id": 1, "image_id": 5, "category_id": 7, "segmentation": [RECTANGLE]} | annotation_fields],
        "categories": [{"id": 7, "name": "pig"}],
    }


def list_issue_kinds(dataset):
    return sorted(issue.kind for issue in dataset.problems)


def read_directory_files(directory):
    """Return the content of each non-hidden file under `directory`, by path."""
    paths = [path for path in Path(directory).rglob("*") if path.is_file() and not path.name.startswith(".")]
    return {path: path.read_bytes() for path in paths}


def write_exif_rotated_image(path):
    """Write a JPEG whose upright size is `IMAGE_SIZE`, and whose stored size is the reverse."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", IMAGE_SIZE).save(path, exif=exif)


def make_box_polygon(x1, y1, x2, y2):
    return [x1, y1, x2, y1, x2, y2, x1, y2]
