import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from livestock_vision import InputError
from livestock_vision.utils.files import (
    BOOKKEEPING_FILENAMES,
    LOCK_FILENAME,
    RECORD_FILENAME,
    CSVAppender,
    atomic_write,
    copy_file,
    create_directory,
    move_file,
    record_output_file,
    write_text,
)
from livestock_vision.utils.output_directory import OutputDirectory
from tests.support.environment import REPOSITORY_ROOT
from tests.support.file_size_limit import limit_file_size

OUTPUT_DIRECTORY = Path("out")

BLOCKED_WRITER_SCRIPT = """
import sys
from livestock_vision.utils.files import atomic_write, write_text
from livestock_vision.utils.output_directory import OutputDirectory

with OutputDirectory("out", "predict") as output:
    write_text(output.create() / "overlays/a.jpg", "result")
    with atomic_write(output.path / "overlays/b.jpg"):
        print("writing", flush=True)
        sys.stdin.read()
"""


def run_command(*filenames, command="predict", path=OUTPUT_DIRECTORY, **options):
    """Simulate a command that writes `filenames`, and return its output directory."""
    with OutputDirectory(path, command, **options) as output:
        directory = output.create()
        for filename in filenames:
            write_text(directory / filename, command, fsync=False)
    return directory


def create_user_files(*names):
    for name in names:
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("user")


def list_tree(directory=OUTPUT_DIRECTORY):
    """List the files and subdirectories under `directory`, except lock and record files."""
    paths = [path for path in directory.rglob("*") if path.name not in BOOKKEEPING_FILENAMES]
    return sorted(path.relative_to(directory).as_posix() for path in paths)


@pytest.mark.parametrize("path", [None, "new/out", "existing"])
def test_rejected_command_leaves_nothing(path):
    os.mkdir("existing")
    with pytest.raises(InputError), OutputDirectory(path, "predict"):
        raise InputError
    assert list(Path().rglob("*")) == [Path("existing")]


def test_default_directories_are_numbered():
    os.makedirs("runs/pig-9")
    assert run_command(path=None) == Path("runs/predict-1")
    assert run_command(path=None, default_name="pig") == Path("runs/pig-10")


def test_file_and_non_empty_directory_are_rejected():
    create_user_files("out/notes.txt")
    with pytest.raises(InputError, match="is a file"):
        OutputDirectory("out/notes.txt", "predict", overwrite=True)
    with pytest.raises(InputError, match=r"not empty.*--overwrite true"):
        OutputDirectory(OUTPUT_DIRECTORY, "predict")


def test_lock_and_record_files_do_not_count_as_content():
    create_user_files(OUTPUT_DIRECTORY / LOCK_FILENAME, OUTPUT_DIRECTORY / RECORD_FILENAME)
    run_command("a.csv")
    assert sorted(os.listdir(OUTPUT_DIRECTORY)) == [RECORD_FILENAME, "a.csv"]


def test_directory_populated_after_validation_is_rejected():
    with OutputDirectory(OUTPUT_DIRECTORY, "predict") as output:
        run_command("a.csv")
        with pytest.raises(InputError, match="not empty"):
            output.create()


def test_overwrite_deletes_only_recorded_files_and_directories():
    os.makedirs("out/user_directory")
    run_command("a.csv", "overlays/a.jpg", "figures/svg/a.svg", "user_directory/a.jpg", overwrite=True)
    run_command("report.html", command="inspect", overwrite=True)
    create_user_files("out/overlays/user.jpg")

    run_command("b.csv", overwrite=True)

    assert list_tree() == ["b.csv", "overlays", "overlays/user.jpg", "report.html", "user_directory"]


def test_overwrite_without_record_replaces_only_written_paths():
    create_user_files("out/a.csv", "out/overlays/a.jpg")
    run_command("a.csv", overwrite=True, output_names=["a.csv", "overlays"])
    assert Path("out/a.csv").read_text() == "predict"
    assert Path("out/overlays/a.jpg").read_text() == "user"


def test_overwrite_deletes_nothing_before_create():
    run_command("a.csv")
    with OutputDirectory(OUTPUT_DIRECTORY, "predict", overwrite=True) as output:
        assert output.list_recorded_files() == [OUTPUT_DIRECTORY / "a.csv"]
    assert list_tree() == ["a.csv"]


def test_path_of_deleted_result_is_no_longer_recorded():
    run_command("a.csv")
    run_command("b.csv", overwrite=True)
    create_user_files("out/a.csv")
    run_command(overwrite=True)
    assert list_tree() == ["a.csv"]


