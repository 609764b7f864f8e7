"""Replacement of fused convolutions by the fastest CPU implementation."""

from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from livestock_vision.networks.hardware import has_native_bf16
from livestock_vision.networks.layers import ConvNormAct, UpsampleConvNormAct
from livestock_vision.networks.winograd import WinogradConv, is_winograd_compatible


class _PrepackedConvAct(nn.Module):
    """A fused bf16 `ConvNormAct` that reorders its weights once per input shape and applies SiLU in the same kernel.

    It calls the oneDNN operators that `torch.compile` would select. They have no public equivalent.
    """

    def __init__(self, layer: ConvNormAct) -> None:
        super().__init__()
        conv: Any = layer.conv
        self.forward_patches = layer.forward_patches
        self.bias = conv.bias
        self.conv_options = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self.activation = "swish" if layer.apply_act else "none"
        # The best layout depends on the input shape, and a wrong layout is slower than no prepacking.
        reorder_weight = partial(torch.ops.mkldnn._reorder_convolution_weight, conv.weight, *self.conv_options)
        self.get_packed_weight = lru_cache(maxsize=4)(reorder_weight)

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._convolution_pointwise(
            x.bfloat16(), self.get_packed_weight(x.shape), self.bias, *self.conv_options, self.activation, [], ""
        )


def prepack_weights(network: nn.Module, precision: str) -> None:
    """Replace convolutions of a fused CPU network in place, for the precisions and CPUs where that is faster."""
    use_onednn = precision == "bf16" and has_native_bf16(torch.device("cpu"))
    use_winograd = precision == "fp32" and torch.backends.cpu.get_cpu_capability() == "AVX2"
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if use_onednn and isinstance(layer, ConvNormAct) and not isinstance(layer, UpsampleConvNormAct):
                setattr(parent, name, _PrepackedConvAct(layer))
            elif use_winograd and is_winograd_compatible(layer):
                setattr(parent, name, WinogradConv(layer))
