"""Offering a frozen ViT to the data module."""

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from livestock_vision.callbacks.base import as_segmentation_module, find_datamodule
from livestock_vision.datamodules.cached_views import TokenExtractor
from livestock_vision.networks.base import normalize_images
from livestock_vision.networks.vit import ViTBackbone


class TokenCaching(Callback):
    """Let the data module cache a frozen ViT's tokens on a CPU. On a GPU, the ViT is not the bottleneck."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        backbone = as_segmentation_module(pl_module).network.backbone
        datamodule = find_datamodule(trainer)
        if datamodule is None or pl_module.device.type != "cpu":
            return
        if not isinstance(backbone, ViTBackbone) or not backbone.is_frozen:
            return

        def extract_tokens(images: Tensor) -> Tensor:
            with torch.no_grad(), trainer.precision_plugin.forward_context():
                return backbone.forward_tokens(normalize_images(images))

        datamodule.token_extractor = TokenExtractor(extract_tokens, backbone.token_channels)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._remove_extractor(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._remove_extractor(trainer)

    def _remove_extractor(self, trainer: Trainer) -> None:
        if datamodule := find_datamodule(trainer):
            datamodule.token_extractor = None
