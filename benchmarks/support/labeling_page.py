"""Drivers for the `livestock label` process and its page, used by the labeling benchmark and the tests."""

import re
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, Literal, Self

from playwright.sync_api import Browser, Error

MouseButton = Literal["left", "right"]

_URL_PATTERN = re.compile(r"http://127\.0\.0\.1:(\d+)/")
_TIMEOUT_SECONDS = 120
_FIT_MARGIN = 8  # As in viewport.js.


class LabelServerProcess:
    """`livestock label` in a subprocess. The constructor returns once the server has printed its URL.

    Attributes:
        output: The combined stdout and stderr that have been read so far.
    """

    def __init__(self, *arguments: object, port: int = 0) -> None:
        command = [sys.executable, "-m", "livestock_vision", "label", *map(str, arguments)]
        command += ["--open", "false", "--port", str(port)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self.output = ""
        assert self.process.stdout is not None
        for line in self.process.stdout:
            self.output += line
            url_match = _URL_PATTERN.search(line)
            if url_match:
                self.url = url_match[0]
                self.port = int(url_match[1])
                return
        raise RuntimeError(f"livestock label exited without printing its URL:\n{self.output}")

    def wait_for_exit(self) -> int:
        """Read the remaining output and return the exit code."""
        remaining_output, _ = self.process.communicate(timeout=_TIMEOUT_SECONDS)
        self.output += remaining_output
        return self.process.returncode

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.process.kill()
        self.process.wait()


class LabelingTab:
    """A browser tab with the labeling page. Each input method waits until the page is idle.

    Points are in image pixels, and are valid only while the image is fitted to the viewport.

    Attributes:
        image_size: The height and width of the open image.
        uncaught_errors: The JavaScript exceptions that the page did not handle.
    """

    def __init__(self, browser: Browser, url: str, image_size: tuple[int, int]) -> None:
        self.image_size = image_size
        self.uncaught_errors: list[Error] = []
        self.page = browser.new_page(viewport={"width": 1366, "height": 680})
        self.page.set_default_timeout(_TIMEOUT_SECONDS * 1000)
        self.page.on("pageerror", lambda error: self.uncaught_errors.append(error))
        self.page.goto(url)
        self.wait_until_idle()

    def wait_until_idle(self) -> None:
        """Wait until all input is processed, and any save has succeeded or failed."""
        self.page.wait_for_selector("body:has(#viewport[aria-busy=false]) #save-status:is(.saved, .unsaved)")

    def reload_page(self) -> None:
        self.page.reload()
        self.wait_until_idle()

    def to_screen_point(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Convert image coordinates, as scalars or arrays, to CSS pixels of the window."""
        viewport = self.page.locator("#viewport").bounding_box()
        assert viewport is not None
        height, width = self.image_size
        scale = min((viewport["width"] - 2 * _FIT_MARGIN) / width, (viewport["height"] - 2 * _FIT_MARGIN) / height)
        screen_x = viewport["x"] + viewport["width"] / 2 + (x - width / 2) * scale
        screen_y = viewport["y"] + viewport["height"] / 2 + (y - height / 2) * scale
        return screen_x, screen_y

    def click_point(self, x: float, y: float, button: MouseButton = "left", modifiers: Sequence[str] = ()) -> None:
        for modifier in modifiers:
            self.page.keyboard.down(modifier)
        self.page.mouse.click(*self.to_screen_point(x, y), button=button)
        for modifier in modifiers:
            self.page.keyboard.up(modifier)
        self.wait_until_idle()

    def drag_pointer(self, *points: Sequence[float], button: MouseButton = "left") -> None:
        screen_points = [self.to_screen_point(x, y) for x, y in points]
        self.page.mouse.move(*screen_points[0])
        self.page.mouse.down(button=button)
        for screen_point in screen_points[1:]:
            self.page.mouse.move(*screen_point)
        self.page.mouse.up(button=button)
        self.wait_until_idle()

    def press_keys(self, *keys: str) -> None:
        for key in keys:
            self.page.keyboard.press(key)
            self.wait_until_idle()

    def get_text(self, element_id: str) -> str:
        return self.page.locator(f"#{element_id}").inner_text()
