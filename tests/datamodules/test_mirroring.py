import os

import pytest

import livestock_vision as lv
from livestock_vision.datamodules.image_cache import ImageCache
from livestock_vision.datamodules.mirroring import find_mirrored_labels
from livestock_vision.datamodules.sampler import SampleKey
from livestock_vision.datamodules.train_dataset import TrainDataset
from livestock_vision.structures.instances import Instances

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as A

NO_AUGMENTATION = dict.fromkeys(vars(lv.Augmentation()), 0)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["left_ear", "head", "right_ear"], [2, 1, 0]),
        (["AntlerLeft", "antler right"], [1, 0]),
        (["leftfrontleg", "rightfrontleg"], [1, 0]),
        (["eye-L", "eye-R", "LEar", "REar"], [1, 0, 3, 2]),
        (["hoof_FL", "hoof_FR", "hoof_RL", "hoof_RR"], [1, 0, 3, 2]),
        (["LF", "RF", "LR", "RR"], [1, 0, 3, 2]),
        (["左耳", "右耳", "头"], [1, 0, 2]),
        (["oreille gauche", "oreille droite"], [1, 0]),
        (["bright", "cleft", "upright", "leg", "свинья", "🐖", "🐄"], [0, 1, 2, 3, 4, 5, 6]),
        (["frontleft", "frontright", "linkeroor", "rechteroor"], [1, 0, 3, 2]),
        (["левый глаз", "Правый глаз", "near fore", "off fore"], [1, 0, 3, 2]),
        (["F_L", "F_R", "H_L", "H_R"], [1, 0, 3, 2]),
        ([f"{ear} ear facing {side}" for ear in ("left", "right") for side in ("left", "right")], [3, 2, 1, 0]),
        (["🐖 left", "🐄 left", "🐖 right", "🐄 right"], [2, 3, 0, 1]),
        (["leftover feed", "righting", "offspring"], [0, 1, 2]),
        (["pig S", "pig M", "pig L"], [0, 1, 2]),
        (["LR", "LW", "DU"], [0, 1, 2]),  # breeds
        (["cow_BL", "cow_BR"], None),  # black and brown, or the hind legs
        (["L", "R", "S"], None),  # lying, running and standing
        (["left ear", "left_ear", "right ear"], None),
        (["ear_L", "head"], None),
        (["left flank", "head"], None),
    ],
)
def test_find_mirrored_labels(names, expected):
    assert find_mirrored_labels(names) == expected


def get_leftmost_labels(samples, names, transforms=None, **augmentation):
    """Return the set of pairs: whether the leftmost instance is red, and its label."""
    sample = samples[0]
    sample.instances = Instances(sample.instances.size, sample.instances.masks, [0, 1], names)
    images = ImageCache([sample], 64)
    dataset = TrainDataset(images, lv.Augmentation(**NO_AUGMENTATION | augmentation), 8, 0, transforms)
    outcomes = set()
    for epoch in range(12):
        example = dataset[SampleKey(epoch, 0)]
        index = example.boxes[:, 0].argmin()
        x1, y1, x2, y2 = example.boxes[index].astype(int)
        outcomes.add((bool(example.image[(y1 + y2) // 2, (x1 + x2) // 2, 0] > 127), int(example.labels[index])))
    return outcomes


def test_mirroring_swaps_paired_classes(samples):
    assert get_leftmost_labels(samples, ["left", "right"], mirror=0.5) == {(True, 0), (False, 0)}
    assert get_leftmost_labels(samples, ["left", "right"], A.HorizontalFlip()) == {(True, 0), (False, 0)}
    assert get_leftmost_labels(samples, ["left", "right"], A.HorizontalFlip(1), mirror=1) == {(True, 0)}
    assert get_leftmost_labels(samples, ["left", "right"], mirror=1, flip=1) == {(False, 1)}  # a half turn


def test_mirroring_keeps_other_classes(samples):
    assert get_leftmost_labels(samples, ["head", "tail"], mirror=0.5) == {(True, 0), (False, 1)}


def test_unpaired_side_disables_mirroring(samples):
    assert get_leftmost_labels(samples, ["left ear", "tail"], mirror=0.5, flip=0.5) == {(True, 0)}
