"""Briefly trained weights and exports of our models and the peers, cached for `predict.py`.

All models train on small tiles of the benchmark's images, cropped at the scale used for prediction. The weights are
suitable for timing only, not for comparing accuracy.
"""

import hashlib
import shutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from support.common import CACHE_DIRECTORY
from support.torchvision_peer import build_peer, convert_training_batch
from support.ultralytics_peer import prepare_yolo_export, run_peer_task, write_yolo_dataset

import livestock_vision as lv
from livestock_vision.checkpoints.lookup import BEST_CHECKPOINT, EXPORT_MANIFEST
from livestock_vision.checkpoints.metadata import CHECKPOINT_KEY
from livestock_vision.datamodules.image_cache import ImageCache
from livestock_vision.datamodules.train_dataset import TrainDataset
from livestock_vision.datasets.dataset import Sample
from livestock_vision.datasets.formats.coco import open_coco_writer
from livestock_vision.media.images import ImageArray, write_jpeg
from livestock_vision.media.resize import compute_resized_size
from livestock_vision.utils.files import atomic_write
from livestock_vision.utils.progress import count_usable_cores

TILE_SIZE = 256
BATCH_SIZE = 4
MIN_TILE_MASK_AREA = 30
MAX_IMAGE_COUNT = 54
CROWD_GRID_SIZE = 5
YOLO_EPOCHS = 7
TORCHVISION_STEPS = 30
ANNOTATIONS_FILENAME = "_annotations.coco.json"


class Recipe(NamedTuple):
    config: str
    epochs: int
    prediction_size: int
    batch_size: int
    model_options: dict[str, Any]


MPDF = "MPDF-DetSeg-s"
RECIPES = {
    MPDF: Recipe("deer.yaml", 18, 640, BATCH_SIZE, {"teacher": None}),
    "ICNet": Recipe("pig.yaml", 3, 512, BATCH_SIZE, {"teacher": None}),
    # Its high-resolution masks take gigabytes in training.
    "Swin Mask R-CNN": Recipe("horse.yaml", 1, 512, 2, {"mask_regions": 4}),
}


class Scene(NamedTuple):
    image: ImageArray  # (H, W, 3)
    masks: NDArray[np.bool_]  # (N, H, W)


def resize_sample(sample: Sample, height: int, width: int) -> Scene:
    image = np.asarray(cv2.resize(sample.read_image(), (width, height), interpolation=cv2.INTER_AREA), np.uint8)
    masks = [cv2.resize(mask.dense().view(np.uint8), (width, height)) > 0 for mask in sample.instances.masks]
    return Scene(image, np.array(masks, bool).reshape(-1, height, width))


def build_crowd_scene(samples: list[Sample], width: int) -> Scene:
    """Tile 25 images into one 16:9 image that resembles a crowded pen."""
    cell_height = width * 9 // 16 // CROWD_GRID_SIZE
    cell_width = width // CROWD_GRID_SIZE
    image = np.zeros((CROWD_GRID_SIZE * cell_height, CROWD_GRID_SIZE * cell_width, 3), np.uint8)
    masks = []
    for index in range(CROWD_GRID_SIZE**2):
        row, column = divmod(index, CROWD_GRID_SIZE)
        rows = slice(row * cell_height, (row + 1) * cell_height)
        columns = slice(column * cell_width, (column + 1) * cell_width)
        cell = resize_sample(samples[2 * index % len(samples)], cell_height, cell_width)
        image[rows, columns] = cell.image
        cell_masks = np.zeros((len(cell.masks), *image.shape[:2]), bool)
        cell_masks[:, rows, columns] = cell.masks
        masks.append(cell_masks)
    return Scene(image, np.concatenate(masks))


def crop_random_tile(scene: Scene, rng: np.random.Generator) -> Scene:
    top, left = (rng.integers(max(length - TILE_SIZE, 0) + 1) for length in scene.image.shape[:2])
    rows = slice(top, top + TILE_SIZE)
    columns = slice(left, left + TILE_SIZE)
    masks = scene.masks[:, rows, columns]
    return Scene(scene.image[rows, columns], masks[masks.sum((1, 2)) > MIN_TILE_MASK_AREA])


