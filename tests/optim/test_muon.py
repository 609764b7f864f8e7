import copy

import pytest
import torch
from torch import nn

from livestock_vision.errors import InputError
from livestock_vision.optim.muon import MOMENTUM, Muon, orthogonalize_matrices
from livestock_vision.optim.optimizer import create_optimizer


def run_steps(optimizer, parameters, gradients):
    for step_gradients in gradients:
        for parameter, gradient in zip(parameters, step_gradients, strict=True):
            parameter.grad = gradient.view(parameter.shape).clone()
        optimizer.step()


@pytest.mark.parametrize("shape", [(32, 200), (200, 32), (16, 48)])
def test_orthogonalize_matrices_approximates_polar_factor(shape):
    matrices = 1e-4 * torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    actual = left.mT @ orthogonalize_matrices(matrices) @ right.mT
    singular_values = actual.diagonal(dim1=1, dim2=2)
    assert singular_values.min() > 0.65 and singular_values.max() < 1.25
    torch.testing.assert_close(actual, singular_values.diag_embed(), atol=1e-3, rtol=0)


def test_orthogonalize_matrices_is_bounded_for_low_rank():
    torch.manual_seed(0)
    matrices = torch.stack([torch.randn(256, 1) @ torch.randn(1, 512), torch.zeros(256, 512)])
    assert torch.linalg.matrix_norm(orthogonalize_matrices(matrices), 2).max() < 1.25
    with torch.autocast("cpu", torch.bfloat16):  # like torch.set_float32_matmul_precision("medium") on a GPU
        assert torch.linalg.matrix_norm(orthogonalize_matrices(matrices[:, :32]).float(), 2).max() < 2


def test_orthogonalize_matrices_zeroes_decayed_rows():
    matrices = torch.randn(1, 32, 64, generator=torch.Generator().manual_seed(0))
    expected = orthogonalize_matrices(matrices[:, 4:])
    matrices[:, :4] *= torch.tensor([1e-12, 1e-20, 1e-30, 1e-40])[:, None]

    actual = orthogonalize_matrices(matrices)

    assert not actual[:, :4].any()
    torch.testing.assert_close(actual[:, 4:], expected, atol=1e-4, rtol=0)


def test_updates_equal_torch_muon_and_adamw():
    torch.manual_seed(0)
    initial = [torch.randn(shape) for shape in [(16, 16, 3, 3), (16, 16, 3, 3), (32, 1, 3, 3), (32,)]]
    gradients = [[torch.randn_like(tensor) for tensor in initial] for _ in range(3)]
    actual = [nn.Parameter(tensor.clone()) for tensor in initial]
    run_steps(Muon(actual, lr=0.01, weight_decay=0.1), actual, gradients)

    matrices = [nn.Parameter(tensor.flatten(1).clone()) for tensor in initial[:2]]
    reference = torch.optim.Muon(matrices, 0.01, 0.1, MOMENTUM, adjust_lr_fn="match_rms_adamw")
    run_steps(reference, matrices, [step[:2] for step in gradients])
    others = [nn.Parameter(tensor.clone()) for tensor in initial[2:]]
    run_steps(torch.optim.AdamW(others, 0.01, (0.9, 0.99), weight_decay=0.1), others, [step[2:] for step in gradients])
    for before, after, expected in zip(initial, actual, matrices + others, strict=True):
        expected_change = expected.view(before.shape) - before
        assert (after - before - expected_change).norm() < 0.03 * expected_change.norm()  # torch's uses bf16


def test_state_dict_resumes_exactly():
    torch.manual_seed(0)
    parameters = list(nn.Linear(16, 16).parameters())
    gradients = [[torch.randn_like(parameter) for parameter in parameters] for _ in range(4)]
    optimizer = Muon(parameters)
    run_steps(optimizer, parameters, gradients[:2])
    resumed_parameters = copy.deepcopy(parameters)
    resumed_optimizer = Muon(resumed_parameters)
    resumed_optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    run_steps(optimizer, parameters, gradients[2:])
    run_steps(resumed_optimizer, resumed_parameters, gradients[2:])
    torch.testing.assert_close(resumed_parameters, parameters, atol=0, rtol=0)


@pytest.mark.parametrize("muon", [True, False])
def test_state_of_other_optimizer_is_rejected(muon):
    parameters = list(nn.Linear(16, 16).parameters())
    state = create_optimizer(parameters, {}, 0.1, 0, 1, muon=muon).state_dict()
    create_optimizer(parameters, {}, 0.1, 0, 1, muon=muon).load_state_dict(state)
    with pytest.raises(InputError, match=f"muon to {str(muon).lower()}"):
        create_optimizer(parameters, {}, 0.1, 0, 1, muon=not muon).load_state_dict(state)
