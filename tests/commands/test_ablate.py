import csv
import json
import shutil
from pathlib import Path

import pytest

from livestock_vision.training.configs import BUNDLED_CONFIG_DIRECTORY
from livestock_vision.utils.locking import lock_directory
from tests.support.runs import ONE_EPOCH_ARGUMENTS, read_json

pytestmark = [pytest.mark.slow, pytest.mark.extended, pytest.mark.usefixtures("skip_plot_rendering")]


def read_table():
    return list(csv.DictReader(Path("out/table.csv").read_text("utf-8").splitlines()))


def test_ablate_resumes_and_overwrites_only_its_files(dataset_directory, run_cli):
    Path("table").mkdir()
    for filename in ("1_base.yaml", "5_all.yaml"):
        shutil.copy(BUNDLED_CONFIG_DIRECTORY / "paper/deer_table6" / filename, "table")
    command = ["ablate", "table", "--data.root", dataset_directory, *ONE_EPOCH_ARGUMENTS, "--out", "out"]
    assert run_cli(*command).exit_code == 0
    base_row, full_row = read_table()
    assert (base_row["name"], full_row["name"]) == ("base", "all")
    assert base_row["gflops"] != full_row["gflops"]

    base_checkpoint = Path("out/rows/1_base-seed0/checkpoints/last.ckpt")
    modification_time = base_checkpoint.stat().st_mtime_ns
    shutil.rmtree("out/rows/5_all-seed0/test")
    plan = read_json("out/ablation.json")
    del plan["1_base"]["model"]["init_args"]["backbone"]  # As if a release without this option had written the plan.
    Path("out/ablation.json").write_text(json.dumps(plan))
    assert run_cli(*command).exit_code == 0
    assert base_checkpoint.stat().st_mtime_ns == modification_time
    assert read_table()[1]["miou"] == full_row["miou"]

    changed_command = [*command, "--model.learning_rate", "0.001"]
    run_cli(*changed_command).assert_error("other settings")
    with lock_directory(Path("out")):
        run_cli(*command).assert_error("in use")

    # Without a record nothing is deleted, and the earlier rows must not be taken for results of the new settings.
    for record_path in Path("out").rglob(".livestock-vision.files"):
        record_path.unlink()
    user_file = base_checkpoint.with_name("backup.ckpt")
    user_file.write_text("user data")
    assert run_cli(*changed_command, "--overwrite").exit_code == 0
    metrics = read_json("out/rows/1_base-seed0/test/metrics.json")
    assert metrics["config"]["model"]["init_args"]["learning_rate"] == 0.001

    Path("table/5_all.yaml").rename("table/6_error.yaml")
    run_cli(*command, "--overwrite", "--model.learning_rate", "1e30").assert_error("not finite")
    assert user_file.read_text() == "user data"
    assert not Path("out/table.csv").exists()
    assert not Path("out/rows/5_all-seed0/checkpoints/best.ckpt").exists()


def test_ablate_rejects_invalid_row_before_training(dataset_directory, run_cli):
    Path("table").mkdir()
    Path("table/1.yaml").write_text("model: {mpdfpn: false}")
    Path("table/2.yaml").write_text("model: {mpdfnp: true}")
    run_cli("ablate", "table", "--data.root", dataset_directory).assert_error("--model.mpdfpn")
    run_cli("ablate", "paper/deer_table7").assert_error("paper/deer_table6")
    assert not Path("runs").exists()
