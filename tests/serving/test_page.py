import time
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.support.farm import INWARD_WALK, feed_frames, open_service, serve_app

NAME = "<img src=x onerror=alert(1)>" + "w" * 60
TOKEN = "correct-horse-battery"
TIMEOUT_MS = 30_000


@pytest.mark.slow
def test_dashboard_on_a_phone(browser):
    cameras = {NAME: {"zones": "lane.yaml", "expected_counts": {"left": 5}}, "constructor": {}}
    credentials = {"username": "", "password": TOKEN}
    with open_service(cameras, alert_minutes=0.01) as service, ExitStack() as server:
        port = server.enter_context(serve_app(service, TOKEN))
        service.store.state.start_timestamp = 60 * (time.time() // 60 - 10)
        feed_frames(service, NAME, INWARD_WALK)
        feed_frames(service, NAME, [50], start_s=70)
        page = browser.new_page(viewport={"width": 360, "height": 700}, http_credentials=credentials)
        errors, urls = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(f"http://127.0.0.1:{port}/")

        card = page.locator("article").first
        expect(card.locator("h2")).to_have_text(NAME, timeout=TIMEOUT_MS)
        expect(card.locator(".count")).to_have_text(
            ["1 pig net 1 in, 0 out", "1 pig 90% interval: 0 to 2", "0 pig 90% interval: 0 to 1"]
        )
        expect(card.locator(".alert")).to_have_text("Expected 5. Check this pen.")
        expect(card.locator("img")).to_be_visible(timeout=TIMEOUT_MS)
        expect(card.locator("svg")).to_have_count(5, timeout=TIMEOUT_MS)
        expect(page.locator("#problems")).to_contain_text("constructor is offline.")
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        server.close()
        expect(page.locator("#summary")).to_have_text("No connection", timeout=TIMEOUT_MS)
        expect(card.locator(".count strong").last).to_have_text("\N{EN DASH}")
        page.close()
    assert not errors
    assert all(url.startswith(f"http://127.0.0.1:{port}/") for url in urls)
