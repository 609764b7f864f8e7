import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import livestock_vision as lv
from livestock_vision.datamodules.image_cache import ImageCache
from livestock_vision.datamodules.sampler import SampleKey
from livestock_vision.datamodules.teacher_cache import TeacherFeatureCache
from livestock_vision.datamodules.train_dataset import TrainDataset
from livestock_vision.datasets.synthetic import generate_pen_image
from livestock_vision.networks.distillation import FEATURE_CHANNELS, FeatureDistillationLoss
from livestock_vision.networks.mpdf.network import MPDFNetwork
from tests.datamodules.test_train_dataset import A
from tests.support.environment import TINY_RUN_ARGUMENTS
from tests.support.training import read_history

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("transforms", "tolerance"), [(None, 1.5), (A.Perspective(p=1), 3)])
def test_features_follow_augmentations(dataset_directory, tiny_teacher, transforms, tolerance):
    """Each image is a color gradient, and its features are its colors, so the two must agree in every cell."""
    samples = lv.read_dataset(dataset_directory).get_samples("train")[:4]
    images = ImageCache(samples, 128)
    teacher_cache = TeacherFeatureCache(tiny_teacher, samples, 128, torch.device("cpu"))
    for index, image in enumerate(images.cache):
        y, x = np.indices(image.pixels.shape[:2])
        image.pixels[:] = np.stack([x + 1, 2 * y + 1, np.full_like(x, 60 * index)], -1)
        teacher_cache.features[index] = torch.nn.functional.pad(torch.tensor(image.pixels), (0, FEATURE_CHANNELS - 3))
    augmentation = lv.Augmentation(0.5, flip=0.5, rotate=0.5, crop=0.5, colour=0, grey=0, noise=0)
    dataset = TrainDataset(images, augmentation, 8, 0, transforms, teacher_cache)
    errors = []
    for epoch in range(30):
        example = dataset[SampleKey(epoch, epoch % 4)]
        center_colors = example.image.reshape(8, 16, 8, 16, 3)[:, 7:9, :, 7:9].mean((1, 3))
        has_features = example.features.any(-1).numpy()
        errors += list(np.abs(example.features[..., :3].numpy() - center_colors)[has_features].max(-1))
    assert len(errors) > 1200 and np.quantile(errors, 0.85) < tolerance


def test_distillation_loss_decreases(dataset_directory, tiny_teacher):
    samples = lv.read_dataset(dataset_directory).get_samples("train")[:4]
    teacher_cache = TeacherFeatureCache(tiny_teacher, samples, 64, torch.device("cpu"))
    dataset = TrainDataset(ImageCache(samples, 64), lv.Augmentation(), 8, 0, None, teacher_cache, unlabeled_count=2)
    images, targets = dataset.collate_batch([dataset[0], dataset[1]])
    torch.manual_seed(0)
    network = MPDFNetwork(1, "n")
    distillation_loss = FeatureDistillationLoss(network.backbone.channels)
    optimizer = torch.optim.Adam(network.backbone.parameters(), 0.003)
    loss_values = []
    for _ in range(15):
        with distillation_loss.attach_hooks(network.backbone, targets.distillation) as losses:
            assert len(network(images.permute(0, 2, 3, 1)).prototypes) == 2 < len(targets.distillation.features)
        optimizer.zero_grad()
        losses[0].backward()
        optimizer.step()
        loss_values.append(losses[0].item())
    assert loss_values[-1] < 0.7 * loss_values[0]


def test_fit_distills_on_unlabeled_images_except_held_out(
    dataset_directory, tiny_teacher, run_cli, skip_plot_rendering
):
    shutil.copytree(dataset_directory, "data")
    Path("data/more").mkdir()
    for index, name in enumerate(["more/a", "more/b", "more/c", "test/d"]):
        pixels, _ = generate_pen_image(np.random.default_rng(50 + index), (90, 120))
        Image.fromarray(pixels).save(f"data/{name}.jpg")
    Image.open("data/val/val-001.jpg").save("data/more/e.png")
    fit_arguments = ["fit", "--data.root", "data", *TINY_RUN_ARGUMENTS]
    result = run_cli(*fit_arguments, "--model.teacher", tiny_teacher, "--trainer.max_epochs", "1", "--out", "run")
    assert result.exit_code == 0 and "3 unlabeled" in result.stderr
    assert all(float(row["loss/teacher"]) > 0 for row in read_history("run"))
    run_cli("fit", "--ckpt_path", "run", "--model.teacher", "null").assert_error("teacher")
    assert run_cli("fit", "--ckpt_path", "run", "--trainer.max_epochs", "2").exit_code == 0
    run_cli(*fit_arguments, "--model.teacher", "./none").assert_error("--model.teacher null")
