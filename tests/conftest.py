import gc
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from filelock import FileLock

import livestock_vision as lv
from tests.support.caches import estimate_with_cache, load_with_cache
from tests.support.environment import REPOSITORY_ROOT, require_executable, require_hub_model, skip_or_fail
from tests.support.plots import mock_plot_rendering

# Workers and their subprocesses share the CPU cores.
if worker_count := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):
    torch.set_num_threads(max(torch.get_num_threads() // worker_count, 1))
    os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())
# Must be set before Triton is imported, so that its kernels run on the CPU.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
# As in the `livestock` process. With the default threshold, garbage collection takes a tenth of a short run.
gc.set_threshold(50_000)

# These files are scheduled first, so that the workers finish together. The first trains `trained_run`, and the
# next three do not use it, so that no worker waits for its lock.
LONGEST_TEST_FILES = [
    "tests/test_docs.py",
    "tests/compatibility/test_released_files.py",
    "tests/training/test_configs.py",
    "tests/test_install.py",
    "tests/commands/test_fit_resume.py",
    "tests/commands/test_export.py",
    "tests/labeling/test_page.py",
    "tests/commands/test_fit.py",
]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Order the files: the longest, then those with a slow test, then the rest."""
    slow_paths = {item.path for item in items if item.get_closest_marker("slow")}
    ranks = {REPOSITORY_ROOT / name: index for index, name in enumerate(LONGEST_TEST_FILES)}
    items.sort(key=lambda item: (ranks.get(item.path, len(ranks)), item.path not in slow_paths))


def replace_without_flush(source, destination, replace=os.replace, **options):
    """Call `os.replace`, but first delete a checkpoint that it would replace, because ext4 then skips a slow flush."""
    if os.fspath(destination).endswith(".ckpt"):
        Path(destination).unlink(missing_ok=True)
    replace(source, destination, **options)


@pytest.fixture(scope="session", autouse=True)
def reduce_fixed_costs():
    """Remove repeated work from the commands that run in this process. Subprocesses are unaffected."""
    gc.freeze()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(os, "fsync", os.fstat)  # This still validates the file descriptor.
        monkeypatch.setattr(os, "replace", replace_without_flush)
        monkeypatch.setattr(torch, "load", load_with_cache)
        monkeypatch.setattr("livestock_vision.training.fit_cli.estimate_training_bytes_per_pixel", estimate_with_cache)
        yield
    gc.unfreeze()  # Otherwise nanobind extensions report leaks at exit.


@pytest.fixture(scope="session")
def real_data_directory():
    directory = os.environ.get("LIVESTOCK_DATA")
    if not directory or not Path(directory).is_dir():
        skip_or_fail("LIVESTOCK_DATA is not set to the directory of real datasets")
    return Path(directory).resolve()


@pytest.fixture(autouse=True)
def isolate_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LIVESTOCK_CACHE", str(tmp_path / ".cache"))


@pytest.fixture
def skip_plot_rendering():
    with mock_plot_rendering():
        yield


@pytest.fixture
def shrink_two_stage_networks(monkeypatch):
    """Build Mask R-CNN and its backbones with fewer blocks and channels. tests/networks covers their full sizes."""
    import timm

    options_by_prefix = {
        "swin": {"embed_dim": 16, "depths": (2, 2, 2, 2), "num_heads": (1, 2, 4, 8)},
        "resnet": {"layers": (1, 1, 1, 1), "channels": (16, 32, 64, 128)},
    }

    def create_small_model(name, create_model=timm.create_model, **options):
        small_options = next((value for prefix, value in options_by_prefix.items() if name.startswith(prefix)), {})
        return create_model(name, **options, **small_options)

    monkeypatch.setattr(timm, "create_model", create_small_model)
    monkeypatch.setattr("livestock_vision.networks.rcnn.icnet.STAGE_DEPTHS", (1, 1, 1, 1))
    monkeypatch.setattr("livestock_vision.networks.rcnn.network.FPN_CHANNELS", 64)
    monkeypatch.setattr("livestock_vision.networks.rcnn.network.BOX_HEAD_CHANNELS", 64)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    # Playwright's event loop would break other tests that run one, so it must not outlive the module.
    chromium_path = require_executable("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path)


@pytest.fixture(scope="session")
def small_sam():
    """SAM 2 with a 256 px input, which is sufficient for the synthetic images."""
    from livestock_vision.pretrained import DEFAULT_SAM
    from livestock_vision.pretrained.sam import Sam

    return Sam(require_hub_model(DEFAULT_SAM), image_size=256)


@pytest.fixture(scope="session")
def tiny_teacher(tmp_path_factory):
    """The directory of a randomly initialized, one-layer DINOv2."""
    import transformers

    directory = tmp_path_factory.mktemp("teacher")
    config = transformers.Dinov2Config(num_hidden_layers=1, hidden_size=32, num_attention_heads=2)
    torch.manual_seed(0)
    transformers.Dinov2Model(config).save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    """A small synthetic COCO dataset. Copy it before modifying it."""
    from livestock_vision.datasets.synthetic import write_synthetic_dataset

    directory = tmp_path_factory.mktemp("dataset")
    write_synthetic_dataset(directory, {"train": 12, "val": 5, "test": 4}, (90, 120))
    return directory


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """A converged run on synthetic data, trained once for all workers. Its dataset is the sibling `data`."""
    from livestock_vision.datasets.synthetic import write_synthetic_dataset

    base_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base_directory = base_directory.parent
    directory = base_directory / "trained"
    with FileLock(base_directory / "trained.lock"):
        if not (directory / "run" / "report.html").exists():
            write_synthetic_dataset(directory / "data", {"train": 96, "val": 9, "test": 12}, (120, 160), seed=1)
            lv.fit(
                out=directory / "run",
                model={"size": "n", "teacher": None},
                data={"root": directory / "data", "image_size": 96},
                trainer={"max_epochs": 10, "check_val_every_n_epoch": 5, "accelerator": "cpu"},
            )
    return directory / "run"


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    def assert_error(self, *expected_substrings):
        """Assert exit code 2 and exactly one error message, which contains every substring."""
        assert self.exit_code == 2, self.stderr
        assert self.stderr.count("error: ") == 1 and "Traceback" not in self.stderr, self.stderr
        message = self.stderr.partition("error: ")[2]
        assert all(substring in message for substring in expected_substrings), message


@pytest.fixture
def run_cli(capsys):
    """A function that runs the `livestock` command in this process."""
    from livestock_vision.cli.main import main

    def run_command(*arguments):
        capsys.readouterr()
        exit_code = main([str(argument) for argument in arguments])
        return CommandResult(exit_code, *capsys.readouterr())

    return run_command
