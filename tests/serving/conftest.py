import pytest

from tests.support.lane_model import mock_model


@pytest.fixture(autouse=True)
def lane_model(monkeypatch):
    mock_model(monkeypatch)
