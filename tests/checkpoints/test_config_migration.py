import copy

import pytest

from livestock_vision.checkpoints.config_migration import migrate_checkpoint_config, migrate_config_file

AUGMENTATIONS_0_1 = "mosaic plain_finish scale mirror flip rotate shift crop colour grey noise".split()  # noqa: SIM905
DATA_OPTIONS_0_1 = "root image_size batch_size split split_seed group_by skip_unusable workers".split()  # noqa: SIM905


def make_resolved_config(network, model_options=(), **added_augmentations):
    augmentation = dict.fromkeys(AUGMENTATIONS_0_1, 0.5) | added_augmentations
    return {
        "model": {"class_path": f"livestock_vision.{network}", "init_args": dict(model_options)},
        "data": {"init_args": dict.fromkeys(DATA_OPTIONS_0_1) | {"augmentation": augmentation}},
    }


def test_version_0_1_config_disables_later_features():
    config = make_resolved_config("ICNet")
    original = copy.deepcopy(config)
    expected_options = {"tuned_heads": False, "mask_size": 28, "teacher": None}
    expected = make_resolved_config("ICNet", expected_options, bars=0, patches=0)
    assert migrate_config_file(config) == expected
    assert migrate_checkpoint_config(config, "ICNet", {}) == expected
    assert config == original


def test_version_0_2_config_keeps_its_values():
    config = make_resolved_config("ICNet", {"tuned_heads": None}, bars=0.2)
    expected = make_resolved_config("ICNet", {"tuned_heads": None, "teacher": None}, bars=0.2, patches=0)
    assert migrate_config_file(config) == expected
    assert migrate_checkpoint_config(config, "ICNet", {"tuned_heads": True}) == expected


def test_one_stage_config_disables_teacher_and_dice_loss():
    options = migrate_config_file(make_resolved_config("MPDFDetSeg", bars=0))["model"]["init_args"]
    assert options == {"backbone": None, "teacher": None, "dice_loss": False, "frozen_stem": False}


def test_resumed_version_0_1_checkpoint_has_no_tuned_heads():
    config = make_resolved_config("ICNet", {"tuned_heads": None}, bars=0.2, patches=0)
    assert migrate_checkpoint_config(config, "ICNet", {})["model"]["init_args"] == {"tuned_heads": False}


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"model": "ICNet", "data": None},
        {"data": {"init_args": {"augmentation": dict.fromkeys(AUGMENTATIONS_0_1, 0.5)}}},
        make_resolved_config("ICNet", bars=0.2, patches=0.1),
    ],
)
def test_handwritten_or_current_config_is_unchanged(config):
    assert migrate_config_file(config) == config
