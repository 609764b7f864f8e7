"""The fixtures of the Chromium tests."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from benchmarks.support.labeling_page import LabelingTab
from tests.support.labeling import IMAGE_SIZE, MockSam, create_unlabeled_dataset, serve_dataset
from tests.support.labeling_page import PIG_MASKS

expect.set_options(timeout=30_000)


@pytest.fixture
def root(dataset_directory):
    """A dataset directory with three unlabeled images."""
    return create_unlabeled_dataset(dataset_directory / "train", 3)


@pytest.fixture
def mock_sam():
    return MockSam(list(PIG_MASKS))


@pytest.fixture
def server_context(root, mock_sam):
    """A context manager that runs the server, and yields its port."""
    return serve_dataset(root, mock_sam)


@pytest.fixture
def open_tab(browser, server_context):
    """A function that opens a tab. Its first call starts the server, so a test can modify the files first.

    An uncaught or logged error in any tab fails the test. Each tab dismisses its leave-page warnings, and counts them.
    """
    tabs = []
    port = None

    def create_tab(path=""):
        nonlocal port
        if port is None:
            port = exit_stack.enter_context(server_context)
        tab = LabelingTab(browser, f"http://127.0.0.1:{port}/{path}", IMAGE_SIZE)
        exit_stack.callback(tab.page.close)
        tab.leave_warnings = []
        tab.page.on("dialog", lambda dialog: (tab.leave_warnings.append(dialog.type), dialog.dismiss()))
        tabs.append(tab)
        return tab

    with ExitStack() as exit_stack:
        yield create_tab
        messages = [message for tab in tabs for message in tab.page.console_messages() if message.type == "error"]
    assert [error for tab in tabs for error in tab.uncaught_errors] == []
    # Chromium also logs each failed request, which the page handles.
    assert [message.text for message in messages if not message.text.startswith("Failed to load resource")] == []
