"""An index of a dataset's files that resolves image references, including paths from another machine."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from livestock_vision.datasets.dataset import infer_split_from_path, parse_split_name
from livestock_vision.datasets.label_studio_names import sanitize_upload_stem, strip_hash_prefix, strip_url_parameters
from livestock_vision.media.discovery import list_files
from livestock_vision.media.file_types import is_image

STORE_DIRECTORY = "livestock-labels"
MASK_DIRECTORY_PATTERN = re.compile(
    r"(.*[-_ ])?masks?([-_ ](train|val|valid|test))?|labels?|annotations?|gt|ground[-_ ]?truth"
    r"|segmentation(s|(object|class)\w*)?",
    re.IGNORECASE,
)
MASK_SUFFIX_PATTERN = re.compile(r"[-_. ](mask|seg|gt|label)$", re.IGNORECASE)

_ANY_DIRECTORY = ""


def normalize_path(path: object) -> str:
    """Normalize case, separators and Unicode composition, to compare paths as Windows and macOS do."""
    return unicodedata.normalize("NFC", str(path)).replace("\\", "/").casefold()


def list_subpaths(path: str) -> list[str]:
    """Return the trailing subpaths of `path`, longest first: `a/b/c`, `b/c`, `c`."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class FileIndex:
    """The files under a dataset directory.

    Attributes:
        root: The dataset directory.
        files: All files outside the annotation store.
        store_files: The files of the annotation store, which the readers of other formats must not parse.
        images: The image files among `files`.
        mask_images: The images that appear to be masks. They become samples only if an annotation names them.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._root_prefix = os.path.join(root, "")
        self.files: list[Path] = []
        self.store_files: list[Path] = []
        for path in list_files(root):
            if f"/{STORE_DIRECTORY}/" in f"/{self.get_relative_name(path)}":
                self.store_files.append(path)
            else:
                self.files.append(path)
        self.images = [path for path in self.files if is_image(path)]
        self.mask_images: set[Path] = set()

        self._images_by_path = {str(path): path for path in self.images}
        self._images_by_subpath: dict[str, list[Path]] = defaultdict(list)
        self._images_by_path_stem: dict[str, list[Path]] = defaultdict(list)
        self._images_by_directory_and_stem: dict[tuple[str, str], list[Path]] = defaultdict(list)
        self._image_directory_names: set[str] = set()
        for path in self.images:
            self._index_image(path)

    def get_relative_name(self, path: Path) -> str:
        """Return `path` relative to the root with forward slashes, or its file name if it is outside the root."""
        path_string = str(path)
        if path_string.startswith(self._root_prefix):
            return path_string.removeprefix(self._root_prefix).replace(os.sep, "/")
        return path.name

    def get_normalized_name(self, path: Path) -> str:
        return normalize_path(self.get_relative_name(path))

    def find_files_by_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def find_sibling_images(self, path: Path) -> list[Path]:
        """Return the images whose path differs from `path` only in its suffix."""
        images = self._images_by_path_stem.get(normalize_path(path.with_suffix("")), [])
        return _prefer_exact_stem(images, path.stem)

    def find_images_by_stem(self, stem: str, directory_name: str = _ANY_DIRECTORY) -> list[Path]:
        """Return the non-mask images named `stem`, optionally only those under a directory named `directory_name`."""
        return self._images_by_directory_and_stem.get((normalize_path(directory_name), normalize_path(stem)), [])

    def resolve_image_stem(self, stem: str, annotation_path: Path) -> list[Path]:
        """Return the images named `stem` that best match the location of `annotation_path`."""
        candidates = _prefer_exact_stem(self._find_candidates(stem, annotation_path), stem)
        if candidates:
            return self._select_closest_images(candidates, annotation_path)
        decoded_stem = unquote(strip_url_parameters(stem)).replace("\\", "/")
        if decoded_stem == stem:
            return self._resolve_uploaded_stem(stem, annotation_path)
        # A decoded stem may include directories, which select among images of the same name.
        directory_name = _get_parent_name(normalize_path(decoded_stem))
        stem = decoded_stem.rpartition("/")[2]
        candidates = _prefer_exact_stem(self.find_images_by_stem(stem), stem)
        images = self._select_closest_images(candidates, annotation_path, referenced_directory=directory_name)
        return images or self._resolve_uploaded_stem(stem, annotation_path)

    def resolve_image_reference(self, reference: str, annotation_path: Path, split: str | None = None) -> list[Path]:
        """Return the images that best match the path or URL `reference` in `annotation_path`: several if ambiguous."""
        reference = strip_url_parameters(reference.strip())
        images = self._resolve_path(reference, annotation_path, split)
        decoded_reference = unquote(reference)
        if decoded_reference != reference and not any("%" in self.get_relative_name(path) for path in images):
            images = self._resolve_path(decoded_reference, annotation_path, split)
        if images:
            return images
        stem = Path(decoded_reference.replace("\\", "/")).stem
        return self._resolve_uploaded_stem(stem, annotation_path, split)

    @cached_property
    def _images_by_upload_stem(self) -> dict[str, list[Path]]:
        images_by_stem = defaultdict(list)
        for path in self.images:
            if path not in self.mask_images:
                images_by_stem[sanitize_upload_stem(normalize_path(path.stem))].append(path)
        return images_by_stem

    def _resolve_uploaded_stem(self, stem: str, annotation_path: Path, split: str | None = None) -> list[Path]:
        """Return the images that Label Studio may have renamed to `stem`."""
        original_stem = strip_hash_prefix(stem)
        if original_stem == stem:
            return []
        candidates = self._images_by_upload_stem.get(sanitize_upload_stem(normalize_path(original_stem)), [])
        return self._select_closest_images(candidates, annotation_path, split)

    def _resolve_path(self, reference: str, annotation_path: Path, split: str | None) -> list[Path]:
        reference = reference.replace("\\", "/")
        joined_path = os.path.normpath(annotation_path.parent / reference)
        if joined_path in self._images_by_path:
            return [self._images_by_path[joined_path]]

        normalized_reference = normalize_path(reference)
        candidates = self._match_reference(normalized_reference, annotation_path)
        if not candidates and is_image(Path(joined_path)) and os.path.isfile(joined_path):
            return [Path(joined_path)]
        return self._select_closest_images(candidates, annotation_path, split, _get_parent_name(normalized_reference))

    def _index_image(self, path: Path) -> None:
        name = self.get_normalized_name(path)
        for subpath in list_subpaths(name):
            self._images_by_subpath[subpath].append(path)
        self._images_by_path_stem[normalize_path(path.with_suffix(""))].append(path)

        directory_names = name.split("/")[:-1]
        if _is_mask_image(path, directory_names):
            self.mask_images.add(path)
            return
        self._image_directory_names.update(directory_names[-1:])
        for directory_name in {_ANY_DIRECTORY, *directory_names}:
            self._images_by_directory_and_stem[directory_name, normalize_path(path.stem)].append(path)

    def _match_reference(self, normalized_reference: str, annotation_path: Path) -> list[Path]:
        """Return the images that end in the longest subpath of the reference, or else those with its stem."""
        subpaths = list_subpaths(normalized_reference)
        filename = subpaths[-1]
        stem = os.path.splitext(filename)[0]
        subpath = next((subpath for subpath in subpaths if subpath in self._images_by_subpath), None)
        if subpath is None:
            # A reference with no suffix may have a dot in its stem.
            return self._find_candidates(filename, annotation_path) or self._find_candidates(stem, annotation_path)
        images = self._images_by_subpath[subpath]
        if len(images) == 1:
            return images
        candidates = self._find_candidates(stem, annotation_path)
        return [path for path in candidates if normalize_path(path).endswith(f"/{subpath}")] or images

    def _find_candidates(self, stem: str, annotation_path: Path) -> list[Path]:
        """Return the images named `stem` under the most selective directory name of `annotation_path`.

        This avoids ranking every match when each video's directory has a `0001.jpg`.
        """
        directory_names = [*self.get_relative_name(annotation_path).split("/")[:-1], _ANY_DIRECTORY]
        matches = (self.find_images_by_stem(stem, directory_name) for directory_name in directory_names)
        return min((images for images in matches if images), key=len, default=[])

    def _select_closest_images(
        self, images: list[Path], annotation_path: Path, split: str | None = None, referenced_directory: str = ""
    ) -> list[Path]:
        """Return the `images` in the annotation file's split whose directories are most similar to its directories."""
        annotation_split = self._infer_split(annotation_path)
        if annotation_split:
            images = [path for path in images if self._infer_split(path) in (None, annotation_split)]

        # If the annotation points to an image directory, a file of the same name elsewhere is a different image.
        for directory_name in (referenced_directory, _get_parent_name(self.get_normalized_name(annotation_path))):
            if directory_name in self._image_directory_names and not parse_split_name(directory_name):
                images = [path for path in images if directory_name in self.get_normalized_name(path).split("/")]
                break
        if len(images) < 2:
            return images

        # CVAT pairs instances_night.json with images/night.
        annotation_directories = {*annotation_path.parent.parts, annotation_path.stem.removeprefix("instances_")}

        def score_image(path: Path) -> tuple[bool, bool, int, int]:
            image_directories = set(path.parent.parts)
            return (
                path not in self.mask_images,
                self._infer_split(path) == (split or annotation_split),
                len(image_directories & annotation_directories),
                -len(image_directories - annotation_directories),
            )

        scores = [score_image(path) for path in images]
        best_score = max(scores)
        return [path for path, score in zip(images, scores, strict=True) if score == best_score]

    def _infer_split(self, path: Path) -> str | None:
        return infer_split_from_path(self.get_relative_name(path))


def _get_parent_name(path: str) -> str:
    parts = path.split("/")
    return parts[-2] if len(parts) > 1 else ""


def _prefer_exact_stem(images: list[Path], stem: str) -> list[Path]:
    """Narrow case-insensitive matches to the exact ones, if there are any."""
    return [path for path in images if path.stem == stem] or images


def _is_mask_image(path: Path, directory_names: list[str]) -> bool:
    """Return whether `path` is a PNG with a mask suffix or in a mask directory, or LabelMe's JPEG preview of one."""
    inner_names = takewhile(lambda name: name != "images", reversed(directory_names))
    mask_directories = [name for name in inner_names if MASK_DIRECTORY_PATTERN.fullmatch(name)]
    if path.suffix.lower() == ".png":
        return bool(mask_directories or MASK_SUFFIX_PATTERN.search(path.stem))
    return any(name.endswith("visualization") for name in mask_directories)
