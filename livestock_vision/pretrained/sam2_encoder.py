"""SAM 2's image encoder, Hiera (Ryali et al., 2023) and its neck, on the layers of transformers' `Sam2Model`.

The result equals that of `get_image_embeddings`, which also projects the padding of the attention windows, computes
each attention matrix twice, and builds position encodings that only video uses.
"""

from functools import lru_cache, reduce
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# On a CPU, the MLP runs on this many tokens at a time, so that its hidden activations stay in the cache.
_MLP_CHUNK_SIZE = 1024


class Sam2Encoder:
    """Computes the feature maps that the mask decoder of a `Sam2Model` reads."""

    def __init__(self, model: Any) -> None:
        self._model = model
        compute_position_embedding = model.vision_encoder.backbone._get_pos_embed
        self._get_position_embedding = lru_cache(maxsize=1)(lambda size: compute_position_embedding(size).contiguous())

    def __call__(self, pixel_values: Tensor) -> list[Tensor]:
        """Return (1, C, h, w) feature maps at strides 4, 8 and 16 for a normalized (1, 3, H, W) image."""
        backbone, neck = self._model.vision_encoder.backbone, self._model.vision_encoder.neck
        tokens = backbone.patch_embed(pixel_values.contiguous(memory_format=torch.channels_last))
        tokens = tokens.add_(self._get_position_embedding(tokens.shape[1:3]))[0]
        stage_outputs = []
        for index, block in enumerate(backbone.blocks):
            tokens = _run_block(block, tokens)
            if index in backbone.stage_ends:
                stage_outputs.append(tokens)

        levels: list[Tensor] = []
        for index, conv in zip(reversed(range(len(stage_outputs))), neck.convs, strict=True):
            level = _apply_pointwise_conv(conv, stage_outputs[index])
            if levels and index in neck.fpn_top_down_levels:
                level += levels[0].repeat_interleave(2, 0).repeat_interleave(2, 1)
            levels.insert(0, level)
        outputs = (
            _apply_pointwise_conv(self._model.mask_decoder.conv_s0, levels[0]),
            _apply_pointwise_conv(self._model.mask_decoder.conv_s1, levels[1]),
            levels[2] + self._model.no_memory_embedding,
        )
        return [output[None].permute(0, 3, 1, 2) for output in outputs]


def _run_block(block: Any, tokens: Tensor) -> Tensor:
    """Apply a `Sam2MultiScaleBlock` to (H, W, C) `tokens`. The first block of a stage pools them."""
    stride = block.query_stride[0] if block.query_stride else 1
    normalized = block.layer_norm1(tokens)
    residual = tokens if block.dim == block.dim_out else _pool_tokens(block.proj(normalized), stride)
    attended = _compute_window_attention(block.attn, normalized, block.window_size or len(tokens), stride)
    tokens = block.attn.proj(attended).add_(residual)

    sequence = tokens.flatten(0, 1)
    for chunk in sequence.split(_MLP_CHUNK_SIZE if tokens.is_cpu else len(sequence)):
        chunk += block.mlp(block.layer_norm2(chunk))
    return tokens


def _compute_window_attention(attention: Any, tokens: Tensor, window_size: int, stride: int) -> Tensor:
    """Return the (H / stride, W / stride, C) attention outputs for square (H, W, C_in) `tokens`."""
    size = len(tokens)
    window_count = -(-size // window_size)  # along each axis
    projections = attention.qkv(tokens)
    if size % window_size:
        # Hiera pads the tokens with zeros, whose projection is the bias.
        padded = attention.qkv.bias.repeat(window_count * window_size, window_count * window_size, 1)
        padded[:size, :size] = projections
        projections = padded

    def split_windows(grid: Tensor) -> Tensor:
        """Reshape (H, W, C) to (windows, heads, tokens, C / heads)."""
        windows = grid.unflatten(1, (window_count, -1)).unflatten(0, (window_count, -1)).transpose(1, 2)
        return windows.reshape(window_count**2, -1, attention.num_attention_heads, head_size).transpose(1, 2)

    queries, keys, values = projections.chunk(3, -1)
    head_size = queries.shape[-1] // attention.num_attention_heads
    queries = _pool_tokens(queries, stride)
    outputs = F.scaled_dot_product_attention(split_windows(queries), split_windows(keys), split_windows(values))
    windows = outputs.transpose(1, 2).unflatten(1, (window_size // stride, -1)).unflatten(0, (window_count, -1))
    return windows.transpose(1, 2).reshape(queries.shape)[: size // stride, : size // stride].contiguous()


def _pool_tokens(tokens: Tensor, stride: int) -> Tensor:
    """Max-pool (H, W, C) `tokens`."""
    offsets = product(range(stride), repeat=2)
    return reduce(torch.maximum, [tokens[row::stride, column::stride] for row, column in offsets])


def _apply_pointwise_conv(conv: Any, tokens: Tensor) -> Tensor:
    """Apply a 1x1 convolution to (H, W, C) `tokens`, with no change of memory layout."""
    return F.linear(tokens, conv.weight.flatten(1), conv.bias)
