"""The labels that `livestock label` saves: a JSON file a photo, under `livestock-labels/` in the data set."""

import hashlib
import json
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from filelock import FileLock

from livestock_vision.datasets.builder import MALFORMED, as_name, explain, require_few_enough
from livestock_vision.datasets.dataset import Sample
from livestock_vision.datasets.file_index import STORE_FOLDER, Folder, loose
from livestock_vision.errors import InputError
from livestock_vision.media.images import list_files
from livestock_vision.structures.masks import Mask
from livestock_vision.utils.files import write_json, write_text
from livestock_vision.utils.text import UnreadableFileError, read_json, read_text

FORMAT_VERSION = 1  # raised by any change that an older release would misread; older files must still open
State = Literal["proposed", "started", "done", "empty"]
FINISHED = ("done", "empty")
_RECORDS = "photos"
_CLASSES = "classes.json"


def gives_way(state: str, older: Sample | None) -> bool:
    """Whether a record is a pre-label that nobody has touched, of a photo that was since labelled in another tool."""
    return state == "proposed" and older is not None


class NewerStoreError(InputError):
    pass


class StaleRevisionError(Exception):
    """The file is no longer the one that the change was made to."""


@dataclass(frozen=True)
class Label:
    name: str
    mask: Mask | None
    box: tuple[float, ...] | None = None  # x1, y1, x2, y2; by default the mask's own
    crowd: bool = False
    model: str | None = None  # the model that proposed it, if nobody pointed it out
    score: float | None = None


@dataclass
class Record:
    """One photo's labels. Only a finished one is trained on."""

    size: tuple[int, int]  # the photo's height and width
    state: State
    labels: list[Label] = field(default_factory=list)
    doubt: float | None = None  # of a proposal: how unsure its model was
    proposed_by: str | None = None  # the digest of that model's checkpoint
    image_bytes: int | None = None  # as read: the length of the photo's file when the record was saved


class Store:
    """The records of a folder's photos. Labelling a folder inside it or around it gives and changes the same ones.

    Attributes:
        files: The record of each photo that has one, by the photo's name.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.place = folder.root / STORE_FOLDER
        self.files: dict[str, Path] = {}
        for above in reversed(folder.root.parents):
            if os.path.isdir(records := above / STORE_FOLDER / _RECORDS / folder.root.relative_to(above)):
                self.files |= {path.relative_to(records).as_posix(): path for path in list_files(records)}
        for path in sorted(folder.stored, key=lambda path: path.parts.index(STORE_FOLDER)):
            outer, found, inner = f"/{folder.name(path)}".partition(f"/{STORE_FOLDER}/{_RECORDS}/")
            if found:
                self.files[f"{outer}/{inner}"[1:]] = path
        self.files = {name.removesuffix(".json"): path for name, path in self.files.items() if name.endswith(".json")}
        self._moved: list[str] = []
        self._follow_moved_photos()

    def _follow_moved_photos(self) -> None:
        """A photo that went to another folder, as into `train/`, is known by its file's name and length.

        Another photo may have taken its old place since: cameras use their names again.
        """
        photos = {self.folder.name(path): path for path in self.folder.images}
        recorded = set(map(_file_name, self.files))
        unrecorded: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        for name in photos.keys() - self.files.keys():
            if _file_name(name) in recorded:
                with suppress(OSError):  # a broken link
                    unrecorded[_file_name(name)][_length(photos[name])].append(name)
        for name in sorted(name for name in self.files if _file_name(name) in unrecorded):
            with suppress(OSError, *MALFORMED):  # reading the record will name the fault
                length = read_json(self.files[name])["image_bytes"]
                if name in photos and _length(photos[name]) == length:
                    continue
                moved = unrecorded[_file_name(name)][length]
                if len(moved) == 1 and moved[0] not in self.files:
                    self.files[moved[0]] = self.files.pop(name)
                    self._moved.append(moved[0])

    def refile_moved(self) -> None:
        """Puts the records of moved photos under their new names, so that the old ones are free."""
        while self._moved:
            name = self._moved.pop()
            old = self.files.pop(name)
            self.path(name).parent.mkdir(parents=True, exist_ok=True)
            self.files[name] = old.rename(self.path(name))

    def path(self, name: str) -> Path:
        return self.files.get(name) or self.place / _RECORDS / f"{name}.json"

    def content(self, name: str) -> dict[str, Any]:
        """A record's JSON, for a look at it that need not check every mask."""
        return _versioned(self.path(name))

    def read(self, name: str) -> Record:
        content = self.content(name)
        try:
            return _from_json(content)
        except MALFORMED as error:
            raise UnreadableFileError(self.path(name), explain(error)) from None

    def revision(self, name: str) -> str:
        """Changes whenever the record does, whoever changes it. Empty if there is none."""
        return _digest(read_text(self.path(name))) if self.path(name).exists() else ""

    def write(self, name: str, photo: Path, record: Record, revision: str) -> str:
        """Replaces the record at `revision`, whole or not at all, and gives the new one's."""
        text = json.dumps(_to_json(record, _length(photo)), allow_nan=False) + "\n"
        self.place.mkdir(exist_ok=True)
        with FileLock(self.place / ".lock"):
            # A save that arrived, but whose answer was lost, may be sent again.
            if self.revision(name) not in (revision, _digest(text)):
                raise StaleRevisionError(name)
            write_text(self.path(name), text)
            self.files[name] = self.path(name)
        return _digest(text)

    def read_classes(self) -> list[str]:
        """The classes that the page offers, in order, used or not."""
        path = self.place / _CLASSES
        names = _versioned(path).get("classes") if path.exists() else []
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise UnreadableFileError(path, "is not a list of classes. Delete it: no label is lost.")
        return names

    def write_classes(self, names: list[str]) -> None:
        write_json(self.place / _CLASSES, {"format_version": FORMAT_VERSION, "classes": names})


