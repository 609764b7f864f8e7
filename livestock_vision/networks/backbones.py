"""The backbone interface, and an adapter for timm models."""

from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor, nn

from livestock_vision.errors import InputError
from livestock_vision.networks.base import PIXEL_MEAN, PIXEL_STD

STRIDES = (4, 8, 16, 32)


class Backbone(nn.Module):
    """Maps the (B, 3, H, W) output of `normalize_images` to a list of (B, C, h, w) feature maps.

    The list starts with one feature map for each of `STRIDES`, and `channels` holds the C of every entry.
    """

    channels: list[int]

    def forward_with_embeddings(self, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return the feature maps, and the (B, h, w, C) fp32 embedding maps of `networks.stages`."""
        feature_maps = self(x)
        return feature_maps, [feature_map.permute(0, 2, 3, 1).float() for feature_map in feature_maps[2:4]]

    def group_parameters_by_block(self) -> list[list[nn.Parameter]]:
        """Return the parameters in order from the input, with one list per step of layer-wise learning rate decay."""
        raise NotImplementedError

    def get_last_deformable_blocks(self) -> list[nn.Module]:
        """Return the last block of each stage if the backbone uses DCNv3, and otherwise an empty list."""
        return []

    def get_lr_multipliers(self) -> dict[nn.Parameter, float]:
        """Return the factor on the learning rate of each parameter, where that is not 1."""
        return {}


class PretrainedBackbone(Backbone):
    """A backbone around a published model, `body`. `pretrained.backbones` loads its weights.

    Attributes:
        context: An optional block that computes a fifth feature map from the fourth.
    """

    input_scale: Tensor
    input_shift: Tensor

    def __init__(self, name: str, body: Any) -> None:
        super().__init__()
        self.name = name
        self.body = body
        self.context: nn.Module | None = None
        self._frozen_layers: list[nn.Module] = []
        mean = 255 * torch.tensor(body.pretrained_cfg["mean"]).view(3, 1, 1)
        std = 255 * torch.tensor(body.pretrained_cfg["std"]).view(3, 1, 1)
        self.register_buffer("input_scale", PIXEL_STD / std)
        self.register_buffer("input_shift", (PIXEL_MEAN - mean) / std)

    def forward_pyramid(self, x: Tensor) -> list[Tensor]:
        """Return the feature maps at `STRIDES`."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> list[Tensor]:
        return self._append_context(self.forward_pyramid(x))

    def _append_context(self, feature_maps: list[Tensor]) -> list[Tensor]:
        return feature_maps if self.context is None else [*feature_maps, self.context(feature_maps[-1])]

    def normalize_for_body(self, x: Tensor) -> Tensor:
        """Convert the output of `normalize_images` to the normalization that `body` was pretrained with."""
        return x * self.input_scale + self.input_shift

    def freeze_layers(self, layers: Iterable[nn.Module]) -> None:
        """Freeze the parameters and the batch norm statistics of `layers`."""
        self._frozen_layers += [layer.requires_grad_(False).eval() for layer in layers]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self._frozen_layers:
            layer.eval()
        return self

    def validate_output_shapes(self, image_size: int) -> None:
        """Run one non-square image, and raise `InputError` unless each feature map is aligned with it.

        A model with unpadded convolutions reports the right strides, but would shift every mask.
        """
        height, width = max(image_size * 3 // 4 // STRIDES[-1], 1) * STRIDES[-1], image_size
        was_training = self.training
        try:
            with torch.no_grad():
                feature_maps = self.eval()(torch.zeros(1, 3, height, width))
        except Exception as error:  # timm's models raise many types for an input size that they do not support
            reason = str(error).partition("\n")[0] or type(error).__name__
            raise InputError(
                f"The backbone {self.name} cannot process a {width}x{height} image ({reason}). Choose another."
            ) from None
        finally:
            self.train(was_training)
        for stride, feature_map in zip(STRIDES, feature_maps, strict=False):
            if feature_map.shape[2:] != (height // stride, width // stride):
                raise InputError(
                    f"The backbone {self.name} maps a {width}x{height} image to {feature_map.shape[3]}x"
                    f"{feature_map.shape[2]} cells at stride {stride}, which would misalign the masks. Choose another."
                )


def create_timm_model(name: str, features_only: bool = True, **options: Any) -> Any:
    """Create the model for a name in timm's registry. `options` are passed to `timm.create_model`.

    Raises:
        InputError: If timm has no such model, or cannot create it as a feature extractor.
    """
    import timm

    # A hub path such as "hf-hub:user/model" would start a download whenever a checkpoint is loaded.
    if ":" in name or not timm.is_model(name):
        raise InputError(f"timm has no backbone {name}. Use a timm model name such as resnet50 or convnext_nano.")
    if name.startswith("swin"):  # by default Swin fixes its input size at construction
        options |= {"strict_img_size": False, "always_partition": True}
    try:
        return timm.create_model(name, features_only=features_only, **options)
    except Exception as error:  # timm's models raise many types for an argument that they do not support
        reason = str(error).partition("\n")[0]
        raise InputError(f"timm cannot create the backbone {name}: {reason}") from None


class TimmBackbone(PretrainedBackbone):
    """A hierarchical timm model as a backbone."""

    def __init__(self, name: str) -> None:
        super().__init__(name, create_timm_model(name))
        self.output_indices = self._select_output_indices()
        self.channels = [self.body.feature_info.channels()[index] for index in self.output_indices]
        # Transformers return NHWC feature maps and leave the final norm to their classifier.
        self.is_nhwc = str(getattr(self.body, "output_fmt", "")).endswith("NHWC")
        self.norms = nn.ModuleList(
            nn.LayerNorm(channels) if self.is_nhwc else nn.Identity() for channels in self.channels
        )

    def _select_output_indices(self) -> list[int]:
        """Return the index of the model's last output at each of `STRIDES`."""
        model_strides = self.body.feature_info.reduction()
        last_index_by_stride = {stride: index for index, stride in enumerate(model_strides)}
        if not set(STRIDES) <= last_index_by_stride.keys():
            raise InputError(
                f"The backbone {self.name} has strides {model_strides}, but the network requires 4, 8, 16 and 32."
            )
        if model_strides[-1] != STRIDES[-1]:
            raise InputError(
                f"The backbone {self.name} ends at stride {model_strides[-1]}. Choose one that ends at stride 32."
            )
        return [last_index_by_stride[stride] for stride in STRIDES]

    def forward_pyramid(self, x: Tensor) -> list[Tensor]:
        outputs = self.body(self.normalize_for_body(x))
        feature_maps = [norm(outputs[index]) for norm, index in zip(self.norms, self.output_indices, strict=True)]
        if self.is_nhwc:
            return [feature_map.permute(0, 3, 1, 2) for feature_map in feature_maps]
        return feature_maps

    def get_stem_layers(self) -> list[nn.Module]:
        """Return the modules with direct parameters, from the input up to the stride-4 output."""

        def normalize_name(name: str) -> str:
            return f"{name}_".replace(".", "_")  # timm may have flattened `stages.0` to `stages_0`

        output_prefix = normalize_name(self.body.feature_info.module_name()[self.output_indices[0]])
        layers = []
        stem_length = 0
        for name, layer in self.body.named_modules():
            if list(layer.parameters(recurse=False)):
                layers.append(layer)
                if normalize_name(name).startswith(output_prefix):
                    stem_length = len(layers)
        return layers[:stem_length]

    def group_parameters_by_block(self) -> list[list[nn.Parameter]]:
        groups = [list(child.parameters()) for child in self.body.children()]
        return [group for group in groups if group]
