"""The layers of DINOv2 (Oquab et al., 2023), with the attribute names of timm's `VisionTransformer`.

timm has the same model, but importing it takes as long as importing PyTorch, because it imports `torch._dynamo`.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_IMAGENET_NORMALIZATION = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_LAYER_NORM_EPS = 1e-6
_INIT_STD = 0.02


class PatchEmbedding(nn.Module):
    def __init__(self, image_size: int, patch_size: int, channels: int) -> None:
        super().__init__()
        self.patch_size = (patch_size, patch_size)
        self.grid_size = (image_size // patch_size, image_size // patch_size)
        self.proj = nn.Conv2d(3, channels, patch_size, stride=patch_size)
        self.norm = nn.Identity()


class SelfAttention(nn.Module):
    def __init__(self, channels: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.head_channels = channels // num_heads
        self.qkv = nn.Linear(channels, 3 * channels)
        self.proj = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, N, C) tokens to the same shape."""
        batch_size, token_count, channels = x.shape
        qkv = self.qkv(x).reshape(batch_size, token_count, 3, self.num_heads, self.head_channels)
        x = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4).unbind(0))
        return self.proj(x.transpose(1, 2).reshape(batch_size, token_count, channels))


class LayerScale(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gamma


class TransformerBlock(nn.Module):
    def __init__(self, channels: int, num_heads: int, hidden_channels: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(channels, _LAYER_NORM_EPS)
        self.attn = SelfAttention(channels, num_heads)
        self.ls1 = LayerScale(channels)
        self.norm2 = nn.LayerNorm(channels, _LAYER_NORM_EPS)
        self.mlp = nn.Sequential(
            OrderedDict(
                fc1=nn.Linear(channels, hidden_channels), act=nn.GELU(), fc2=nn.Linear(hidden_channels, channels)
            )
        )
        self.ls2 = LayerScale(channels)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.ls1(self.attn(self.norm1(x)))
        return x + self.ls2(self.mlp(self.norm2(x)))


class DINOv2(nn.Module):
    """The layers that `ViTBackbone` runs. The arguments come from `pretrained.dinov2.read_dinov2_config`."""

    num_prefix_tokens = 1
    no_embed_class = False
    reg_token = None
    pretrained_cfg = _IMAGENET_NORMALIZATION

    def __init__(
        self, img_size: int, patch_size: int, embed_dim: int, depth: int, num_heads: int, mlp_ratio: int = 4
    ) -> None:
        super().__init__()
        self.embed_dim = embed_dim
        self.patch_embed = PatchEmbedding(img_size, patch_size, embed_dim)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, embed_dim))
        token_count = self.num_prefix_tokens + (img_size // patch_size) ** 2
        self.pos_embed = nn.Parameter(torch.empty(1, token_count, embed_dim).normal_(std=_INIT_STD))
        self.norm_pre = nn.Identity()
        self.blocks = nn.ModuleList(TransformerBlock(embed_dim, num_heads, mlp_ratio * embed_dim) for _ in range(depth))
        self.norm = nn.LayerNorm(embed_dim, _LAYER_NORM_EPS)
