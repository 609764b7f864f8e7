"""The manual's links, signatures and examples. Examples run on synthetic data, with each training run cut to a step."""

import ast
import inspect
import re
import shlex
import shutil
from functools import partial, partialmethod
from operator import attrgetter
from pathlib import Path

import pytest
import yaml
from lightning.pytorch import Trainer
from lightning.pytorch.tuner import Tuner

import livestock_vision as lv
from livestock_vision.cli.parser import parse_command_line
from livestock_vision.pretrained.dinov2 import read_dinov2_config
from livestock_vision.training.configs import load_new_run_configs
from livestock_vision.training.lightning_cli import LivestockCLI
from tests.support.environment import REPOSITORY_ROOT, TINY_RUN_ARGUMENTS
from tests.support.lane import render_lane_frame, write_video

DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *DOCS_DIRECTORY.glob("*.md")])
CODE_BLOCK_PATTERN = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These wait for a user or a camera, require a hub model, or are expensive. Each is run by its command's tests.
PARSE_ONLY_PATTERN = re.compile(
    r"livestock (label|serve|measure|calibrate|ablate|export)|--masks_from_boxes|rtsp:|pig\.yaml|horse\.yaml"
)
ONE_STEP_OPTIONS = {"max_steps": 1, "limit_train_batches": 1, "limit_val_batches": 1, "limit_test_batches": 1}


def read_code_blocks(page, language):
    blocks = CODE_BLOCK_PATTERN.findall(page.read_text("utf-8"))
    return [code for block_language, code in blocks if block_language == language]


def read_commands(page):
    lines = "".join(read_code_blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if line.startswith("livestock")]


def read_anchors(page):
    prose = CODE_BLOCK_PATTERN.sub("", page.read_text("utf-8"))
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def read_documented_signatures():
    """Return the signatures in python.md by dotted name, each as the syntax tree of a function definition."""
    definitions = {}
    for block in read_code_blocks(DOCS_DIRECTORY / "python.md", "pyi"):
        for entry in block.strip().split("\n\n"):
            name, signature = entry.removeprefix("lv.").split("(", 1)
            [definitions[name]] = ast.parse(f"def function({signature}: ...").body
    return definitions


def format_annotation(annotation):
    """Format a type annotation without module names."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"(\w+\.)+(?=\w)", "", text)


def describe_definition(definition):
    """Return the name, kind, annotation and default of each parameter of a function's syntax tree."""
    annotations = {node.arg: node.annotation for node in ast.walk(definition.args) if isinstance(node, ast.arg)}
    namespace = {"Augmentation": lv.Augmentation}
    exec(f"from __future__ import annotations\n{ast.unparse(definition)}", namespace)
    parameters = inspect.signature(namespace["function"]).parameters
    return [
        (name, parameter.kind, ast.unparse(annotations[name]), parameter.default)
        for name, parameter in parameters.items()
    ]


def describe_signature(signature):
    """Return the same description as `describe_definition`, for an `inspect.Signature`."""
    return [
        (name, parameter.kind, format_annotation(parameter.annotation), parameter.default)
        for name, parameter in signature.parameters.items()
        if name != "self"
    ]


def validate_command_line(arguments):
    """Parse a command's options and any configs, without running it."""
    command_name, options = parse_command_line(arguments)
    if command_name in ("fit", "ablate"):
        LivestockCLI(None, load_new_run_configs(options.get("config", [])), options["arguments"])


@pytest.fixture
def docs_workspace(dataset_directory, trained_run):
    """Create every file that the examples name in the working directory."""
    for name in ("herd", "pen", "new_barn"):
        shutil.copytree(dataset_directory, name)
    for name in ("photos", "images"):
        shutil.copytree(trained_run.parent / "data/test", name, ignore=shutil.ignore_patterns("*-00[4-9].*", "*-01*"))
    shutil.copy("photos/test-001.jpg", "pen.jpg")
    # `pigs` is an export in the manual; --ckpt_path accepts a run in its place.
    for name in ("runs/deer-1", "runs/quick-1", "pigs"):
        shutil.copytree(trained_run, name)

    Path("videos").mkdir()
    write_video("pen.avi", [render_lane_frame((x, 60)) for x in range(30, 130, 20)], (704, 576))
    for name in ("pen.mp4", "pen-day.mp4", "pen-night.mp4", "videos/lane.mp4"):
        shutil.copy("pen.avi", name)
    [zones] = read_code_blocks(DOCS_DIRECTORY / "counting.md", "yaml")
    Path("zones.yaml").write_text(zones)


