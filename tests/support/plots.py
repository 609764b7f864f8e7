"""A mock of Matplotlib's rendering."""

from contextlib import contextmanager

import pytest


@contextmanager
def mock_plot_rendering():
    """Skip laying out and rendering a report's figures, which takes as long as a tiny training run."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda *_: None)
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
        yield
