from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EMAWeightAveraging, LearningRateFinder, ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.tuner import Tuner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import livestock_vision as lv
from livestock_vision.callbacks.datamodule_binding import TrainingDataWarning
from livestock_vision.datasets.synthetic import write_synthetic_dataset
from tests.support.training import create_datamodule, create_torchvision_loader, create_trainer

pytestmark = pytest.mark.slow


def get_stem_weight(model):
    return model.network.backbone.stem.conv.weight.detach().clone()


@pytest.mark.usefixtures("skip_plot_rendering")
def test_stock_trainer_checkpoint_round_trip(dataset_directory):
    with pytest.raises(lv.InputError, match="untrained"):
        create_trainer().test(lv.MPDFDetSeg("n"), datamodule=create_datamodule(dataset_directory))
    trainer = create_trainer(enable_checkpointing=True, num_sanity_val_steps=1)
    model = lv.MPDFDetSeg("n")
    trainer.fit(model, datamodule=create_datamodule(dataset_directory))
    path = trainer.checkpoint_callback.best_model_path
    averaged_weight = get_stem_weight(model)

    loaded_model = lv.MPDFDetSeg.load_from_checkpoint(path)
    [loaded] = create_trainer().test(loaded_model, datamodule=create_datamodule(dataset_directory))
    [restored] = create_trainer().test(lv.MPDFDetSeg("n"), create_datamodule(dataset_directory), ckpt_path=path)
    assert loaded == restored
    trainer.test(model, datamodule=create_datamodule(dataset_directory), ckpt_path="best")
    assert torch.equal(get_stem_weight(model), averaged_weight)
    assert torch.equal(get_stem_weight(loaded_model), averaged_weight)

    create_trainer().fit(loaded_model, datamodule=create_datamodule(dataset_directory))
    assert not torch.equal(get_stem_weight(loaded_model), averaged_weight)
    assert lv.test(path, trainer={"precision": 32}).metrics["miou"] == pytest.approx(loaded["test/miou"])
    assert torch.load(path, weights_only=True)["livestock_vision"]["classes"] == {"pig": 1}


def test_forward_equals_loaded_predictor(trained_run):
    image = lv.read_image(trained_run.parent / "data/test/test-001.jpg")
    model = lv.MPDFDetSeg.load_from_checkpoint(trained_run / "checkpoints/best.ckpt")
    [prediction] = model.eval()([torch.tensor(image).permute(2, 0, 1) / 255])
    expected = lv.load(trained_run, precision="fp32")(image)
    assert len(expected) > 0
    torch.testing.assert_close(prediction["boxes"], torch.tensor(expected.boxes).float(), atol=0.02, rtol=0)
    assert (prediction["masks"].numpy() != expected.dense_masks()).mean() < 1e-4


def test_plain_and_builtin_loaders_give_equal_metrics(trained_run):
    model = lv.MPDFDetSeg.load_from_checkpoint(trained_run / "checkpoints/best.ckpt")
    datamodule = create_datamodule(trained_run.parent / "data", image_size=96)
    [expected] = create_trainer().test(model, datamodule=datamodule)
    batches = []
    for sample in datamodule.get_evaluation_samples("test"):
        instances = sample.instances
        target = {"boxes": instances.boxes, "labels": instances.classes, "masks": instances.dense_masks()}
        image = torch.tensor(sample.read_image()).permute(2, 0, 1)
        batches.append(([image], [{key: torch.tensor(value) for key, value in target.items()}]))
    [actual] = create_trainer().test(model, torch.utils.data.DataLoader(batches, batch_size=None))
    assert expected["test/mask_ap"] > 0.2
    assert actual == pytest.approx(expected, abs=2e-3)


def test_weights_only_checkpoint_has_averaged_weights(dataset_directory):
    weights_only = ModelCheckpoint("weights", save_weights_only=True)
    model = lv.MPDFDetSeg("n")
    trainer = create_trainer(max_epochs=4, enable_checkpointing=True, callbacks=[weights_only], limit_val_batches=0)
    trainer.fit(model, datamodule=create_datamodule(dataset_directory))
    loaded_model = lv.MPDFDetSeg.load_from_checkpoint(weights_only.best_model_path)
    assert torch.equal(get_stem_weight(loaded_model), get_stem_weight(model))
    assert loaded_model.metadata.trained_steps == 12


def test_users_weight_averaging_replaces_default(dataset_directory):
    model = lv.MPDFDetSeg("n")
    trainer = create_trainer(callbacks=[EMAWeightAveraging(decay=0.5)], limit_val_batches=0)
    trainer.fit(model, datamodule=create_datamodule(dataset_directory))
    trainer.save_checkpoint("model.ckpt", weights_only=False)
    assert "PowerEMA" not in [type(callback).__name__ for callback in trainer.callbacks]
    assert lv.load("model.ckpt").metadata.trained_steps == 3


def test_val_check_interval_validates_within_epoch_and_loggers_get_learning_rate(dataset_directory):
    logger = TensorBoardLogger("logs")
    trainer = create_trainer(val_check_interval=2, logger=logger, log_every_n_steps=1)
    trainer.fit(lv.MPDFDetSeg("n"), datamodule=create_datamodule(dataset_directory, batch_size=2))
    events = EventAccumulator(logger.log_dir).Reload()
    assert [event.step for event in events.Scalars("val/mask_ap")] == [1, 3, 5]
    learning_rates = [event.value for event in events.Scalars("lr-AdamW/depth_0_decay")]
    assert len(learning_rates) == 6 and learning_rates[0] == pytest.approx(0.002) and learning_rates[-1] < 0.0005


