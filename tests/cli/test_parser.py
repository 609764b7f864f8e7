import pytest

import livestock_vision as lv
from livestock_vision.cli.command_table import COMMANDS
from livestock_vision.cli.parser import build_command_parser, parse_command_line


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("marker", {}),
        ("marker --overwrite", {"overwrite": True}),
        ("marker --overwrite --marker_cm=1e1", {"overwrite": True, "marker_cm": 10.0}),
        ("marker --overwrite False", {"overwrite": False}),
        ("measure a b --rod 1,2,3,4", {"source": ["a", "b"], "rod": [1, 2, 3, 4]}),
        ("measure a --rod [1,2,3,4] --method paper", {"source": ["a"], "rod": [1, 2, 3, 4], "method": "paper"}),
        ("explain a --pixel (3,4)", {"source": ["a"], "pixel": [3, 4]}),
        ("compare a b --names x 1 --data.root d", {"runs": ["a", "b"], "names": ["x", "1"], "data": "d"}),
        ("label d --classes no 01 --open false", {"data": "d", "classes": ["no", "01"], "open": False}),
        ("export --data.root d --int8 --photos 010", {"data": "d", "int8": True, "photos": 10}),
        ("score p d --data.skip_unusable true", {"predictions": "p", "data": "d", "skip_unusable": True}),
        ("count --every 2 0 1", {"source": ["0", "1"], "every": 2, "lazy": False}),
        ("predict -- --odd.jpg", {"source": ["--odd.jpg"]}),
        (
            "fit -c a --trainer.max_epochs -1 --config=b --print_config -c c --data.root=d --out o",
            {
                "config": ["a", "b", "c"],
                "out": "o",
                "arguments": ["--trainer.max_epochs", "-1", "--print_config", "--data.root=d"],
            },
        ),
        ("test --refine --data.root d", {"refine": True, "arguments": ["--data.root", "d"], "split": "test"}),
        ("ablate --data.root d table --seeds 2", {"table": "table", "seeds": 2, "arguments": ["--data.root", "d"]}),
    ],
)
def test_parse_command_line_returns_only_given_options(command_line, expected):
    command_name, *_ = arguments = command_line.split()
    assert parse_command_line(arguments) == (command_name, expected)


@pytest.mark.parametrize("text", ["1e3", "null", "no", "a: b", "[x]", "{", "~", "", "2020-13-45", "a #b"])
def test_parse_command_line_does_not_read_text_as_yaml(text):
    _, parsed = parse_command_line(["score", text, text, "--name", text, f"--out={text}"])
    assert parsed == {"predictions": text, "data": text, "name": text, "out": text}
    _, parsed = parse_command_line(["compare", text, "--names", text, text])
    assert parsed == {"runs": [text], "names": [text, text]}


@pytest.mark.parametrize(
    ("command_line", "expected_substrings"),
    [
        ("train", ["train", "fit"]),
        ("--verbose", ["--verbose"]),
        ("predict", ["source"]),
        ("predict . --treshold 0.5", ["--treshold", "--threshold"]),
        ("predict . --thresh 0.5", ["--thresh."]),
        ("predict . --every often", ["--every", "often"]),
        ("count . --lazy true", ["--lazy"]),
        ("marker --overwrite maybe", ["--overwrite", "true or false", "maybe"]),
        ("measure . --rod 1;2", ["--rod", "1;2"]),
        ("convert . --to voc", ["--to", "voc", "yolo"]),
        ("fit deer.yaml", ["deer.yaml", "livestock fit --help"]),
    ],
)
def test_invalid_command_line_gets_single_line_error(command_line, expected_substrings, run_cli, tmp_path):
    result = run_cli(*command_line.split())
    result.assert_error(*expected_substrings)
    assert result.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command_name", COMMANDS)
def test_every_option_has_help_text(command_name):
    parser = build_command_parser(command_name)
    assert getattr(lv, command_name) is COMMANDS[command_name].load_function()
    assert [action.dest for action in parser._actions if not action.help or action.help.startswith(" ")] == []
    assert ".help" not in parser.format_help()


def test_fit_help_describes_config_options_and_bundled_configs():
    help_text = " ".join(build_command_parser("fit").format_help().split())
    for name in ("--init_from", "--data.root", "--data.augmentation.bars", "--model.drop_path", "--optimizer"):
        assert name in help_text
    for name in ("quick.yaml", "paper/pig.yaml", "hardware/a6000.yaml", "paper/deer_table6"):
        assert name in help_text
    assert "--model.classes" not in help_text and "--data.transforms" not in help_text