def test_user_file_is_not_recorded_if_replacement_fails():
    create_user_files("out/a.csv")
    with OutputDirectory(OUTPUT_DIRECTORY, "predict", overwrite=True) as output:
        with pytest.raises(KeyboardInterrupt), atomic_write(output.create() / "a.csv"):
            raise KeyboardInterrupt
        output.discard_outputs()
    run_command(overwrite=True)
    assert Path("out/a.csv").read_text() == "user"


def test_overwrite_ignores_invalid_and_external_record_entries():
    create_user_files("external/a.jpg", "out/notes.txt")
    entries = ["../external/a.jpg", str(Path("external/a.jpg").absolute()), "", "./", "\0", 7]
    lines = [json.dumps(["predict", entry]) for entry in entries]
    (OUTPUT_DIRECTORY / RECORD_FILENAME).write_text("\n".join([*lines, '["predict", "notes.t']))

    run_command("a.csv", overwrite=True)
    run_command(overwrite=True)

    assert list_tree(Path("external")) == ["a.jpg"]
    assert list_tree() == ["notes.txt"]


def test_overwrite_does_not_follow_symlinks():
    run_command("overlays/a.jpg", "a.csv")
    shutil.move("out/overlays", "external")
    Path("out/overlays").symlink_to(Path("external").absolute())
    shutil.move("out/a.csv", "external")
    Path("out/a.csv").symlink_to(Path("external/a.csv").absolute())
    run_command(overwrite=True)
    assert list_tree(Path("external")) == ["a.csv", "a.jpg"]


def test_record_remains_valid_after_directory_is_moved():
    run_command("overlays/a.jpg", path="original")
    os.rename("original", OUTPUT_DIRECTORY)
    run_command(overwrite=True)
    assert os.listdir(OUTPUT_DIRECTORY) == []


def test_every_writer_records_from_any_thread():
    create_user_files("source.txt")
    with OutputDirectory(OUTPUT_DIRECTORY, "predict") as output, ThreadPoolExecutor(4) as executor:
        directory = output.create()
        list(executor.map(lambda index: write_text(directory / f"text/{index}", "", fsync=False), range(20)))
        copy_file(Path("source.txt"), directory / "copied.txt")
        move_file(Path("source.txt"), directory / "moved.txt")
        CSVAppender(directory / "counts.csv", ["count"]).close()
        record_output_file(directory.absolute() / "graphs/model.onnx").touch()
        create_directory(directory / "empty")
        write_text(Path("external.txt"), "")
        assert len(output.list_recorded_files()) == 24
    write_text(OUTPUT_DIRECTORY / "after_exit.txt", "")

    run_command(overwrite=True)

    assert list_tree() == ["after_exit.txt"]
    assert Path("external.txt").exists()


def test_resume_deletes_nothing_and_record_does_not_grow():
    run_command("state.json", "counts.csv")
    record_content = (OUTPUT_DIRECTORY / RECORD_FILENAME).read_bytes()
    run_command(*["state.json"] * 10, resume=True)
    assert list_tree() == ["counts.csv", "state.json"]
    assert (OUTPUT_DIRECTORY / RECORD_FILENAME).read_bytes() == record_content


def test_owners_are_overwritten_independently():
    with OutputDirectory(OUTPUT_DIRECTORY, "frames") as output:
        for video in ("monday", "tuesday"):
            output.set_owner(video)
            write_text(output.create() / f"{video}.jpg", "")
    with OutputDirectory(OUTPUT_DIRECTORY, "frames", overwrite=True) as output:
        assert output.list_owners() == ["monday", "tuesday"]
        output.create()
        output.remove_recorded_files("tuesday")
    assert list_tree() == ["monday.jpg"]


@pytest.mark.parametrize("input_path", ["out/overlays/a.jpg", "out/overlays", "out", "symlink.jpg"])
def test_recorded_input_is_not_deleted(input_path):
    run_command("overlays/a.jpg")
    Path("symlink.jpg").symlink_to("out/overlays/a.jpg")
    with pytest.raises(InputError, match="would overwrite the input"):
        OutputDirectory(OUTPUT_DIRECTORY, "predict", overwrite=True, inputs=[Path(input_path)])


@pytest.mark.parametrize("input_path", ["out/labels/a.txt", "out/labels", "out"])
def test_unrecorded_input_is_not_replaced(input_path):
    create_user_files("out/labels/a.txt")
    with pytest.raises(InputError, match="would overwrite the input"):
        run_command("labels/new.txt", "labels/new.txt", "labels/a.txt", overwrite=True, inputs=[Path(input_path)])
    assert Path("out/labels/a.txt").read_text() == "user"
    assert Path("out/labels/new.txt").exists()


