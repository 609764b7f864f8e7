"""Muon (Jordan et al., 2024), with AdamW for the parameters that are not matrices."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim import Optimizer
from torch.optim.adamw import adamw
from torch.optim.optimizer import ParamsT

MIN_MATRIX_SIDE = 16
MOMENTUM = 0.9
# The root mean square of an AdamW update (Liu et al., 2025). With it, both methods share a learning rate.
UPDATE_RMS = 0.2
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
# Five steps on one Gram matrix diverge for a low-rank gradient if matrix products use TF32 or bf16.
_NEWTON_SCHULZ_STEP_COUNTS = (2, 3)
# A dead channel's momentum decays to subnormal numbers, which make a CPU's matrix products several times slower.
_MIN_NORMALIZED_MAGNITUDE = 1e-8


def is_weight_matrix(parameter: Tensor) -> bool:
    """Return whether `parameter` mixes channels. Biases and depthwise kernels do not."""
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= MIN_MATRIX_SIDE


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Replace the singular values of (B, M, N) matrices with about 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)
    x = F.hardshrink(x, _MIN_NORMALIZED_MAGNITUDE)
    for step_count in _NEWTON_SCHULZ_STEP_COUNTS:
        x = _compute_newton_schulz_factor(x @ x.mT, step_count) @ x
    return x


def _compute_newton_schulz_factor(gram: Tensor, step_count: int) -> Tensor:
    """Return the (B, M, M) matrix that applies `step_count` steps to a matrix with this Gram matrix.

    For a wide matrix, that is cheaper than applying each step.
    """
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    identity = torch.eye(gram.shape[1], device=gram.device)
    factor = torch.baddbmm(linear * identity + cubic * gram, gram, gram, alpha=quintic)
    if step_count == 1:
        return factor
    return _compute_newton_schulz_factor(factor @ gram @ factor, step_count - 1) @ factor


class Muon(Optimizer):
    """Orthogonalized Nesterov momentum for each parameter that `is_weight_matrix`, and AdamW for the others.

    `torch.optim.Muon` rejects convolution kernels, and computes in bf16, which many CPUs only emulate.
    """

    def __init__(
        self, params: ParamsT, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.99), weight_decay: float = 0.05
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            matrices_by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
            other_parameters: list[Tensor] = []
            for parameter in group["params"]:
                if parameter.grad is not None:
                    is_matrix = is_weight_matrix(parameter)
                    (matrices_by_shape[parameter.shape] if is_matrix else other_parameters).append(parameter)
            with torch.no_grad(), torch.autocast(group["params"][0].device.type, enabled=False):
                for matrices in matrices_by_shape.values():
                    self._update_matrices(matrices, group)
                self._update_with_adamw(other_parameters, group)
        return loss

    def _update_matrices(self, parameters: list[Any], group: dict[str, Any]) -> None:
        """Update parameters of one shape in a batch."""
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        momenta = [self.state[parameter]["momentum"] for parameter in parameters]
        gradients = [parameter.grad for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        directions = torch.stack(torch._foreach_lerp(gradients, momenta, MOMENTUM))
        updates = orthogonalize_matrices(directions.flatten(2))
        step_size = group["lr"] * UPDATE_RMS * max(updates.shape[1:]) ** 0.5
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(parameters, updates.reshape(directions.shape).unbind(), alpha=-step_size)

    def _update_with_adamw(self, parameters: list[Any], group: dict[str, Any]) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state |= {"exp_avg": torch.zeros_like(parameter), "exp_avg_sq": torch.zeros_like(parameter)}
                state["step"] = parameter.new_zeros(())
            state["step"] = state["step"].to(parameter.device)  # load_state_dict leaves it on the CPU
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )
