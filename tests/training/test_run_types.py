from pathlib import Path

import pytest

from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.training.run_types import NewRun, ResumedRun


def create_resumed_run(config, network_options=None):
    metadata = CheckpointMetadata(
        network="ICNet", network_options=network_options or {}, classes={"pig": 1}, image_size=64, config=config
    )
    return ResumedRun(Path("last.ckpt"), metadata, restart=None)


@pytest.mark.parametrize(
    ("row_name", "expected"),
    [(None, True), ("1_resnet50", False), ("2_resnet50_refined", True), ("3_swin", False), ("4_swin_refined", True)],
)
def test_horse_paper_configs_select_refinement(row_name, expected):
    row_names = [f"paper/horse_models/{row_name}"] if row_name else []
    assert NewRun().resolve_refine(["paper/horse.yaml", *row_names]) is expected


def test_resumed_run_keeps_refine_unless_user_config_overrides_it():
    Path("unrefined.yaml").write_text("refine: false")
    assert create_resumed_run({"refine": True}).resolve_refine([])
    assert not create_resumed_run({"refine": True}).resolve_refine(["unrefined.yaml"])
    assert not create_resumed_run({}).resolve_refine(["paper/horse.yaml"])


def test_resumed_run_keeps_derived_model_options_null():
    stored_config = {"model": {"init_args": {"proposals": None, "regions": 8}}}
    config = {"model": {"init_args": {"proposals": 64, "regions": 8}}}
    create_resumed_run(stored_config, {"proposals": 64, "regions": 8}).finalize_config(config)
    assert config == stored_config
