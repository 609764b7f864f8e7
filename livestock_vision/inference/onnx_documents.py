"""JSON documents in the metadata of an ONNX file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from livestock_vision.errors import InputError
from livestock_vision.inference.backends.optional_imports import import_optional


def write_onnx_documents(path: Path, documents: Mapping[str, Any]) -> None:
    """Replace the metadata of a staged ONNX file with one JSON document per key."""
    onnx = import_optional("onnx", extra="onnx")
    model = onnx.load_from_string(path.read_bytes())
    onnx.helper.set_model_props(model, {name: json.dumps(content) for name, content in documents.items()})
    path.write_bytes(model.SerializeToString())


def read_onnx_document(path: Path, name: str) -> Any:
    """Return the document that `write_onnx_documents` stored as `name`."""
    onnx = import_optional("onnx", extra="onnx")
    from google.protobuf.message import DecodeError

    try:
        properties = {entry.key: entry.value for entry in onnx.load_from_string(path.read_bytes()).metadata_props}
        return json.loads(properties[name])
    except (DecodeError, KeyError, ValueError):
        raise InputError(
            f"{path} is truncated, or was not written by `livestock export --single_graph true`. Export it again."
        ) from None