@pytest.fixture
def shorten_training(monkeypatch, tiny_teacher):
    """Limit every `fit` to one step of a small model that requires no download."""
    parse_arguments = LivestockCLI.parse_arguments
    # 96 is the image size of `trained_run`, which cannot change when it is resumed.
    short_run_arguments = [*TINY_RUN_ARGUMENTS, "--data.image_size=96", "--model.pretrained=false"]
    short_run_arguments += [f"--trainer.{name}={value}" for name, value in ONE_STEP_OPTIONS.items()]

    def parse_short_run_arguments(self, parser, args):
        if args[0] == "fit":
            args = [*args, *short_run_arguments]
        parse_arguments(self, parser, args)

    tiny_config = read_dinov2_config(tiny_teacher)
    monkeypatch.setattr("livestock_vision.models.buildable.read_dinov2_config", lambda name: tiny_config)
    monkeypatch.setattr(LivestockCLI, "parse_arguments", parse_short_run_arguments)
    monkeypatch.setattr("lightning.pytorch.Trainer", partial(Trainer, accelerator="cpu", **ONE_STEP_OPTIONS))
    monkeypatch.setattr(Tuner, "lr_find", partialmethod(Tuner.lr_find, num_training=2, max_lr=1e-3))


@pytest.mark.slow
@pytest.mark.usefixtures("docs_workspace", "shorten_training", "skip_plot_rendering")
@pytest.mark.parametrize("page", [page for page in PAGES if read_commands(page)], ids=attrgetter("stem"))
def test_shell_examples_run(page, run_cli, trained_run):
    for command in read_commands(page):
        arguments = shlex.split(command, comments=True)[1:]
        if PARSE_ONLY_PATTERN.search(command):
            validate_command_line(arguments)
            continue
        if arguments[0] == "frames":
            # The documented output directory already holds the dataset that `label` would create.
            arguments += ["--out", "extracted", "--overwrite", "true"]
        if arguments[0] == "score":
            shutil.copy("deer-test/predictions.json", "yolo.json")
            shutil.rmtree("herd")
            shutil.copytree(trained_run.parent / "data", "herd")
        result = run_cli(*arguments)
        assert result.exit_code == 0, f"{command}\n{result.stderr}"


@pytest.mark.slow
@pytest.mark.usefixtures("docs_workspace", "shorten_training", "skip_plot_rendering")
@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page, "python")], ids=attrgetter("stem"))
def test_python_examples_run(page):
    namespace = {}
    for code in read_code_blocks(page, "python"):
        exec(code.replace("image_size=320", "image_size=64"), namespace)


def test_yaml_examples_parse():
    for page in PAGES:
        for code in read_code_blocks(page, "yaml"):
            assert isinstance(yaml.safe_load(code), dict), page


@pytest.mark.parametrize("page", PAGES, ids=attrgetter("stem"))
def test_link_targets_exist(page):
    for relative_path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), relative_path
        if anchor:
            assert anchor in read_anchors(target), target


def test_documented_signatures_match_source():
    for name, definition in read_documented_signatures().items():
        public_object = attrgetter(name)(lv)
        signature = inspect.signature(public_object)
        assert describe_definition(definition) == describe_signature(signature), name
        if not inspect.isclass(public_object):
            assert ast.unparse(definition.returns) == format_annotation(signature.return_annotation), name


def test_every_public_callable_has_documented_signature():
    assert set(lv.__all__) - set(read_documented_signatures()) == {"InputError", "DeerDataModule"}
    assert inspect.signature(lv.DeerDataModule) == inspect.signature(lv.LivestockDataModule)