def _file_name(name: str) -> str:
    return loose(name).rpartition("/")[2]


def _length(photo: Path) -> int:
    return photo.stat().st_size


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _versioned(path: Path) -> dict[str, Any]:
    content = read_json(path)
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UnreadableFileError(path, "was not written by `livestock label`. Restore or remove it.")
    if version > FORMAT_VERSION:
        raise NewerStoreError(
            f"{path} has format {version}, newer than this release's {FORMAT_VERSION}. Upgrade livestock-vision."
        )
    return dict(content)


def _to_json(record: Record, image_bytes: int) -> dict[str, Any]:
    def given(**fields: Any) -> dict[str, Any]:
        return {key: value for key, value in fields.items() if value is not None and value is not False}

    return given(
        format_version=FORMAT_VERSION,
        state=record.state,
        height=record.size[0],
        width=record.size[1],
        image_bytes=image_bytes,
        doubt=record.doubt,
        proposed_by=record.proposed_by,
        labels=[given(**vars(label) | {"mask": label.mask and label.mask.rle["counts"]}) for label in record.labels],
    )


def _from_json(content: dict[str, Any]) -> Record:
    size = int(content["height"]), int(content["width"])
    if content["state"] not in get_args(State):
        raise ValueError(f"the state {content['state']!r} is not known")
    require_few_enough(len(content["labels"]))
    labels = [
        Label(
            as_name(entry["name"]),
            Mask.from_rle({"size": size, "counts": entry["mask"]}) if "mask" in entry else None,
            tuple(float(entry["box"][side]) for side in range(4)) if "box" in entry or "mask" not in entry else None,
            bool(entry.get("crowd")),
            str(entry["model"]) if "model" in entry else None,
            float(entry["score"]) if "score" in entry else None,
        )
        for entry in content["labels"]
    ]
    return Record(
        size, content["state"], labels, content.get("doubt"), content.get("proposed_by"), content.get("image_bytes")
    )
