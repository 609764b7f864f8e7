"""A script that writes files with a released version of the package. It uses that version's API and names.

Usage: `python write_released_files.py VERSION DATASET_DIRECTORY TEACHER_DIRECTORY`, with the release and its tests
directory on PYTHONPATH. The files, and the results that the release computes from them, are written to the
working directory.
"""

import gc
import json
import os
import shutil
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest import mock

import livestock_vision as lv

VERSION, DATASET_DIRECTORY, TEACHER_DIRECTORY = sys.argv[1:]
IMAGE_PATH = min(Path(DATASET_DIRECTORY).rglob("*.jpg"))
TWO_STAGE_OPTIONS = {"proposals": 8, "regions": 8, "mask_regions": 4}


class InterruptedRunError(Exception):
    pass


def write_run(name, config, model_options, epoch_count, val_batch_count=1):
    """Interrupt a run in `name/interrupted` before its last epoch, and resume a copy of it in `name/completed`."""
    from livestock_vision.training.callbacks import RunCheckpoints

    original_hook = RunCheckpoints.on_train_epoch_end

    def save_and_interrupt(callback, trainer, module):
        original_hook(callback, trainer, module)
        if trainer.current_epoch + 2 == epoch_count:
            raise InterruptedRunError

    trainer_options = {
        "accelerator": "cpu",
        "precision": "32-true",
        "max_epochs": epoch_count,
        "check_val_every_n_epoch": epoch_count,
        "limit_train_batches": 1,
        "limit_val_batches": val_batch_count,
    }
    data_options = {"root": DATASET_DIRECTORY, "image_size": 64, "batch_size": 2}
    with mock.patch.object(RunCheckpoints, "on_train_epoch_end", save_and_interrupt), suppress(InterruptedRunError):
        lv.fit(config, out=f"{name}/interrupted", model=model_options, data=data_options, trainer=trainer_options)
    # Hard links suffice, because a run replaces its files and never modifies them.
    shutil.copytree(f"{name}/interrupted", f"{name}/completed", copy_function=os.link)
    lv.fit(ckpt_path=f"{name}/completed")
    write_predictions(f"{name}/completed/checkpoints/last.ckpt", f"{name}/predictions.json")


def write_stock_trainer_checkpoint(name):
    """Save only the weights of a two-stage model with 224 px masks, after one step of a stock Trainer."""
    from lightning.pytorch import Trainer

    model = lv.MaskRCNN(backbone="resnet18", pretrained=False, mask_size=224, **TWO_STAGE_OPTIONS)
    trainer = Trainer(accelerator="cpu", max_steps=1, limit_val_batches=0, logger=False, enable_checkpointing=False)
    trainer.fit(model, datamodule=lv.HorseDataModule(DATASET_DIRECTORY, image_size=64, batch_size=2))
    checkpoint_path = f"{name}/completed/checkpoints/last.ckpt"
    trainer.save_checkpoint(checkpoint_path, weights_only=True)
    write_predictions(checkpoint_path, f"{name}/predictions.json")


def write_predictions(model_path, output_path):
    model = lv.load(model_path, device="cpu", precision="fp32")
    instances = model(IMAGE_PATH, threshold=0.001)
    content = {
        "image_path": str(IMAGE_PATH),
        "thresholds": [model.threshold, model.count_threshold],
        "class_names": list(instances.class_names),
        "boxes": instances.boxes.tolist(),
        "scores": instances.scores.tolist(),
        "masks": [mask.rle for mask in instances.masks],
    }
    Path(output_path).write_text(json.dumps(content))


