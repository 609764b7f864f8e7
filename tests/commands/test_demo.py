from pathlib import Path

import pytest

from livestock_vision.utils.locking import lock_directory


@pytest.mark.parametrize("relative_path", ["data/train/pig.jpg", "test/test_pigs.py"])
def test_demo_rejects_directory_with_user_data(relative_path, run_cli):
    user_file = Path(relative_path)
    user_file.parent.mkdir(parents=True)
    user_file.write_text("user data")
    Path("counted").mkdir()
    run_cli("demo", "--out", ".", "--overwrite").assert_error(user_file.name, "--out")
    assert [path for path in Path().rglob("*") if path.is_file()] == [user_file]


@pytest.mark.slow
@pytest.mark.usefixtures("skip_plot_rendering")
def test_demo_overwrites_only_its_files(run_cli, monkeypatch):
    monkeypatch.setattr("livestock_vision.commands.demo.IMAGE_COUNTS", {"train": 4, "val": 2, "test": 2})
    monkeypatch.setattr("livestock_vision.commands.demo.TRAINER_OPTIONS", {"max_epochs": 1})
    assert run_cli("demo", "--out", ".").exit_code == 0
    with lock_directory(Path()):
        run_cli("demo", "--out", ".", "--overwrite").assert_error("in use")

    user_files = [Path("notes.txt"), Path("counted/overlays/custom.jpg"), Path("checkpoints/backup.ckpt")]
    for path in user_files:
        path.write_text("user data")
    result = run_cli("demo", "--out", ".", "--overwrite")
    assert result.exit_code == 0, result.stderr
    assert [path.read_text() for path in user_files] == ["user data"] * 3
    assert all(Path(name).exists() for name in ("report.html", "test/metrics.json", "counted/counts.csv"))
