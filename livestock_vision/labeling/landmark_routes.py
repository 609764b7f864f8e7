"""The routes of the landmark editor. A request identifies a source by its id, never by a path."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel
from starlette.types import ASGIApp

from livestock_vision.labeling.landmark_project import LandmarkProject, ResultSource
from livestock_vision.labeling.page_app import build_page_app
from livestock_vision.labeling.responses import build_jpeg_response, build_json_response
from livestock_vision.measurement.landmark_files import NamedLandmarks, parse_landmarks
from livestock_vision.measurement.measurer import validate_landmarks
from livestock_vision.measurement.measures import LANDMARKS, UnmeasurableError


class SaveLandmarksRequest(BaseModel):
    revision: str
    landmarks: NamedLandmarks


def build_landmark_app(project: LandmarkProject, on_shutdown: Callable[[], None]) -> ASGIApp:
    """Build the application. `on_shutdown` is called when the user presses Finish."""
    router = APIRouter()

    def get_source(source_id: str) -> ResultSource:
        if source_id not in project.sources:
            message = "The server has no such image. Check that it was started on the same result directory."
            raise HTTPException(HTTPStatus.NOT_FOUND, message)
        return project.sources[source_id]

    @router.get("/api/project")
    def get_project() -> Response:
        states = project.read_states()
        images = [
            {"id": source_id, "name": source.name, "state": states[source_id], "reason": source.entry.reason}
            for source_id, source in project.sources.items()
        ]
        return build_json_response(
            {"name": project.directory.name, "path": str(project.landmarks_path), "images": images}
        )

    @router.get("/api/images/{source_id}/jpeg")
    def render_jpeg(source_id: str) -> Response:
        return build_jpeg_response(get_source(source_id).read_pixels)

    @router.get("/api/images/{source_id}/landmarks")
    def load_landmarks(source_id: str) -> Response:
        source = get_source(source_id)
        return build_json_response(_serialize_landmarks(source, *project.load_landmarks(source)))

    @router.put("/api/images/{source_id}/landmarks")
    def save_landmarks(source_id: str, request: SaveLandmarksRequest) -> Response:
        source = get_source(source_id)
        revision = project.save_landmarks(source, request.landmarks, request.revision)
        return build_json_response(_serialize_landmarks(source, request.landmarks, revision))

    return build_page_app({"/": "landmarks.html"}, [router], on_shutdown)


def _serialize_landmarks(source: ResultSource, landmarks: NamedLandmarks, revision: str) -> dict[str, Any]:
    height, width = source.read_size()
    warning = ""
    try:
        if len(landmarks) == len(LANDMARKS):
            validate_landmarks(parse_landmarks(landmarks, source.name), height, width)
    except UnmeasurableError as error:
        warning = str(error)
    return {
        "revision": revision,
        "landmarks": landmarks,
        "originalLandmarks": source.entry.landmarks,
        "imageSize": {"width": width, "height": height},
        "state": source.get_state(landmarks),
        "warning": warning,
    }
