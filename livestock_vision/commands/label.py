"""The `label` command: serve the labeling page for a dataset, or the landmark editor for a `measure` result."""

import logging
import math
import os
import signal
import socket
import threading
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from starlette.types import ASGIApp

from livestock_vision.datasets.class_names import DEFAULT_CLASS_NAME
from livestock_vision.datasets.readers import UNUSED_MEDIA, resolve_dataset_root
from livestock_vision.datasets.validation import log_issues
from livestock_vision.errors import InputError
from livestock_vision.labeling.landmark_project import LandmarkProject, find_result_directory
from livestock_vision.labeling.project import LabelingProject
from livestock_vision.pretrained import DEFAULT_SAM
from livestock_vision.utils.locking import lock_directory
from livestock_vision.utils.signals import handle_stop_signals
from livestock_vision.web.server import HOST, create_listener, serve_in_thread

logger = logging.getLogger(__name__)

_BYTES_PER_GIGABYTE = 1e9
# On Windows, Ctrl-C does not interrupt a wait with no timeout.
_SHUTDOWN_POLL_SECONDS = 0.5


@dataclass
class LabelResult:
    """The result of `label`.

    Attributes:
        folder: The dataset directory, or that of the `measure` result.
        images: The number of images.
        finished: The number of images that are marked done or empty, or were labeled in another tool. For a
            `measure` result, the number of sources with corrected landmarks.
        landmarks: The path of `landmarks.json`, for a `measure` result.
    """

    folder: Path
    images: int
    finished: int
    landmarks: Path | None = None


def label(
    data: str | Path,
    classes: str | Sequence[str] = (),
    port: int | None = None,
    open: bool = True,
    ckpt_path: str | Path | None = None,
    sam: str | Path = DEFAULT_SAM,
    cache_gb: float = 2,
) -> LabelResult:
    """Serve the labeling page until Finish is pressed on the page, or Ctrl-C in the terminal.

    Args:
        data: A directory of images, with or without annotations in any supported format; or the output directory of
            `measure`, to correct its landmarks.
        classes: Class names to add to those of the existing annotations. Commas also separate names.
        port: The port on 127.0.0.1. Defaults to 8765, or to any free port if that one is in use.
        open: Open the page in the default browser.
        ckpt_path: A run directory or checkpoint that pre-labels the unlabeled images. Defaults to no pre-labeling.
        sam: The Hugging Face repository id or the directory of a SAM or SAM 2 model.
        cache_gb: The maximum size of the image embedding cache on disk, in gigabytes.
    """
    if not 0 <= cache_gb < math.inf:
        raise InputError(f"--cache_gb must be a finite, non-negative number of gigabytes; got {cache_gb}.")
    result_directory = find_result_directory(Path(data).expanduser())
    if result_directory and (classes or ckpt_path):
        raise InputError(
            f"{data} is a result of `measure`, to which --classes and --ckpt_path do not apply. Omit them."
        )
    root = result_directory or resolve_dataset_root(data)
    if not os.access(root, os.W_OK):
        raise InputError(f"{root} is read-only, so annotations cannot be saved. Label a writable copy of it.")

    lock_hint = "If that is `livestock label`, use its page or stop it first."
    with lock_directory(root, lock_hint):
        if result_directory:
            return _correct_landmarks(LandmarkProject(result_directory), port, open_browser=open)
        with create_listener(port) as listener:
            project = LabelingProject(root)
            issues = project.external_dataset.problems
            log_issues([issue for issue in issues if issue.blocking or issue.kind == UNUSED_MEDIA])
            for class_name in _split_class_names(classes):
                project.add_class(class_name)
            _serve_project(project, listener, sam, ckpt_path, cache_gb * _BYTES_PER_GIGABYTE, open_browser=open)
        if project.is_export_stale():
            coco_path, _ = project.export_coco()
            logger.info("Wrote %s", coco_path)
    finished_count = sum(image.is_finished for image in project.images.values())
    return LabelResult(root, len(project.images), finished_count)


def _correct_landmarks(project: LandmarkProject, port: int | None, open_browser: bool) -> LabelResult:
    from livestock_vision.labeling.landmark_routes import build_landmark_app

    with create_listener(port) as listener:
        _serve_page(partial(build_landmark_app, project), listener, len(project.sources), open_browser)
    corrected_count = list(project.read_states().values()).count("corrected")
    return LabelResult(project.directory, len(project.sources), corrected_count, project.landmarks_path)


def _split_class_names(classes: str | Sequence[str]) -> list[str]:
    joined_names = classes if isinstance(classes, str) else ",".join(classes)
    return [name for name in joined_names.split(",") if name.strip()]


def _serve_project(
    project: LabelingProject,
    listener: socket.socket,
    sam_name: str | Path,
    checkpoint_path: str | Path | None,
    max_cache_bytes: float,
    open_browser: bool,
) -> None:
    """Load the models, and serve the labeling page."""
    # PyTorch takes seconds to import, so the arguments are validated first.
    from livestock_vision.labeling.app import build_app
    from livestock_vision.labeling.embedding_cache import EmbeddingCache
    from livestock_vision.labeling.embedding_worker import EmbeddingWorker
    from livestock_vision.labeling.proposals import generate_proposals
    from livestock_vision.networks.hardware import retain_freed_memory
    from livestock_vision.pretrained.sam import Sam

    sam = Sam(sam_name)
    if checkpoint_path is not None:
        generate_proposals(project, checkpoint_path)
    project.sort_by_uncertainty()
    if not project.classes:
        project.add_class(DEFAULT_CLASS_NAME)
        logger.info("The class name defaults to %s. Set another with --classes.", DEFAULT_CLASS_NAME)
    retain_freed_memory()

    with closing(EmbeddingWorker(sam, EmbeddingCache(sam, max_cache_bytes))) as worker:
        _serve_page(partial(build_app, project, worker), listener, len(project.images), open_browser)


def _serve_page(
    build_app: Callable[[Callable[[], None]], ASGIApp], listener: socket.socket, image_count: int, open_browser: bool
) -> None:
    """Serve the application until it calls the argument of `build_app`, or the process receives a stop signal."""
    shutdown_requested = threading.Event()
    url = f"http://{HOST}:{listener.getsockname()[1]}/"
    with (
        serve_in_thread(build_app(shutdown_requested.set), listener),
        suppress(KeyboardInterrupt),
        handle_stop_signals(signal.default_int_handler),
    ):
        logger.info("Labeling %d images at %s (press Ctrl-C to stop)", image_count, url)
        if open_browser:
            # A text-mode browser blocks until it exits.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        while not shutdown_requested.wait(_SHUTDOWN_POLL_SECONDS):
            pass