def test_input_in_declared_output_is_rejected_on_construction():
    create_user_files("out/images/a.jpg")
    with pytest.raises(InputError, match="would overwrite the input"):
        OutputDirectory(
            OUTPUT_DIRECTORY,
            "convert",
            overwrite=True,
            inputs=[OUTPUT_DIRECTORY / "images/a.jpg"],
            output_names=["images"],
        )


def test_output_directory_inside_input_directory_can_be_overwritten():
    for _ in range(2):
        run_command("a.csv", path="images/out", overwrite=True, inputs=[Path("images")])


def test_discard_removes_created_directories_on_full_disk():
    with OutputDirectory("new/out", "convert") as output:
        write_text(output.create() / "labels/train/a.txt", "")
        with limit_file_size(0):
            with pytest.raises(OSError):
                write_text(output.path / "images/a.jpg", "content")
            output.discard_outputs()
    assert os.listdir() == []


def test_discard_keeps_files_of_earlier_runs():
    run_command("state.json")
    create_user_files("out/labels/user.txt")
    with OutputDirectory(OUTPUT_DIRECTORY, "predict", resume=True) as output:
        for name in ("state.json", "labels/a.txt"):
            write_text(output.create() / name, "")
        output.discard_outputs()
    assert list_tree() == ["labels", "labels/user.txt", "state.json"]


@pytest.mark.parametrize("options", [{"overwrite": True}, {"resume": True}])
def test_second_command_in_same_process_is_rejected(options):
    with OutputDirectory(OUTPUT_DIRECTORY, "predict") as output:
        write_text(output.create() / "a.csv", "")
        for _ in range(2):
            with pytest.raises(InputError, match="in use by another"):
                run_command(**options)
    assert list_tree() == ["a.csv"]


@pytest.mark.slow
def test_lock_rejects_second_process_and_record_survives_kill():
    with subprocess.Popen(
        [sys.executable, "-c", BLOCKED_WRITER_SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": str(REPOSITORY_ROOT)},
    ) as process:
        assert process.stdout.readline().strip() == b"writing"
        with pytest.raises(InputError, match="in use by another"):
            run_command(overwrite=True)
        process.kill()
    assert list_tree() == ["overlays", "overlays/.b.jpg.partial", "overlays/a.jpg"]
    run_command(overwrite=True)
    assert os.listdir(OUTPUT_DIRECTORY) == []


def test_sharing_is_limited_to_current_context():
    with OutputDirectory(OUTPUT_DIRECTORY, "demo") as output, ThreadPoolExecutor(1) as executor:
        executor.submit(int).result()  # Start the thread first, so that it cannot inherit the context.
        with output.share_lock():
            run_command("a.csv", overwrite=True)
            with pytest.raises(InputError, match="in use by another"):
                executor.submit(run_command, overwrite=True).result()
        with pytest.raises(InputError, match="in use by another"):
            run_command(overwrite=True)


def test_overwrite_deletes_files_of_nested_commands():
    with OutputDirectory(OUTPUT_DIRECTORY, "demo") as output, output.share_lock():
        write_text(OUTPUT_DIRECTORY / "data/a.jpg", "")
        run_command("checkpoints/last.ckpt", command="fit", overwrite=True)
        run_command("figures/a.svg", command="test", path=OUTPUT_DIRECTORY / "test")
    assert Path("out/data/a.jpg").exists()
    run_command(command="demo", overwrite=True)
    assert os.listdir(OUTPUT_DIRECTORY) == []


def test_overwrite_is_rejected_while_nested_directory_is_in_use():
    with OutputDirectory(OUTPUT_DIRECTORY, "ablate") as output:
        run_command("last.ckpt", command="fit", path=output.create() / "row")
    with (
        OutputDirectory(OUTPUT_DIRECTORY / "row", "fit", resume=True),
        pytest.raises(InputError, match="in use by another"),
    ):
        run_command(command="ablate", overwrite=True)
    assert list_tree() == ["row", "row/last.ckpt"]


def test_overwrite_keeps_recorded_files_that_user_modified():
    run_command("edited.txt", "unchanged.txt", "rewritten.txt")
    run_command("rewritten.txt", command="count", overwrite=True)
    (OUTPUT_DIRECTORY / "edited.txt").write_text("PREDICT")  # the same size
    for _ in range(2):
        run_command("new.txt", overwrite=True)
        assert sorted(path.name for path in OUTPUT_DIRECTORY.glob("*.txt")) == ["edited.txt", "new.txt"]
