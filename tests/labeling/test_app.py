from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from livestock_vision.labeling.page_app import PAGE_DIRECTORY
from tests.support.environment import REPOSITORY_ROOT


def test_wheel_includes_all_page_files():
    wheel_paths = {Path(file.path) for file in WheelBuilder(str(REPOSITORY_ROOT)).recurse_included_files()}
    page_paths = {*PAGE_DIRECTORY.iterdir(), *PAGE_DIRECTORY.with_name("templates").iterdir()}
    assert len(page_paths) > 3
    assert page_paths <= wheel_paths
