"""The parts of the ASGI application that the labeling page and the landmark editor share."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, PackageLoader
from starlette.types import ASGIApp

from livestock_vision.labeling.responses import EXPECTED_ERROR_TYPES, build_error_response, build_json_response
from livestock_vision.web.security import SecurityMiddleware

PAGE_DIRECTORY = Path(__file__).with_name("page")


def render_page(template_name: str) -> str:
    """Return the HTML of a page in `templates/`. It contains no data; its script requests that."""
    environment = Environment(loader=PackageLoader("livestock_vision.labeling"), autoescape=True, trim_blocks=True)
    return environment.get_template(template_name).render()


def build_page_app(pages: Mapping[str, str], routers: Iterable[APIRouter], on_shutdown: Callable[[], None]) -> ASGIApp:
    """Serve `pages`, `routers` and the static files.

    Args:
        pages: The template name of each URL path.
        routers: The API.
        on_shutdown: Called when the user presses Finish.
    """
    app = FastAPI(openapi_url=None)
    for path, template_name in pages.items():
        app.add_route(path, HTMLResponse(render_page(template_name)), methods=["GET"])  # type: ignore[arg-type]
    for error_type in EXPECTED_ERROR_TYPES:
        app.add_exception_handler(error_type, build_error_response)
    for router in routers:
        app.include_router(router)

    @app.post("/api/shutdown")
    def request_shutdown() -> Response:
        on_shutdown()
        return build_json_response({})

    app.mount("/", StaticFiles(directory=PAGE_DIRECTORY))
    return SecurityMiddleware(app)
