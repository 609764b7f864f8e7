"""The optimizer with layer-wise learning rate decay, and gradient clipping."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from livestock_vision.errors import InputError
from livestock_vision.optim.muon import Muon

ADAM_BETAS = (0.9, 0.99)


def create_optimizer(
    parameters: Iterable[nn.Parameter],
    parameter_depths: Mapping[nn.Parameter, int],
    learning_rate: float,
    weight_decay: float,
    layer_decay: float,
    lr_multipliers: Mapping[nn.Parameter, float] | None = None,
    muon: bool = False,
) -> Optimizer:
    """Create an optimizer with one parameter group per depth, and no weight decay on biases and normalization layers.

    Args:
        parameters: The parameters to optimize.
        parameter_depths: The number of blocks between a parameter and the heads, where that is not 0.
        learning_rate: The learning rate at depth 0.
        weight_decay: The weight decay of parameters with two or more dimensions.
        layer_decay: The factor that the learning rate is multiplied by per unit of depth.
        lr_multipliers: A further factor on the learning rate of some parameters.
        muon: Create `Muon` instead of AdamW.
    """
    parameters_by_group = defaultdict(list)
    for parameter in parameters:
        depth = parameter_depths.get(parameter, 0) if layer_decay < 1 else 0
        multiplier = (lr_multipliers or {}).get(parameter, 1.0)
        parameters_by_group[multiplier != 1, depth, multiplier, parameter.ndim > 1].append(parameter)

    groups = []
    for (is_scaled, depth, multiplier, has_weight_decay), group_parameters in sorted(parameters_by_group.items()):
        name = f"depth_{depth}_{'decay' if has_weight_decay else 'no_decay'}"
        groups.append(
            {
                "name": f"{name}_x{multiplier:g}" if is_scaled else name,
                "params": group_parameters,
                "lr": learning_rate * layer_decay**depth * multiplier,
                "weight_decay": weight_decay if has_weight_decay else 0.0,
            }
        )
    optimizer = (Muon if muon else partial(AdamW, fused=True))(groups, learning_rate, ADAM_BETAS)
    optimizer.register_load_state_dict_pre_hook(_keep_current_hyperparameters)
    return optimizer


def _keep_current_hyperparameters(optimizer: Optimizer, state_dict: dict[str, Any]) -> dict[str, Any] | None:
    """Load only the moments, so that a resumed run can change `learning_rate` and `weight_decay`."""
    saved_groups = state_dict["param_groups"]
    is_muon = isinstance(optimizer, Muon)
    if is_muon == ("fused" in saved_groups[0]) and "name" in saved_groups[0]:
        raise InputError(
            f"A resumed run cannot change its optimizer. Set --model.muon to {str(not is_muon).lower()}, or use "
            "--init_from."
        )
    if len(saved_groups) != len(optimizer.param_groups):
        return None  # load_state_dict reports the mismatch
    groups = [
        group | {"params": saved_group["params"]}
        for group, saved_group in zip(optimizer.param_groups, saved_groups, strict=True)
    ]
    return state_dict | {"param_groups": groups}


def clip_gradients(parameters: Iterable[nn.Parameter], limit: float, algorithm: str) -> Tensor:
    """Clip gradients in place by `norm` or by `value`, and return their norm before clipping.

    A `limit` of 0 disables clipping.
    """
    trained_parameters = [parameter for parameter in parameters if parameter.grad is not None]
    gradients = [parameter.grad for parameter in trained_parameters if parameter.grad is not None]
    total_norm = torch.nn.utils.get_total_norm(gradients)
    if limit > 0 and algorithm == "value":
        torch.nn.utils.clip_grad_value_(trained_parameters, limit)
    elif limit > 0:
        torch.nn.utils.clip_grads_with_norm_(trained_parameters, limit, total_norm)
    return total_norm
