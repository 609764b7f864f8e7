"""Identification of annotation formats that have no reader, so that an error can name them and the remedy."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from livestock_vision.datasets.annotation_files import read_prefix
from livestock_vision.datasets.dataset import ValidationIssue
from livestock_vision.datasets.file_index import MASK_DIRECTORY_PATTERN, MASK_SUFFIX_PATTERN, FileIndex
from livestock_vision.media.file_types import is_image

UNSUPPORTED_FORMAT = "unsupported_format"

_EXPORT = "Export the annotations as COCO instead."
_CONVERT = "Convert the annotations to COCO."
_JSON = (".json", ".jsonl", ".ndjson", ".manifest")
_TABLE = (".csv", ".tsv", ".txt")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".7z", ".rar")
_ARRAY_SUFFIXES = (".gif", ".pgm", ".npy", ".npz", ".mat", ".nii", ".h5", ".exr", ".psd", ".xcf")
_ANNOTATION_SUFFIXES = (*_JSON, *_TABLE, ".xml", ".yaml", ".png", ".tfrecord")
# Files that share a directory and a suffix share a format, so a few of them are enough.
_MAX_FILES_PER_DIRECTORY = 20


class _Signature(NamedTuple):
    """A format whose files have one of `suffixes`, and match all `patterns` in their first kilobytes."""

    description: str
    suffixes: tuple[str, ...]
    patterns: tuple[str, ...]
    remedy: str


_SIGNATURES = (
    _Signature("Supervisely annotations", _JSON, ('"classTitle"|"figures"|"geometry_config"',), _EXPORT),
    _Signature("Supervisely annotations", _JSON, ('"tags"', '"size"', '"objects"'), _EXPORT),
    _Signature("V7 Darwin annotations", _JSON, (r'darwin|"original_filename"|"slots"', '"annotations"'), _EXPORT),
    _Signature("V7 Darwin annotations", _JSON, ('"polygon"', '"paths?"', '"annotations"', '"(item|image)"'), _EXPORT),
    _Signature("Labelbox annotations", _JSON, ('"data_row"|"Labeled Data"|"DataRow ID"',), _CONVERT),
    _Signature("CreateML annotations", _JSON, ('"image(filename)?"', '"annotations?"', '"coordinates"'), _EXPORT),
    _Signature("Datumaro annotations", _JSON, ('"categories"', r'"items"|"label"\s*:\s*\{\s*"labels"'), _EXPORT),
    _Signature(
        "a CVAT backup",
        _JSON,
        ('"tags"', '"shapes"', '"tracks"|"z_order"'),
        'Restore it in CVAT, and export it as "CVAT for images 1.1".',
    ),
    _Signature("a VIA 3 project", _JSON, ('"project"', '"pid"|"vid_list"'), _CONVERT),
    _Signature("SuperAnnotate annotations", _JSON, ('"metadata"', '"instances"'), _EXPORT),
    _Signature("VoTT annotations", (*_JSON, ".vott"), ('"assets?"', '"regions"|"securityToken"'), _CONVERT),
    _Signature("Cityscapes polygons", _JSON, ('"imgHeight"', '"objects"'), _CONVERT),
    _Signature("Scalabel annotations", _JSON, ('"labels"', '"poly2d"|"box2d"'), _CONVERT),
    _Signature("a SageMaker Ground Truth manifest", _JSON, ('"source-ref"',), _CONVERT),
    _Signature("Vertex AI annotations", _JSON, ('"imageGcsUri"',), _CONVERT),
    _Signature("GeoJSON features", (*_JSON, ".geojson"), ('"Feature(Collection)?"', '"geometry"'), _CONVERT),
    _Signature(
        "a model's COCO results",
        _JSON,
        (r"\A\s*\[", '"image_id"', '"category_id"'),
        "Provide a COCO dataset with `images` and `categories`. `livestock score` evaluates results against it.",
    ),
    _Signature(
        "Label Studio tasks with no submitted regions",
        _JSON,
        ('"data"', '"predictions"|"annotations"|"completions"', '"result"|"total_annotations"|"drafts"'),
        "Predictions and drafts are not annotations: submit them in Label Studio, and export the project again.",
    ),
    _Signature("a VIA project with no regions", _JSON, ('"filename"', '"regions"'), "Annotate it, and save it again."),
    _Signature("MIT LabelMe annotations", (".xml",), ("<annotation", "<imagesize"), _EXPORT),
    _Signature("dlib annotations", (".xml",), ("<dataset", "<box "), _CONVERT),
    _Signature("a Label Studio CSV export", _TABLE, ("annotation_id", "annotator"), "Export the project as JSON."),
    _Signature("DeepLabCut keypoints", _TABLE, (r"\Ascorer", "bodyparts"), "Draw masks with `livestock label`."),
    _Signature("a table of run-length masks", _TABLE, (r"(?i)\A.*(encoded_?pixels|\brle\b)",), _CONVERT),
    _Signature("a table of boxes", _TABLE, (r"(?i)\A.*\b(x_?min\b.*\by_?min|x1\b.*\by2|bbox(_\w+)?)\b",), _CONVERT),
    _Signature("a table of boxes", _TABLE, (r"(?i)\A.*\bx\W+y\W+w(idth)?\W+h(eight)?\b",), _CONVERT),
    _Signature("a table of boxes", _TABLE, (r"(?i)\A[^\n]{1,500}\.(jpe?g|png)\"?([,; ][\d.]+){4}",), _CONVERT),
    _Signature("MOT tracks", (".txt",), (r"\A\d+,-?\d+(,-?[\d.]+){6,8}\s",), _EXPORT),
    _Signature("KITTI boxes", (".txt",), (r"\A[A-Za-z]\S*( -?[\d.]+){14}\s",), _EXPORT),
    _Signature("DOTA boxes", (".txt",), (r"(?m)^([\d.]+ ){8}[A-Za-z]\S* \d\s",), _EXPORT),
    _Signature("TFRecord data", (".tfrecord", ".tfrecords", ".record"), (), _EXPORT),
    _Signature("SLEAP keypoints", (".slp",), (), "Draw masks with `livestock label`."),
    _Signature("a Parquet or Arrow table", (".parquet", ".arrow"), (), "Extract the images, and write COCO files."),
)
_SIGNATURE_SUFFIXES = {suffix for signature in _SIGNATURES for suffix in signature.suffixes}


def identify_unsupported_file(path: Path) -> str | None:
    """Return a message that names the format of `path` and the remedy, if it is a known unsupported one."""
    suffix = path.suffix.lower()
    if suffix in _ARCHIVE_SUFFIXES:
        return "is an archive. Extract it, and pass the extracted directory." if _may_hold_annotations(path) else None
    if suffix not in _SIGNATURE_SUFFIXES:
        return None
    prefix = read_prefix(path)
    for description, suffixes, patterns, remedy in _SIGNATURES:
        if suffix in suffixes and all(re.search(pattern, prefix) for pattern in patterns):
            return f"holds {description}, which cannot be read. {remedy}"
    return None


def find_unsupported_formats(file_index: FileIndex, blocking: bool) -> list[ValidationIssue]:
    """Return one issue per unsupported format in the directory, for the first file in that format."""
    paths_by_message: dict[str, Path] = {}
    for path, message in (*_identify_annotation_files(file_index), *_identify_mask_files(file_index)):
        paths_by_message.setdefault(message, path)
    return [
        ValidationIssue(file_index.get_relative_name(path), UNSUPPORTED_FORMAT, message, blocking)
        for message, path in paths_by_message.items()
    ]


def _identify_annotation_files(file_index: FileIndex) -> Iterator[tuple[Path, str]]:
    paths_by_group = defaultdict(list)
    for path in file_index.files:
        paths_by_group[path.parent, path.suffix].append(path)
    for paths in paths_by_group.values():
        # The last files too, because a project's single export usually sorts after numbered files.
        for path in dict.fromkeys(paths[:_MAX_FILES_PER_DIRECTORY] + paths[-_MAX_FILES_PER_DIRECTORY:]):
            if message := identify_unsupported_file(path):
                yield path, message


def _identify_mask_files(file_index: FileIndex) -> Iterator[tuple[Path, str]]:
    """Identify masks that are not PNG files, that match no image, or that are not in a mask directory."""
    for path in file_index.files:
        suffix = path.suffix.lower()
        if path in file_index.mask_images:
            if suffix == ".png":
                yield path, "is a PNG mask that matches no image. Give each mask the file name of its image."
            continue
        if not is_image(path) and suffix not in _ARRAY_SUFFIXES:
            continue
        namesakes = [
            image
            for image in file_index.find_images_by_stem(MASK_SUFFIX_PATTERN.sub("", path.stem))[:2]
            if image != path
        ]
        if not namesakes:
            continue
        directory_names = file_index.get_relative_name(path).split("/")[:-1]
        if MASK_SUFFIX_PATTERN.search(path.stem) or any(map(MASK_DIRECTORY_PATTERN.fullmatch, directory_names[-2:])):
            if suffix in (".jpg", ".jpeg"):
                yield path, "is a mask saved as JPEG, whose compression alters the values. Export the masks as PNG."
            elif suffix != ".png":
                yield path, f"is a mask saved as {suffix[1:].upper()}. Convert the masks to PNG."
        elif suffix == ".png" and namesakes[0].suffix.lower() != ".png" and "images" not in directory_names:
            yield path, "has the name of another image. If such files are masks, move them to a directory named masks."


def _may_hold_annotations(path: Path) -> bool:
    """Return whether an archive has a file of an annotation type. Only a ZIP file can be listed without extracting."""
    if path.suffix.lower() != ".zip":
        return path.suffix.lower() != ".gz" or Path(path.stem).suffix.lower() in (".tar", *_ANNOTATION_SUFFIXES)
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.lower().endswith(_ANNOTATION_SUFFIXES) for name in archive.namelist())
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return True
