"""The ASGI application of the labeling page: its routers and project-level routes."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from fastapi import APIRouter, Response
from starlette.types import ASGIApp

from livestock_vision.labeling.class_routes import build_class_router
from livestock_vision.labeling.embedding_worker import EmbeddingWorker
from livestock_vision.labeling.image_routes import build_image_router
from livestock_vision.labeling.page_app import build_page_app
from livestock_vision.labeling.project import LabelingProject
from livestock_vision.labeling.responses import build_json_response
from livestock_vision.labeling.schemas import serialize_image
from livestock_vision.labeling.zone_routes import build_zone_router

# A page that loads within this time after an unload was reloaded, not closed.
_RELOAD_TIMEOUT_SECONDS = 2


def build_app(project: LabelingProject, worker: EmbeddingWorker, on_shutdown: Callable[[], None]) -> ASGIApp:
    """Build the application. `on_shutdown` is called when the user presses Finish."""
    routers = [
        _build_project_router(project),
        build_class_router(project),
        build_image_router(project, worker),
        build_zone_router(project.root),
    ]
    return build_page_app({"/": "index.html", "/zones.html": "zones.html"}, routers, on_shutdown)


def _build_project_router(project: LabelingProject) -> APIRouter:
    router = APIRouter(prefix="/api")
    page_loaded = threading.Event()

    def export_unless_reloaded() -> None:
        # No page is open to display an error, and the export is retried when the server stops.
        with suppress(OSError):
            if not page_loaded.wait(_RELOAD_TIMEOUT_SECONDS) and project.is_export_stale():
                project.export_coco()

    @router.get("/project")
    def get_project() -> Response:
        page_loaded.set()
        content = {"name": project.root.name, "time": time.time(), "classes": project.classes}
        return build_json_response(content | {"images": [serialize_image(image) for image in project.images.values()]})

    @router.post("/export")
    def export_coco() -> Response:
        path, image_count = project.export_coco()
        return build_json_response({"path": str(path), "imageCount": image_count})

    @router.post("/unload")
    def handle_page_unload() -> Response:
        page_loaded.clear()
        threading.Thread(target=export_unless_reloaded, daemon=True).start()
        return build_json_response({})

    return router
