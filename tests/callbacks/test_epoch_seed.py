import pytest
import torch
from lightning.pytorch import Callback

import livestock_vision as lv
from tests.support.training import create_datamodule, create_trainer


class RandomNumberRecorder(Callback):
    def __init__(self):
        self.values = []

    def on_train_batch_start(self, trainer, model, batch, batch_idx):
        self.values.append((torch.rand(()).item(), batch[0].sum().item()))

    def on_train_epoch_end(self, trainer, model):
        trainer.save_checkpoint(f"epoch-{trainer.current_epoch}.ckpt", weights_only=False)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_resumed_run_draws_same_random_numbers_and_images(dataset_directory, monkeypatch, workers):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    uninterrupted, resumed = RandomNumberRecorder(), RandomNumberRecorder()
    for recorder, ckpt_path in ((uninterrupted, None), (resumed, "epoch-0.ckpt")):
        trainer = create_trainer(max_epochs=2, limit_train_batches=1, limit_val_batches=0, callbacks=[recorder])
        trainer.fit(
            lv.MPDFDetSeg("n"),
            datamodule=create_datamodule(dataset_directory, workers=workers, augmentation=lv.Augmentation(mosaic=0)),
            ckpt_path=ckpt_path,
        )
    assert resumed.values == uninterrupted.values[1:] != uninterrupted.values[:1]