def write_annotation_store():
    """Save one record in each state, with every optional field, in a copy of the dataset's images."""
    from livestock_vision.labels.folder import Folder
    from livestock_vision.labels.store import Label, Record, Store

    instances = max((sample.instances for sample in lv.read_dataset(DATASET_DIRECTORY).samples), key=len)
    labels = [
        Label("돼지", instances.masks[0]),
        Label("sow", instances.masks[1], box=(1.0, 2.0, 30.5, 40.0), model="sam", score=0.75),
        Label("sow", instances.masks[2], crowd=True),
    ]
    records = {
        "done.jpg": Record(instances.size, "done", labels),
        "empty.jpg": Record(instances.size, "empty"),
        "pen/started.jpg": Record(instances.size, "started", [Label("sow", None, box=(5.0, 5.0, 20.0, 25.0))]),
        "pen/proposed.jpg": Record(instances.size, "proposed", labels[1:2], doubt=0.25, proposed_by="abc"),
    }
    root = Path("annotated").resolve()
    (root / "pen").mkdir(parents=True)
    store = Store(Folder(root))
    for name, record in records.items():
        shutil.copy(IMAGE_PATH, root / name)
        store.write(name, root / name, record, "")
    store.write_classes(["돼지", "sow", "unused"])
    Path("annotated_masks.json").write_text(json.dumps([mask.rle for mask in instances.masks[:3]]))


def write_live_count(model_path):
    """Count a mock camera, until one pig has crossed the gate and a second is within the gate's hysteresis band."""
    import lane

    from livestock_vision.inference.predictor import Predictor
    from livestock_vision.media.streams import Cameras

    x_positions = [*range(50, 115, 5), *[None] * 50, *range(48, 84, 5)]
    scenes = [lane.scene([] if x is None else [(x, 60)]) for x in x_positions]
    remaining_masks = (masks for _, masks in scenes)

    def generate_frames(cameras):
        start_time = time.monotonic()
        for frame_index, (image, _) in enumerate(scenes):
            yield cameras.streams[0], frame_index, start_time + frame_index / 25, image, 0

    def predict_next_scene(predictor, images, threshold):
        masks = [lv.Mask.from_array(mask) for mask in next(remaining_masks)]
        return [lv.Instances((120, 160), masks, [0] * len(masks), ["pig"], scores=[0.9] * len(masks))]

    model = lv.load(model_path, device="cpu")
    model.names = ("pig",)
    Path("zones.yaml").write_text(lane.ZONES)
    with (
        mock.patch.object(Cameras, "connected", lambda cameras, required: nullcontext()),
        mock.patch.object(Cameras, "frames", generate_frames),
        mock.patch.object(Predictor, "find", predict_next_scene),
    ):
        url = "rtsp://127.0.0.1/streamsecret"
        lv.count(url, model, out="count", zones="zones.yaml", threshold=0.5, overlays=False, lazy=False)


def write_version_0_1_files():
    # 0.2.0 lowered the objectness logit above which prediction keeps extra proposals from 1 to 0.
    with mock.patch("livestock_vision.networks.rcnn.proposals.LIKELY", 0):
        write_run("two_stage", "pig.yaml", TWO_STAGE_OPTIONS, epoch_count=2, val_batch_count=0)


def write_version_0_2_files():
    write_run("one_stage", "deer.yaml", {"size": "n"}, epoch_count=2)
    lv.export("one_stage/completed", "onnx", out="export", photos=1)
    write_predictions("export", "export_predictions.json")
    write_annotation_store()


def write_version_0_4_files():
    # Over fewer steps, the earlier weights' contribution to the average is below float32's resolution.
    write_run("distilled", "deer.yaml", {"size": "n", "teacher": TEACHER_DIRECTORY}, epoch_count=4)
    write_stock_trainer_checkpoint("fine_masks")
    write_live_count("distilled/completed")


if __name__ == "__main__":
    assert lv.__version__ == VERSION, f"imported {lv.__file__}, which is version {lv.__version__}"
    writers = {"0.1.0": write_version_0_1_files, "0.2.0": write_version_0_2_files, "0.4.0": write_version_0_4_files}
    gc.set_threshold(50_000)  # The default slows the import of PyTorch.
    with mock.patch("matplotlib.figure.Figure.savefig", lambda *_, **__: None), mock.patch("os.fsync", os.fstat):
        writers[VERSION]()
