"""The libraries that each command imports. On a small input, imports take most of a command's time."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

SLOW_LIBRARIES = (
    *("torch", "torch._dynamo", "torchvision", "timm", "lightning", "torchmetrics", "transformers"),
    *("albumentations", "scipy", "sympy", "skimage", "matplotlib", "numpy", "fastapi"),
)
# Runs the statements in one process, and writes the libraries that each is the first to import.
RECORDING_SCRIPT = """
import gc, json, os, pathlib, sys
from livestock_vision.cli.main import main
from livestock_vision.cli.parser import build_command_parser

gc.disable()
statements, libraries = map(json.loads, sys.argv[1:])
imports = []
for statement in statements:
    exec(statement)
    imports.append(sorted(name for name in libraries if name in sys.modules))
    libraries = [name for name in libraries if name not in sys.modules]
pathlib.Path("imports.json").write_text(json.dumps(imports))
os._exit(0)
"""
BUILD_DINOV2 = """
from livestock_vision.networks.backbone_factory import create_backbone
create_backbone("facebook/dinov2-small", {"img_size": 28, "patch_size": 14, "embed_dim": 8, "depth": 1, "num_heads": 1})
"""


def format_command(*arguments):
    return f"assert main({[str(argument) for argument in arguments]}) == 0"


def assert_new_imports(expected_imports):
    """Assert the slow libraries that each statement adds to those of the preceding statements."""
    arguments = [json.dumps(list(expected_imports)), json.dumps(SLOW_LIBRARIES)]
    subprocess.run([sys.executable, "-c", RECORDING_SCRIPT, *arguments], check=True, timeout=120)
    with open("imports.json") as file:
        assert dict(zip(expected_imports, json.load(file), strict=True)) == expected_imports


def test_commands_without_model_import_only_numpy_and_matplotlib(dataset_directory):
    assert_new_imports(
        {
            "main([])": [],
            format_command("convert", dataset_directory, "--to", "coco"): ["numpy"],
            "for name in ('count', 'predict', 'frames'): build_command_parser(name)": [],
            format_command("inspect", dataset_directory): ["matplotlib"],
            "build_command_parser('score')": [],
        }
    )


def test_checkpoint_imports_only_torch_and_its_backbone(trained_run):
    image_path = trained_run.parent / "data/test/test-001.jpg"
    assert_new_imports(
        {
            format_command("count", image_path, "--ckpt_path", trained_run): ["numpy", "torch"],
            format_command("predict", image_path, "--ckpt_path", trained_run): [],
            BUILD_DINOV2: [],
            "create_backbone('mobilenetv3_small_050')": ["sympy", "timm", "torch._dynamo", "torchvision"],
        }
    )
