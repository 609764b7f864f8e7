"""What a PyTorch or Lightning user expects of a model, for every model."""

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader

import livestock_vision as lv
from tests.support.training import (
    TINY_TWO_STAGE_OPTIONS,
    create_datamodule,
    create_torchvision_examples,
    create_torchvision_loader,
    create_trainer,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shrink_two_stage_networks")]

MODEL_OPTIONS = {
    lv.MPDFDetSeg: {"size": "n"},
    lv.ICNet: {"dual_branch": False, **TINY_TWO_STAGE_OPTIONS},
    lv.MaskRCNN: {"backbone": "resnet10t", "pretrained": False, **TINY_TWO_STAGE_OPTIONS},
    lv.SwinMaskRCNN: {"pretrained": False, "mask_size": 56, **TINY_TWO_STAGE_OPTIONS},
}


@pytest.fixture(params=MODEL_OPTIONS, ids=lambda model_class: model_class.__name__)
def model_class(request):
    return request.param


def create_model(model_class, **options):
    torch.manual_seed(0)
    return model_class(**MODEL_OPTIONS[model_class], **options)


def test_forward_follows_torchvision(model_class):
    model = create_model(model_class, classes=["pig"], image_size=64)
    images, targets = zip(*create_torchvision_examples(2), strict=True)
    losses = model(images, targets)
    sum(losses.values()).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())

    model.eval()
    model.metadata.threshold = 0.0
    predictions = model([images[0], torch.rand(3, 90, 70)])
    for prediction, image_shape in zip(predictions, [(48, 64), (90, 70)], strict=True):
        assert set(prediction) == {"boxes", "scores", "labels", "masks"}
        instance_count = len(prediction["scores"])
        assert prediction["boxes"].shape == (instance_count, 4)
        assert prediction["masks"].shape == (instance_count, *image_shape)
        assert prediction["labels"].tolist() == [0] * instance_count
    [uint8_prediction] = model((images[0] * 255).round().byte()[None])
    torch.testing.assert_close(uint8_prediction, predictions[0])


def test_fit_on_plain_dataloaders_with_overridden_optimizer(model_class):
    class SGDModel(model_class):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.123)

    class StepRecorder(Callback):
        def on_train_batch_start(self, trainer, model, batch, batch_idx):
            self.weights = torch.nn.utils.parameters_to_vector(p.detach().contiguous() for p in model.parameters())

        def on_train_batch_end(self, trainer, model, outputs, batch, batch_idx):
            weights = torch.nn.utils.parameters_to_vector(p.detach().contiguous() for p in model.parameters())
            self.step_norm = (weights - self.weights).double().norm().item()

    model = SGDModel(**MODEL_OPTIONS[model_class], classes=["pig"])
    recorder = StepRecorder()
    trainer = create_trainer(gradient_clip_val=0.05, callbacks=[recorder])
    trainer.fit(model, create_torchvision_loader(2), create_torchvision_loader(2))
    assert recorder.step_norm == pytest.approx(0.123 * 0.05, rel=0.02)
    assert trainer.callback_metrics["val/images"] == 2
    assert model.metadata.image_size == 64

    images = [image for image, _ in create_torchvision_examples(3)]
    batches = trainer.predict(model, DataLoader(images, 2))
    assert [[instances.size for instances in batch] for batch in batches] == [[(48, 64)] * 2, [(48, 64)]]


def test_fit_on_datamodule_then_predict_and_reload(model_class, dataset_directory):
    class BatchRecorder(Callback):
        def __init__(self):
            self.images = []
            self.validation_count = 0

        def on_train_batch_start(self, trainer, model, batch, batch_idx):
            self.images.append(batch[0])

        def on_validation_end(self, trainer, model):
            self.validation_count += 1

    model = create_model(model_class)
    datamodule = create_datamodule(dataset_directory, batch_size=2)
    recorder = BatchRecorder()
    trainer = create_trainer(max_epochs=2, overfit_batches=1, callbacks=[recorder])
    trainer.fit(model, datamodule=datamodule)
    assert torch.equal(*recorder.images) and recorder.validation_count == 2

    model.metadata.threshold = 0.0
    predictions = [instances for batch in trainer.predict(model, datamodule=datamodule) for instances in batch]
    trainer.save_checkpoint("model.ckpt", weights_only=True)
    predictor = lv.load("model.ckpt", precision="fp32")
    samples = datamodule.get_evaluation_samples("test")
    for instances, sample in zip(predictions, samples, strict=True):
        assert isinstance(instances, lv.Instances) and instances.size == sample.instances.size
        np.testing.assert_allclose(instances.scores[:3], predictor(sample.path).scores[:3], atol=1e-4)
    reloaded = model_class.load_from_checkpoint("model.ckpt")
    torch.testing.assert_close(reloaded.state_dict(), model.state_dict())


def test_lr_finder_restores_weights(model_class, dataset_directory):
    model = create_model(model_class, classes=["pig"])
    initial_weights = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    trainer = create_trainer(limit_val_batches=0)
    datamodule = create_datamodule(dataset_directory, batch_size=2)
    finder = Tuner(trainer).lr_find(model, datamodule=datamodule, num_training=3, max_lr=1e-3, update_attr=False)
    assert len(finder.results["loss"]) == 3 and np.all(np.diff(finder.results["lr"]) > 0)
    torch.testing.assert_close(model.state_dict(), initial_weights)
    assert model.metadata.trained_steps == 0
