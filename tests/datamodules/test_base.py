import pytest
import torch
from torchvision.ops import masks_to_boxes

import livestock_vision as lv
from livestock_vision.datasets.synthetic import write_synthetic_dataset


@pytest.mark.parametrize("datamodule_class", [lv.DeerDataModule, lv.PigDataModule, lv.HorseDataModule])
def test_loaders_yield_torchvision_batches_without_trainer(datamodule_class, dataset_directory):
    datamodule = datamodule_class(dataset_directory, image_size=96, batch_size=4)
    datamodule.setup("fit")
    loaders = [datamodule.train_dataloader(), datamodule.val_dataloader(), datamodule.predict_dataloader()]
    for loader, image_shape in zip(loaders, [(96, 96), (72, 96), (72, 96)], strict=True):
        images, targets = next(iter(loader))
        assert len(images) == len(targets) == 4 and any(len(target["labels"]) for target in targets)
        for image, target in zip(images, targets, strict=True):
            assert image.shape == (3, *image_shape) and image.dtype == torch.uint8
            assert target["masks"].shape == (len(target["labels"]), *image_shape)
            torch.testing.assert_close(masks_to_boxes(target["masks"]), target["boxes"], atol=3, rtol=0)


def test_train_loader_augments_each_pass_differently(dataset_directory):
    loader = lv.LivestockDataModule(dataset_directory, image_size=64, batch_size=12).train_dataloader()
    [(first_images, _)], [(second_images, _)] = list(loader), list(loader)
    assert set(first_images.sum((1, 2, 3)).tolist()).isdisjoint(second_images.sum((1, 2, 3)).tolist())


@pytest.mark.parametrize(
    "options", [{"image_size": 100}, {"batch_size": 0}, {"split": [1]}, {"split_seed": -1}, {"workers": -1}]
)
def test_invalid_option_is_rejected(options):
    [name] = options
    with pytest.raises(lv.InputError, match=f"--data.{name} "):
        lv.LivestockDataModule("data", **options)


def test_loaders_use_one_split_without_setup(tmp_path):
    write_synthetic_dataset(tmp_path / "data", {"": 10}, (48, 64))
    datamodule = lv.LivestockDataModule(tmp_path / "data", image_size=64)
    loaders = datamodule.val_dataloader(), datamodule.test_dataloader(), datamodule.train_dataloader()
    assert [len(loader.dataset) for loader in loaders] == [1, 2, 7]


def test_train_loader_created_before_ddp_is_sharded(dataset_directory, monkeypatch):
    loaders = [lv.LivestockDataModule(dataset_directory, image_size=64).train_dataloader() for _ in range(2)]
    monkeypatch.setattr("torch.distributed.is_initialized", lambda: True)
    monkeypatch.setattr("torch.distributed.get_world_size", lambda: 2)
    image_indices = []
    for rank, loader in enumerate(loaders):
        monkeypatch.setattr("torch.distributed.get_rank", lambda rank=rank: rank)
        image_indices += [key.image_index for key in loader.sampler]
    assert sorted(image_indices) == list(range(12))
