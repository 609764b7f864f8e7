import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml

import livestock_vision as lv
from livestock_vision.datasets.synthetic import write_synthetic_dataset
from livestock_vision.models.weight_transfer import transfer_weights
from livestock_vision.networks.mpdf.network import MPDFNetwork
from livestock_vision.networks.rcnn.network import build_timm_mask_rcnn
from tests.support.environment import TINY_RUN_ARGUMENTS
from tests.support.training import TINY_TWO_STAGE_OPTIONS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("skip_plot_rendering")]


@pytest.mark.parametrize(
    "build_network",
    [
        lambda num_classes: MPDFNetwork(num_classes, "n"),
        lambda num_classes: build_timm_mask_rcnn(num_classes, "resnet10t", **TINY_TWO_STAGE_OPTIONS),
    ],
    ids=["one_stage", "two_stage"],
)
def test_transfer_weights_matches_classes_by_name(build_network):
    source, network = build_network(2), build_network(3)
    transfer_weights(network, ["cow", "goat", "pig"], source.state_dict(), ["pig", "cow"])
    class_layers = network.get_class_specific_layers()
    for name, rows_per_class in class_layers.items():
        pig, cow, *background = source.get_submodule(name).weight.split(rows_per_class)
        assert torch.allclose(network.get_submodule(name).weight, torch.cat([cow, (pig + cow) / 2, pig, *background]))
    weights = network.state_dict()
    for key, source_weight in source.state_dict().items():
        assert key.rpartition(".")[0] in class_layers or torch.equal(source_weight, weights[key])


def test_fine_tuning_learns_new_class(trained_run, run_cli):
    write_synthetic_dataset(Path("barn"), {"train": 16, "val": 8}, (120, 160), seed=7)
    for path in Path("barn").rglob("*.json"):
        path.write_text(path.read_text().replace('"pig"', '"piglet"'))
    options = ["--data.root", "barn", "--trainer.max_epochs", "2", "--model.learning_rate", "0.0005"]
    assert run_cli("fit", "--init_from", trained_run, *options, "--out", "run").exit_code == 0
    metadata = lv.load("run").metadata
    assert list(metadata.classes) == ["piglet"] and metadata.trained_steps == 4 and metadata.image_size == 96
    assert metadata.validation_ap > 0.3 and len(metadata.trained_on) == 96 + 16
    assert yaml.safe_load(Path("run/config.yaml").read_text())["init_from"].endswith("best.ckpt")
    run_cli("fit", "--init_from", trained_run).assert_error("--data.root")
    run_cli("fit", "--init_from", trained_run, *options, "--model.size", "s").assert_error("--model.size")


def test_fine_tuning_keeps_known_images_in_their_splits():
    write_synthetic_dataset(Path("superset"), {"": 30}, (64, 64))
    shutil.copytree("superset", "subset")
    coco = json.loads(Path("superset/_annotations.coco.json").read_text())
    coco["images"] = coco["images"][:20]
    coco["annotations"] = [annotation for annotation in coco["annotations"] if annotation["image_id"] <= 20]
    Path("subset/_annotations.coco.json").write_text(json.dumps(coco))
    first_run = lv.fit(data={"root": "subset"}, trainer={"max_epochs": 1}, arguments=TINY_RUN_ARGUMENTS)
    second_run = lv.fit(init_from=first_run, data={"root": "superset"})
    first_splits, second_splits = (json.loads((run / "split.json").read_text()) for run in (first_run, second_run))
    assert all(set(names) <= set(second_splits[split]) for split, names in first_splits.items())
    assert sum(map(len, second_splits.values())) == 30
