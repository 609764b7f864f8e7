"""The read-only HTTP interface: the dashboard, its API, the metrics and the health check."""

import time
from http import HTTPStatus
from pathlib import Path

from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.types import ASGIApp

from livestock_vision.serving.camera import ServedCamera
from livestock_vision.serving.metrics import create_registry
from livestock_vision.serving.service import FarmService
from livestock_vision.serving.snapshots import CameraSnapshot
from livestock_vision.web.security import SecurityMiddleware

PAGE_DIRECTORY = Path(__file__).with_name("page")


def build_app(service: FarmService, token: str | None) -> ASGIApp:
    """A camera's name is a query parameter, since it may contain a slash."""
    app = FastAPI(openapi_url=None)
    registry = create_registry(service)

    def find_camera(name: str) -> ServedCamera:
        if name not in service.cameras:
            raise HTTPException(HTTPStatus.NOT_FOUND, "There is no such camera.")
        return service.cameras[name]

    @app.get("/api/cameras")
    def get_cameras() -> dict[str, CameraSnapshot]:
        return service.get_camera_snapshots()

    @app.get("/api/history")
    def get_history(camera: str) -> Response:
        return JSONResponse(find_camera(camera).history.to_dict(time.time()))

    @app.get("/api/overlay")
    def get_overlay(camera: str) -> Response:
        jpeg = find_camera(camera).render_overlay()
        return Response(jpeg, media_type="image/jpeg") if jpeg else Response(status_code=HTTPStatus.NO_CONTENT)

    @app.get("/metrics")
    def get_metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/healthz")
    def get_health() -> Response:
        snapshot = service.get_service_snapshot()
        status_code = HTTPStatus.OK if snapshot.status == "ok" else HTTPStatus.SERVICE_UNAVAILABLE
        return JSONResponse(snapshot.model_dump(), status_code)

    app.mount("/", StaticFiles(directory=PAGE_DIRECTORY, html=True))
    return SecurityMiddleware(app, token)
