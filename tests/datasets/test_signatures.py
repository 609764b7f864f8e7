import cv2
import numpy as np
import pytest
from pydantic import TypeAdapter

import livestock_vision as lv
from livestock_vision.checkpoints.metadata import ImageSignature
from livestock_vision.datasets.signatures import compute_signature, find_training_duplicates
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask
from tests.support.images import make_dataset, make_image


def find_duplicate_names(images_by_name, training_images):
    training_samples = make_dataset({f"trained-{index}": image for index, image in enumerate(training_images)}).samples
    signatures = {sample.digest: compute_signature(sample) for sample in training_samples}
    duplicates = find_training_duplicates(make_dataset(images_by_name).samples, signatures.keys(), signatures)
    return [sample.name for sample in duplicates]


def draw_pig(background, center):
    return cv2.ellipse(background.copy(), (center, (20, 9), 20), (250, 240, 240), cv2.FILLED)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda image: cv2.imdecode(cv2.imencode(".jpg", image, [1, 30])[1], 1), id="re-encoded"),
        pytest.param(lambda image: cv2.resize(image, (96, 96)), id="resized"),
        pytest.param(lambda image: image + 25, id="brightened"),
        pytest.param(lambda image: image[:, ::-1].copy(), id="mirrored"),
        pytest.param(lambda image: image[4:-4, 6:-6], id="cropped"),
        pytest.param(lambda image: np.pad(image, ((20, 20), (0, 0), (0, 0))), id="padded"),
    ],
)
def test_only_transformed_training_image_is_duplicate(transform):
    images = {"copy": transform(make_image(1)), "other": transform(make_image(9))}
    assert find_duplicate_names(images, map(make_image, range(5))) == ["copy"]


@pytest.mark.parametrize("background", [make_image(0), np.full((120, 160, 3), 90, np.uint8)], ids=["pen", "uniform"])
def test_fixed_camera_frame_with_moved_animal_is_not_duplicate(background):
    images = {"moved": draw_pig(background, (100, 70)), "copy": draw_pig(background, (50, 40)), "empty": background}
    assert find_duplicate_names(images, [draw_pig(background, (50, 40))]) == ["copy"]


def make_small_animal_sample(name, corners, mirror=False):
    image, masks = make_image(0), np.zeros((len(corners), 120, 160), bool)
    for mask, (x, y) in zip(masks, corners, strict=True):
        mask[y : y + 2, x : x + 3] = True
    image[masks.any(0)] += 20
    if mirror:
        image, masks = image[:, ::-1].copy(), masks[..., ::-1]
    [sample] = make_dataset({name: image}).samples
    sample.instances = Instances((120, 160), list(map(Mask.from_array, masks)), [0] * len(masks), ["chick"])
    return sample


@pytest.mark.parametrize(
    ("trained_corners", "corners", "mirror", "expected"),
    [
        ([(30, 40)], [(31, 41)], False, True),
        ([(30, 40)], [(30, 40)], True, True),
        ([(30, 40)], [(30, 40), (90, 80)], False, True),
        ([], [], False, True),
        ([(30, 40)], [(90, 80)], False, False),
        ([(30, 40)], [], False, False),
        ([], [(30, 40)], False, False),
    ],
)
def test_annotations_distinguish_frames_of_small_animals(trained_corners, corners, mirror, expected):
    signatures = {"trained": compute_signature(make_small_animal_sample("trained", trained_corners))}
    TypeAdapter(ImageSignature).validate_python(signatures["trained"])
    sample = make_small_animal_sample("new", corners, mirror)
    assert bool(find_training_duplicates([sample], (), signatures)) == expected


def test_digest_identifies_training_image_without_signature():
    samples = make_dataset({"a": make_image(0), "b": make_image(1)}).samples
    assert find_training_duplicates(samples, ["b"], {}) == samples[1:]


@pytest.mark.slow
def test_real_fixed_camera_images_are_not_duplicates(real_data_directory):
    samples = lv.read_dataset(real_data_directory / "pig-overhead").samples
    signatures = {sample.digest: compute_signature(sample) for sample in samples[::2]}
    assert find_training_duplicates(samples, (), signatures) == samples[::2]
