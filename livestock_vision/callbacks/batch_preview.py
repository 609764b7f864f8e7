"""An image of the first training batch."""

from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from livestock_vision.callbacks.base import as_segmentation_module
from livestock_vision.media.images import write_jpeg
from livestock_vision.visualization.overlays import draw_batch


class BatchPreview(Callback):
    """Write `training_batch.jpg`: the first batch, with the targets that the loss receives."""

    def __init__(self) -> None:
        self.output_directory = Path()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if trainer.global_step or batch_idx or not trainer.is_global_zero:
            return
        model = as_segmentation_module(pl_module)
        images, targets = model.prepare_training_batch(*batch)
        image_indices, boxes, labels, masks = (tensor.cpu().numpy() for tensor in targets[:4])
        preview = draw_batch(images.cpu().numpy(), image_indices, boxes, labels, masks, list(model.metadata.classes))
        write_jpeg(self.output_directory / "training_batch.jpg", preview)
