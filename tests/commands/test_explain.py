from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image

import livestock_vision as lv
from livestock_vision.utils.output_directory import OutputDirectory
from tests.support.evaluation import write_user_files

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("skip_plot_rendering")]


@pytest.fixture
def image_paths(trained_run):
    return sorted((trained_run.parent / "data/test").glob("*.jpg"))


def read_first_heatmap(result):
    """Return the rows of x, y and value in the first heatmap's CSV file."""
    return np.loadtxt(result.images[0].with_suffix(".csv"), delimiter=",", skiprows=1)


def test_heatmap_is_independent_of_subsequent_images(trained_run, image_paths):
    expected = read_first_heatmap(lv.explain(image_paths[0], trained_run))
    actual = read_first_heatmap(lv.explain(image_paths[:6], trained_run))
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_heatmap_is_concentrated_on_instances(trained_run):
    samples = lv.read_dataset(trained_run.parent / "data").get_samples("test")
    sample = next(sample for sample in samples if 0 < len(sample.instances) < 3)
    with patch("torch.load", wraps=torch.load) as load_mock:
        result = lv.explain(sample.path, trained_run)
    assert load_mock.call_count == 1
    expected_names = ["heat-1-pig.png", *(f"stage-{number}.png" for number in range(1, 6))]
    assert [path.name for path in result.images] == expected_names
    with Image.open(result.images[0]) as overlay:
        assert overlay.size == (960, 720)
    x, y, heatmap = read_first_heatmap(result).T
    is_foreground = sample.instances.dense_masks().any(0)[y.astype(int).clip(0, 119), x.astype(int).clip(0, 159)]
    assert heatmap[is_foreground].mean() > 2 * heatmap[~is_foreground].mean()


def test_explain_overwrite_removes_stale_outputs_and_preserves_user_files(trained_run, image_paths):
    first_directory = lv.explain(image_paths[0], trained_run, "out").images[0].parent
    user_files = write_user_files(first_directory / "notes.txt", "out/report_figures/user.svg")
    lv.explain(image_paths[1], trained_run, "out", overwrite=True)
    assert [path.name for path in first_directory.iterdir()] == ["notes.txt"]
    assert all(path.read_text() == "user data" for path in user_files)


def test_explain_rejects_locked_output_directory(trained_run, image_paths):
    with OutputDirectory("out", "explain") as output:
        output.create()
        with pytest.raises(lv.InputError, match="in use"):
            lv.explain(image_paths[0], trained_run, "out", overwrite=True)


def test_explain_rejects_pixel_for_models_other_than_icnet(trained_run, image_paths):
    with pytest.raises(lv.InputError, match="only to ICNet"):
        lv.explain(image_paths[0], trained_run, "out", pixel=(10, 10))
    assert not Path("out").exists()
