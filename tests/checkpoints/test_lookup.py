import os
from pathlib import Path

import pytest

from livestock_vision.checkpoints.lookup import (
    BEST_CHECKPOINT,
    LAST_CHECKPOINT,
    find_checkpoint,
    find_last_checkpoint,
    is_export,
)
from livestock_vision.errors import InputError


def create_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def test_find_checkpoint_prefers_best_over_last():
    last_path = create_file("run" / LAST_CHECKPOINT)
    assert find_checkpoint("run") == last_path

    best_path = create_file("run" / BEST_CHECKPOINT)
    assert find_checkpoint("run") == best_path
    assert find_checkpoint(last_path) == last_path
    assert find_last_checkpoint("run") == last_path


def test_find_checkpoint_defaults_to_newest_run():
    with pytest.raises(InputError, match="no run under"):
        find_checkpoint(None)

    newer_path = create_file("runs/pig-1" / LAST_CHECKPOINT)
    older_path = create_file("runs/pig-2" / LAST_CHECKPOINT)
    os.utime(older_path, (0, 0))
    assert find_checkpoint(None) == newer_path


def test_find_checkpoint_resolves_export_to_manifest():
    graph_path = create_file(Path("export/graphs/extract_features.onnx"))
    with pytest.raises(InputError, match=r"has no export\.json"):
        find_checkpoint("export")

    create_file(Path("export/export.json"))
    assert is_export(find_checkpoint("export"))
    with pytest.raises(InputError, match="Pass the export directory"):
        find_checkpoint(graph_path)


def test_find_checkpoint_rejects_path_without_model():
    with pytest.raises(InputError, match="does not exist"):
        find_checkpoint("missing")
    with pytest.raises(InputError, match=r"has no checkpoints/best\.ckpt"):
        find_checkpoint(".")
    with pytest.raises(InputError, match=r"has no checkpoints/last\.ckpt"):
        find_last_checkpoint(".")
