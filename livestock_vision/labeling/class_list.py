"""The class list of the labeling page, and its synchronization with the annotation store."""

import threading
from collections.abc import Iterable
from contextlib import suppress

from livestock_vision.datasets.builder import normalize_class_name
from livestock_vision.datasets.store import AnnotationStore, ClassRename, StoredClassList
from livestock_vision.errors import InputError
from livestock_vision.limits import MAX_CLASSES


class ClassList:
    """The stored classes, followed by those of `external_names` that were not renamed or removed.

    Attributes:
        names: The class names, in display order.
        lock: Serializes changes to the classes with the saves of records, which can add a class.
    """

    def __init__(self, store: AnnotationStore, external_names: Iterable[str]) -> None:
        store.complete_rename()
        self._store = store
        self._saved_list = store.read_class_list()
        current_names = [name for name in external_names if name not in self._saved_list.replaced_classes]
        self.names = list(dict.fromkeys([*self._saved_list.classes, *current_names]))
        self.lock = threading.RLock()

    def add_class(self, raw_name: str) -> str:
        """Add a class unless it exists, and return its normalized name."""
        class_name = validate_class_name(raw_name)
        with self.lock:
            if class_name not in self.names:
                if len(self.names) >= MAX_CLASSES:
                    raise InputError(f"Cannot add the class '{class_name}': the limit is {MAX_CLASSES} classes.")
                self.names.append(class_name)
        return class_name

    def save_changes(self) -> None:
        # Records contain their class names, so a failed write loses only the order and the unused classes.
        with self.lock, suppress(OSError):
            if self.names != self._saved_list.classes:
                self._write_list(self._build_stored_list())

    def check_replaceable(self, class_name: str) -> None:
        """Raise `InputError` unless `class_name` exists and no earlier rename is pending."""
        if class_name not in self.names:
            raise InputError(f"The class '{class_name}' does not exist. It may have been renamed in another tab.")
        self._store.complete_rename()
        for directory, rename in self._store.pending_renames.items():
            raise InputError(
                f"Renaming the class '{rename.old_name}' in {directory} was interrupted. "
                "Run `livestock label` on that directory to complete it."
            )

    def replace_class(self, old_name: str, new_name: str | None) -> None:
        """Atomically rename a class in the list and in every record. If `new_name` is None, only unlist it."""
        stored_list = self._build_stored_list()
        stored_list.replace_class(old_name, new_name)
        stored_list.pending_rename = None if new_name is None else ClassRename(old_name, new_name)
        self._write_list(stored_list)
        self._store.complete_rename()

    def _build_stored_list(self) -> StoredClassList:
        pending_rename = self._store.pending_renames.get(self._store.file_index.root)
        update = {"classes": list(self.names), "pending_rename": pending_rename}
        return self._saved_list.model_copy(update=update, deep=True)

    def _write_list(self, stored_list: StoredClassList) -> None:
        for class_name in stored_list.classes:
            stored_list.replaced_classes.pop(class_name, None)
        self._store.write_class_list(stored_list)
        self._saved_list = stored_list
        self.names = list(stored_list.classes)


def validate_class_name(raw_name: str) -> str:
    """Return the normalized name, or raise `InputError` if it is empty."""
    class_name = normalize_class_name(raw_name)
    if not class_name:
        raise InputError("A class name must not be empty.")
    return class_name
