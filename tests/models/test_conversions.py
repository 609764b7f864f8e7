import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

import livestock_vision as lv
from livestock_vision.models.conversions import pack_training_batch, to_uint8, unbind_targets
from tests.support.training import create_torchvision_examples


def create_target(**overrides):
    masks = torch.zeros(1, 40, 80, dtype=torch.uint8)
    masks[0, 10:30, 20:40] = 1
    return {"boxes": torch.tensor([[20.0, 10, 60, 30]]), "labels": torch.tensor([0]), "masks": masks} | overrides


def test_pack_training_batch_scales_boxes_and_samples_masks_inside_them():
    empty_target = {"boxes": torch.zeros(0, 4), "labels": torch.zeros(0, dtype=torch.long), "masks": torch.zeros(0)}
    images, targets = pack_training_batch(
        [torch.zeros(3, 160, 96), torch.ones(3, 40, 80)], [empty_target, create_target()], 160, 8
    )
    assert images.shape == (2, 160, 160, 3)
    assert (images[1, :80] == 255).all() and (images[1, 80:] == 114).all()
    assert targets.image_indices.tolist() == [1] and targets.boxes.tolist() == [[40, 20, 120, 60]]
    assert targets.masks[0].tolist() == [[255] * 4 + [0] * 4] * 8


def test_unbind_targets_accepts_default_collate():
    [target] = unbind_targets(default_collate([create_target()]), num_classes=1)
    torch.testing.assert_close(target, create_target())


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (create_target(labels=torch.tensor([1])), "no background class"),
        (create_target(labels=torch.tensor([0, 0])), "equal lengths"),
        (create_target(masks=torch.ones(1, 80, 40)), r"\(40, 80\)"),
        ({"boxes": torch.zeros(0, 4), "labels": torch.zeros(0)}, "without masks"),
    ],
)
def test_invalid_target_is_rejected(target, message):
    with pytest.raises(lv.InputError, match=message):
        pack_training_batch([torch.zeros(3, 40, 80)], unbind_targets([target], 1), 64, 8)


@pytest.mark.parametrize(
    "image", [torch.full((3, 4, 4), 200.0), torch.full((3, 4, 4), -2.0), torch.zeros(4, 4, 3), np.zeros((3, 4, 4))]
)
def test_to_uint8_rejects_other_ranges_and_layouts(image):
    with pytest.raises(lv.InputError, match="images must be"):
        to_uint8(image)


def test_to_uint8_inverts_scaling():
    [(image, _)] = create_torchvision_examples(1)
    assert torch.equal(to_uint8(image) / 255, image)
