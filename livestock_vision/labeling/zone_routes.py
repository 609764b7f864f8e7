"""The routes of the zone editor. Zones files are stored in the dataset directory."""

import re
import threading
from http import HTTPStatus
from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel

from livestock_vision.counting.zones import Zones, parse_zones, read_zones
from livestock_vision.datasets.dataset import compute_digest
from livestock_vision.errors import InputError
from livestock_vision.utils.files import write_bytes

_FILE_STEM_PATTERN = re.compile(r"\w[\w -]{0,99}")


class SaveZonesRequest(BaseModel):
    revision: str
    zones: dict[str, Any]


def build_zone_router(root: Path) -> APIRouter:
    router = APIRouter(prefix="/api/zones")
    save_lock = threading.Lock()

    @router.get("/{file_stem}")
    def load_zones(file_stem: str) -> dict[str, Any]:
        """Return the zones and their revision. An unrelated YAML file is rejected, so the page never overwrites it."""
        path = _resolve_zones_path(root, file_stem)
        revision = _compute_revision(path)
        zones = read_zones(path) if revision else Zones()
        return {"revision": revision, "zones": zones.to_dict()}

    @router.put("/{file_stem}")
    def save_zones(file_stem: str, request: SaveZonesRequest) -> dict[str, Any]:
        """Write the zones file, or delete it if there are no zones."""
        path = _resolve_zones_path(root, file_stem)
        has_zones = request.zones.get("pens") or request.zones.get("gates")
        content = parse_zones(request.zones).to_yaml().encode() if has_zones else None
        with save_lock:
            # Saving is idempotent, because the client retries a request whose response was lost.
            if _compute_revision(path) not in (request.revision, compute_digest(content) if content else ""):
                raise HTTPException(HTTPStatus.CONFLICT, f"{path.name} was modified in another tab or program.")
            if content:
                write_bytes(path, content)
            else:
                path.unlink(missing_ok=True)
            return {"revision": _compute_revision(path)}

    return router


def _resolve_zones_path(root: Path, file_stem: str) -> Path:
    if not _FILE_STEM_PATTERN.fullmatch(file_stem):
        raise InputError("The file name may contain only letters, digits, spaces, - and _.")
    return root / f"{file_stem}.yaml"


def _compute_revision(path: Path) -> str:
    """Return a hash of the file's content, or "" if it does not exist."""
    return compute_digest(path.read_bytes()) if path.exists() else ""