def test_lr_finder_suggestion_is_used_by_fit(dataset_directory):
    model = lv.MPDFDetSeg("n")
    trainer = create_trainer(max_epochs=-1, max_steps=2, limit_val_batches=0)
    datamodule = create_datamodule(dataset_directory, batch_size=2)
    finder = Tuner(trainer).lr_find(model, datamodule=datamodule, num_training=16, early_stop_threshold=None)
    assert model.learning_rate == finder.suggestion() != 0.002
    trainer.fit(model, datamodule=datamodule)
    assert trainer.lr_scheduler_configs[0].scheduler.base_lrs[0] == finder.suggestion()
    assert model.metadata.trained_steps == 2


def test_scaled_gradients_are_unscaled_before_clipping():
    class NormRecorder(Callback):
        def on_train_batch_end(self, trainer, model, outputs, batch, batch_idx):
            first_moments = [state["exp_avg"] for state in trainer.optimizers[0].state.values()]
            self.first_moment_norm = torch.nn.utils.get_total_norm(first_moments).item()

    precision = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=64))
    precision.autocast_context_manager = lambda: torch.autocast("cpu", enabled=False)  # fp16 is slow on a CPU
    recorder = NormRecorder()
    trainer = create_trainer(max_steps=1, plugins=[precision], callbacks=[recorder], gradient_clip_val=0.5)
    trainer.fit(lv.MPDFDetSeg("n", classes=["pig"]), create_torchvision_loader())
    # After one step, Adam's first moment is (1 - beta1) times the gradient that it received.
    assert recorder.first_moment_norm == pytest.approx(0.1 * 0.5, rel=1e-3)


def test_teacher_mismatch_is_rejected_only_when_resuming(trained_run, tiny_teacher):
    path = trained_run / "checkpoints/last.ckpt"
    datamodule = create_datamodule(trained_run.parent / "data", image_size=96)
    [metrics] = create_trainer().test(
        lv.MPDFDetSeg("n", dice_loss=True, teacher=tiny_teacher), datamodule, ckpt_path=path
    )
    assert metrics["test/mask_ap"] > 0.2
    with pytest.raises(lv.InputError, match="cannot add or remove its teacher"):
        create_trainer().fit(lv.MPDFDetSeg("n", dice_loss=True, teacher=tiny_teacher), datamodule, ckpt_path=path)


def write_unsplit_dataset(image_count):
    write_synthetic_dataset(Path("data"), {"": image_count}, (48, 64))
    return Path("data")


def get_image_names(datamodule, split):
    return {sample.name for sample in datamodule.dataset.get_samples(split)}


def test_checkpoint_restores_generated_split():
    datamodule = create_datamodule(write_unsplit_dataset(12), split=[1, 1, 1])
    trainer = create_trainer(limit_train_batches=1, limit_val_batches=0)
    model = lv.MPDFDetSeg("n")
    trainer.fit(model, datamodule=datamodule)
    trainer.save_checkpoint("weights.ckpt", weights_only=True)
    trainer.save_checkpoint("complete.ckpt", weights_only=False)

    [metrics] = create_trainer().test(lv.MPDFDetSeg("n"), create_datamodule("data"), ckpt_path="weights.ckpt")
    assert metrics["test/images"] == len(get_image_names(datamodule, "test")) < 12
    unbound_datamodule = create_datamodule("data")
    unbound_datamodule.setup("test")
    with pytest.warns(TrainingDataWarning, match="trained on 4 of these images"):
        [metrics] = create_trainer().test(model, unbound_datamodule.test_dataloader())
    assert metrics["test/images"] == 8

    larger_datamodule = create_datamodule(write_unsplit_dataset(18), split=[1, 1, 1])
    trainer = create_trainer(max_epochs=2, limit_train_batches=1, limit_val_batches=0)
    trainer.fit(lv.MPDFDetSeg("n"), datamodule=larger_datamodule, ckpt_path="complete.ckpt")
    assert get_image_names(datamodule, "train") < get_image_names(larger_datamodule, "train")


def test_builtin_loader_with_other_class_order_is_rejected(dataset_directory):
    loader = create_datamodule(dataset_directory).train_dataloader()
    with pytest.raises(lv.InputError, match="differ from the model's"):
        create_trainer(limit_val_batches=0).fit(lv.MPDFDetSeg("n", classes=["cow", "pig"]), loader)


def test_lr_finder_callback_sets_peak_learning_rate_and_keeps_image_size():
    model = lv.MPDFDetSeg("n", classes=["pig"])
    finder = LearningRateFinder(num_training_steps=14, max_lr=1e-3, early_stop_threshold=None)
    trainer = create_trainer(max_epochs=-1, max_steps=1, limit_val_batches=0, callbacks=[finder])
    trainer.fit(model, create_torchvision_loader())
    assert trainer.lr_scheduler_configs[0].scheduler.base_lrs[0] == pytest.approx(model.learning_rate)
    assert model.learning_rate < 0.002 and model.metadata.image_size == 64


def test_forward_keeps_each_submodules_mode():
    model = lv.MPDFDetSeg("n", classes=["pig"], image_size=64)
    model.network.backbone.eval()
    model([torch.rand(3, 64, 64)])
    assert model.network.head.training and not model.network.backbone.training
