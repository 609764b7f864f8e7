"""A plain Vision Transformer as a multi-scale backbone.

The tokens of four blocks provide strides 16 and 32, as in DPT (Ranftl et al., 2021). A small convolutional stem
provides the detail at strides 4 and 8, as in ViT-Adapter (Chen et al., 2023).
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from livestock_vision.errors import InputError
from livestock_vision.networks.backbones import PretrainedBackbone, create_timm_model
from livestock_vision.networks.dinov2 import DINOv2
from livestock_vision.networks.layers import ConvNormAct

TOKEN_STRIDE = 16
OUTPUT_BLOCK_COUNT = 4
PYRAMID_CHANNELS = 256
DEFAULT_DETAIL_CHANNELS = 64
# A pretrained transformer loses its features at the learning rate of randomly initialized layers.
TRANSFORMER_LR_MULTIPLIER = 0.06


def is_timm_vit(name: str) -> bool:
    """Return whether `name` is a plain ViT or DeiT in timm's registry."""
    from timm.models import is_model_in_modules

    return is_model_in_modules(name, ["vision_transformer", "deit"])


def create_vit(name: str, **options: Any) -> Any:
    """Create a timm `VisionTransformer` without its classifier. `options` are passed to `timm.create_model`."""
    from timm.layers import PatchEmbed
    from timm.models import VisionTransformer

    model: Any = create_timm_model(name, features_only=False, num_classes=0, **options)
    is_plain_vit = type(model) is VisionTransformer and isinstance(model.patch_embed, PatchEmbed)
    if not is_plain_vit:
        raise InputError(f"The backbone {name} is not a plain ViT. Use one such as vit_small_patch16_224.")
    model.attn_pool = None
    model.fc_norm = nn.Identity()
    return model


class ViTBackbone(PretrainedBackbone):
    """A ViT of any patch size, with an adapter to the four strides.

    Args:
        name: A timm model name, unless `config` is given.
        config: The arguments of `DINOv2`.
        detail_channels: The number of channels at stride 4.
    """

    def __init__(
        self, name: str, config: Mapping[str, int] | None = None, detail_channels: int = DEFAULT_DETAIL_CHANNELS
    ) -> None:
        super().__init__(name, create_vit(name) if config is None else DINOv2(**config))
        self.is_timm_model = config is None
        self.patch_size = self.body.patch_embed.patch_size[0]
        block_count = len(self.body.blocks)
        self.output_blocks = {
            (block_count * index - 1) // OUTPUT_BLOCK_COUNT for index in range(1, OUTPUT_BLOCK_COUNT + 1)
        }

        self.token_channels = len(self.output_blocks) * self.body.embed_dim
        self._cached_tokens: Tensor | None = None

        channels4, channels8 = detail_channels, 2 * detail_channels
        self.channels = [channels4, channels8, PYRAMID_CHANNELS, PYRAMID_CHANNELS]
        self.stem4 = nn.Sequential(
            ConvNormAct(3, channels4 // 2, 3, stride=2), ConvNormAct(channels4 // 2, channels4, 3, stride=2)
        )
        self.stem8 = ConvNormAct(channels4, channels8, 3, stride=2)
        self.token_proj = ConvNormAct(self.token_channels, PYRAMID_CHANNELS)
        # Unlike interpolation, this recovers what a token encodes about each quarter of its patch.
        self.upsample8 = nn.ConvTranspose2d(PYRAMID_CHANNELS, channels8, 2, stride=2)
        self.merge8 = ConvNormAct(channels8, channels8, 3)

    @property
    def is_frozen(self) -> bool:
        return self.body in self._frozen_layers and not any(tensor.requires_grad for tensor in self.body.parameters())

    @contextmanager
    def use_cached_tokens(self, tokens: Tensor) -> Iterator[None]:
        """Within the context, use `tokens` as the result of `forward_tokens`."""
        self._cached_tokens = tokens
        try:
            yield
        finally:
            self._cached_tokens = None

    def forward_pyramid(self, x: Tensor) -> list[Tensor]:
        return self._build_pyramid(x, self.forward_tokens(x) if self._cached_tokens is None else self._cached_tokens)

    def forward_with_embeddings(self, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        # The last block's tokens tell species apart. The adapter is trained to discard that.
        tokens = self.forward_tokens(x)
        embedding_map = tokens.permute(0, 2, 3, 1)[..., -self.body.embed_dim :].float()
        return self._append_context(self._build_pyramid(x, tokens)), [embedding_map]

    def _build_pyramid(self, x: Tensor, tokens: Tensor) -> list[Tensor]:
        features4 = self.stem4(x)
        features16 = self.token_proj(tokens)
        features8 = self.merge8(self.stem8(features4) + self.upsample8(features16))
        return [features4, features8, features16, F.avg_pool2d(features16, 2)]

    def forward_tokens(self, x: Tensor) -> Tensor:
        """Return the normalized patch tokens of the output blocks, as (B, 4 * C, H / 16, W / 16)."""
        x = self.normalize_for_body(x)
        if self.patch_size != TOKEN_STRIDE:
            x = F.interpolate(x, scale_factor=self.patch_size / TOKEN_STRIDE, mode="bilinear")
        patches = self.body.patch_embed.proj(x)
        height, width = patches.shape[2:]
        tokens = self.body.norm_pre(self._embed_patches(patches))
        outputs = []
        for index, block in enumerate(self.body.blocks):
            tokens = block(tokens)
            if index in self.output_blocks:
                outputs.append(self.body.norm(tokens[:, self.body.num_prefix_tokens :]))
        return torch.cat(outputs, 2).reshape(-1, height, width, self.token_channels).permute(0, 3, 1, 2)

    def _embed_patches(self, patches: Tensor) -> Tensor:
        """Convert (B, C, h, w) patches to tokens, with position embeddings and the class and register tokens.

        timm resizes its position embeddings with antialiasing, which cannot be exported.
        """
        body = self.body
        embedded_prefix_count = 0 if body.no_embed_class else body.num_prefix_tokens
        position_grid = body.pos_embed[:, embedded_prefix_count:].reshape(1, *body.patch_embed.grid_size, -1)
        positions = F.interpolate(position_grid.permute(0, 3, 1, 2), patches.shape[2:], mode="bicubic")
        tokens = body.patch_embed.norm((patches + positions).flatten(2).transpose(1, 2))
        if not body.num_prefix_tokens:
            return tokens
        prefix_tokens = torch.cat([token for token in (body.cls_token, body.reg_token) if token is not None], 1)
        if embedded_prefix_count:
            prefix_tokens = prefix_tokens + body.pos_embed[:, :embedded_prefix_count]
        return torch.cat([prefix_tokens.expand(tokens.shape[0], -1, -1), tokens], 1)

    def group_parameters_by_block(self) -> list[list[nn.Parameter]]:
        return [list(self.body.parameters())]

    def get_lr_multipliers(self) -> dict[nn.Parameter, float]:
        return dict.fromkeys(self.body.parameters(), TRANSFORMER_LR_MULTIPLIER)