class WeightCache:
    """The cached models for one dataset. Each `prepare_` method creates its result if it is missing."""

    def __init__(self, dataset_directory: Path) -> None:
        self.dataset_directory = dataset_directory.resolve()
        self.dataset = lv.read_dataset(dataset_directory)
        path_hash = hashlib.sha256(str(self.dataset_directory).encode()).hexdigest()[:8]
        self.directory = CACHE_DIRECTORY / f"predict-{path_hash}"

    def prepare_tile_dataset(self) -> Path:
        directory = self.directory / "tiles"
        if (directory / "val" / ANNOTATIONS_FILENAME).exists():
            return directory
        samples = self.dataset.samples[:MAX_IMAGE_COUNT]
        image_size = RECIPES[MPDF].prediction_size
        scenes = [resize_sample(sample, *compute_resized_size(sample.instances.size, image_size)) for sample in samples]
        scenes += [build_crowd_scene(samples, image_size)] * 12
        rng = np.random.default_rng(0)
        for split, split_scenes in (("train", scenes * 2), ("val", scenes[::8])):
            with open_coco_writer(directory / split / ANNOTATIONS_FILENAME, {"animal": 1}) as writer:
                for index, scene in enumerate(split_scenes):
                    tile = crop_random_tile(scene, rng)
                    write_jpeg(directory / split / f"{index}.jpg", tile.image)
                    writer.add_image(f"{index}.jpg", tile.masks.shape[1:])
                    writer.add_instances(lv.Instances.from_arrays(tile.masks, [0] * len(tile.masks), ["animal"]))
        return directory

    def prepare_checkpoint(self, model_name: str) -> Path:
        """Return the checkpoint of one of `RECIPES`, set to its prediction size and the dataset's first class."""
        recipe = RECIPES[model_name]
        path = self.directory / f"{Path(recipe.config).stem}.ckpt"
        if path.exists():
            return path
        run_directory = lv.fit(
            recipe.config,
            out=self.directory / "run",
            overwrite=True,
            data={"root": self.prepare_tile_dataset(), "image_size": TILE_SIZE, "batch_size": recipe.batch_size},
            trainer={"max_epochs": recipe.epochs, "check_val_every_n_epoch": recipe.epochs, "accelerator": "cpu"},
            model=recipe.model_options,
        )
        checkpoint = torch.load(run_directory / BEST_CHECKPOINT, weights_only=True)
        class_name, class_id = next(iter(self.dataset.classes.items()))
        checkpoint[CHECKPOINT_KEY] |= {"image_size": recipe.prediction_size, "classes": {class_name: class_id}}
        with atomic_write(path, "wb") as file:
            torch.save({key: checkpoint[key] for key in ("state_dict", CHECKPOINT_KEY)}, file)
        shutil.rmtree(run_directory)
        return path

    def prepare_export(self, model_name: str, runtime: str) -> Path | None:
        """Return an export for "onnx", "openvino" or "int8", or None if int8 fails its parity check."""
        checkpoint_path = self.prepare_checkpoint(model_name)
        directory = self.directory / f"{checkpoint_path.stem}-{runtime}"
        if (directory / EXPORT_MANIFEST).exists():
            return directory
        is_int8 = runtime == "int8"
        # Mask R-CNN's parity check is slow, and on so few images its bf16 AP would fail from sampling variance.
        parity_options: dict[str, Any] = (
            {"photos": MAX_IMAGE_COUNT} if model_name == MPDF else {"photos": 2, "max_ap_loss": 1}
        )
        try:
            lv.export(
                checkpoint_path,
                format="openvino" if is_int8 else runtime,
                out=directory,
                overwrite=True,
                int8=is_int8,
                data=self.dataset_directory,
                **parity_options,
            )
        except lv.InputError as error:
            if not is_int8:
                raise
            print(error, file=sys.stderr)
            return None
        return directory

    def prepare_yolo_dataset(self) -> Path:
        """Return the `data.yaml` of the tile dataset in YOLO format."""
        return write_yolo_dataset(self.prepare_tile_dataset(), self.directory / "yolo")

    def prepare_yolo_checkpoint(self, model_name: str) -> Path:
        path = self.directory / f"{model_name}.pt"
        if not path.exists():
            print(f"Training {model_name}", file=sys.stderr)
            trained_path = run_peer_task(
                "train",
                self.directory,
                name=model_name,
                thread_count=count_usable_cores(),
                project=self.directory / "peer",
                data=self.prepare_yolo_dataset(),
                imgsz=TILE_SIZE,
                batch=BATCH_SIZE,
                nbs=BATCH_SIZE,
                epochs=YOLO_EPOCHS,
            )
            shutil.move(trained_path, path)
        return path

    def prepare_yolo_export(self, model_name: str, runtime: str, input_shape: list[int], batch_size: int) -> Path:
        weights = self.prepare_yolo_checkpoint(model_name)
        return prepare_yolo_export(weights, runtime, self.prepare_yolo_dataset(), input_shape, batch_size)

    def prepare_torchvision_weights(self) -> Path:
        path = self.directory / "torchvision.pt"
        if path.exists():
            return path
        print("Training torchvision's Mask R-CNN", file=sys.stderr)
        peer = build_peer(1, TILE_SIZE, 0).train()
        peer.roi_heads.fg_bg_sampler.batch_size_per_image = 64  # The default, 512, takes minutes and gigabytes.
        images = ImageCache(lv.read_dataset(self.prepare_tile_dataset()).get_samples("train"), TILE_SIZE)
        dataset = TrainDataset(images, lv.Augmentation(mosaic=0), mask_target_size=56, seed=0)
        optimizer = torch.optim.AdamW(peer.parameters(), lr=2e-4)
        for step in range(TORCHVISION_STEPS):
            batch = dataset.collate_batch([dataset[index % len(dataset)] for index in (2 * step, 2 * step + 1)])
            losses = peer(*convert_training_batch(*batch))
            torch.stack(list(losses.values())).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        with atomic_write(path, "wb") as file:
            torch.save(peer.state_dict(), file)
        return path
