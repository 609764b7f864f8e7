import os
import subprocess
import sys

import pytest
import torch

from benchmarks.support.dcn_reference import compute_reference_dcn
from livestock_vision.networks.dcn.operator import deformable_conv
from livestock_vision.networks.dcn.portable import PortableDCN

RELATIVE_TOLERANCES = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.5e-2}
HAS_GPU = torch.cuda.is_available()

COMPILE_SCRIPT = """
import triton
from triton.backends.compiler import GPUTarget
from livestock_vision.networks.dcn import fused

constants = {"GROUPS": 2, "CHANNELS": 32, "LANES": 32, "BLOCK_SIZE": 16}
types = dict.fromkeys(constants, "constexpr") | dict.fromkeys(["output_count", "height", "width"], "i32")
types["grad_values_ptr"] = "*fp32"
for kernel in (fused._forward_kernel, fused._backward_kernel):
    signature = {name: types.get(name, "*bf16") for name in kernel.arg_names}
    triton.compile(triton.compiler.ASTSource(kernel, signature, constants), GPUTarget("cuda", 90, 32))
"""


@pytest.fixture(
    params=["portable-cpu", pytest.param("fused", marks=pytest.mark.slow), *(["portable-cuda"] if HAS_GPU else [])]
)
def implementation(request):
    """An operator and its device. Without a GPU, the fused kernels run in Triton's interpreter."""
    if request.param == "fused":
        pytest.importorskip("triton")
        from livestock_vision.networks.dcn.fused import FusedDCN

        return FusedDCN.apply, "cuda" if HAS_GPU else "cpu"
    return PortableDCN.apply, request.param.removeprefix("portable-")


def make_offsets(shape, std):
    """Return offsets that include out-of-range values, and avoid integers, where the gradient is discontinuous."""
    offsets = ((torch.randn(*shape, 9, 2) * std * 8).round() + 0.5).clamp(-63.5, 63.5) / 8
    center_tap_x = offsets[..., 4, 0]
    extreme_values = torch.tensor([6e4, -6e4, 300, 0.25]).repeat(100)
    center_tap_x.copy_(extreme_values[: center_tap_x.numel()].view(shape))
    return offsets


@pytest.mark.parametrize("dtype", RELATIVE_TOLERANCES)
@pytest.mark.parametrize(
    ("shape", "offset_std"), [((2, 7, 5, 2, 32), 1.5), ((1, 1, 9, 3, 5), 0.7), ((1, 4, 6, 1, 8), 5)]
)
def test_output_and_gradients_match_reference(implementation, dtype, shape, offset_std):
    operator, device = implementation
    offsets = make_offsets(shape[:4], offset_std)
    inputs = [torch.randn(shape), offsets, torch.randn(*shape[:4], 9).softmax(-1)]
    inputs = [tensor.to(device, dtype).requires_grad_() for tensor in inputs]
    grad_output = torch.randn(shape).to(device, dtype)
    with torch.autocast(device, dtype, enabled=dtype != torch.float32):
        output = operator(*inputs)
        gradients = torch.autograd.grad(output, inputs, grad_output)

    double_inputs = [tensor.detach().double().requires_grad_() for tensor in inputs]
    expected_output = compute_reference_dcn(*double_inputs)
    expected_gradients = torch.autograd.grad(expected_output, double_inputs, grad_output.double())
    for actual, expected in zip((output, *gradients), (expected_output, *expected_gradients), strict=True):
        assert actual.dtype == dtype
        assert (actual - expected).abs().max() < RELATIVE_TOLERANCES[dtype] * expected.abs().max()


def test_zero_offsets_equal_zero_padded_convolution():
    values = torch.randn(1, 6, 7, 1, 4)
    kernel = torch.randn(9)
    output = deformable_conv(values, torch.zeros(1, 6, 7, 1, 9, 2), kernel.expand(1, 6, 7, 1, 9))
    expected = torch.conv2d(values[0].permute(3, 2, 0, 1), kernel.view(1, 1, 3, 3), padding=1)
    torch.testing.assert_close(output[0].permute(3, 2, 0, 1), expected)


def test_bf16_positions_are_exact_beyond_pixel_256(implementation):
    operator, device = implementation
    values = (torch.arange(300) % 2).view(1, 1, 300, 1, 1).to(device, torch.bfloat16)
    offsets = torch.tensor([0.25, 0]).expand(1, 1, 300, 1, 9, 2).to(device, torch.bfloat16)
    center_tap_weights = torch.eye(9)[4].expand(1, 1, 300, 1, 9).to(device, torch.bfloat16)
    assert operator(values, offsets, center_tap_weights).flatten()[290:294].tolist() == [0.25, 0.75, 0.25, 0.75]


def test_nan_offset_affects_only_its_pixel():
    offsets = torch.zeros(1, 3, 3, 1, 9, 2)
    offsets[0, 1, 1, 0, 0] = torch.nan
    output = deformable_conv(torch.ones(1, 3, 3, 1, 4), offsets, torch.ones(1, 3, 3, 1, 9))
    assert output.isnan().flatten(1, 3).any(-1).flatten().tolist() == [index == 4 for index in range(9)]


@pytest.mark.slow
def test_kernels_compile_for_gpu():
    """Triton's interpreter accepts code that its compiler rejects. Compilation does not require a GPU."""
    pytest.importorskip("triton")
    subprocess.run([sys.executable, "-c", COMPILE_SCRIPT], env=os.environ | {"TRITON_INTERPRET": "0"}, check=True)
