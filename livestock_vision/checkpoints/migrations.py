"""The migration of checkpoint formats 1 and 2 to format 3. No other module knows the older layout."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from livestock_vision.checkpoints.config_migration import migrate_checkpoint_config
from livestock_vision.checkpoints.metadata import CHECKPOINT_KEY
from livestock_vision.checkpoints.parameter_names import rename_distillation_parameter, rename_parameter


def migrate_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Convert a Lightning checkpoint of format 1 or 2 to format 3, in place. Format 1 is a subset of format 2."""
    metadata = checkpoint[CHECKPOINT_KEY]
    if metadata["format_version"] >= 3:
        return
    _migrate_weights(checkpoint, metadata["network"], metadata["trained_steps"])
    if "callbacks" in checkpoint:
        _migrate_training_state(checkpoint, metadata["trained_steps"])
    metadata["config"] = migrate_checkpoint_config(metadata["config"], metadata["network"], metadata["network_options"])
    metadata["format_version"] = 3


def _migrate_weights(checkpoint: dict[str, Any], network_name: str, trained_steps: int) -> None:
    """Separate the `network` and `averaged` submodules into the layout of Lightning's `WeightAveraging`."""
    state_dict = checkpoint["state_dict"]
    distillation_weights = {
        f"distillation_loss.{rename_distillation_parameter(key)}": tensor
        for key, tensor in _select_submodule(state_dict, "mimicry").items()
    }
    for entry, submodule_name in (("state_dict", "averaged"), ("current_model_state", "network")):
        network_weights = {
            f"network.{rename_parameter(network_name, key)}": tensor
            for key, tensor in _select_submodule(state_dict, submodule_name).items()
        }
        checkpoint[entry] = network_weights | distillation_weights
    checkpoint["averaging_state"] = {"n_averaged": torch.tensor(min(trained_steps, 1))}


def _migrate_training_state(checkpoint: dict[str, Any], trained_steps: int) -> None:
    """Add the state of the scheduler and the EMA callback, and rename the state of the history callback."""
    callback_states = checkpoint["callbacks"]
    callback_states["PowerEMA"] = {"latest_update_step": trained_steps}
    if "RunCheckpoints" in callback_states:
        callback_states["History"] = {"rows": callback_states.pop("RunCheckpoints")["history"]}
    # The length of the schedule is set from the Trainer when training starts.
    checkpoint["lr_schedulers"] = [{"step": checkpoint["global_step"], "total_steps": checkpoint["global_step"]}]


def _select_submodule(state_dict: Mapping[str, Tensor], name: str) -> dict[str, Tensor]:
    prefix = f"{name}."
    return {key.removeprefix(prefix): tensor for key, tensor in state_dict.items() if key.startswith(prefix)}
