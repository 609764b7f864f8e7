"""The table of commands. A command's module is imported only when that command is invoked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from livestock_vision.cli import summaries


@dataclass(frozen=True)
class Command:
    """A command, implemented by the function `name` in the module `livestock_vision.commands.<name>`.

    Attributes:
        name: The command name.
        summary: Its line in `livestock --help`.
        format_result: Converts the function's result to the text for standard output.
        option_names: The option strings of the parameters that are not exposed as `--<parameter>`.
        fixed_arguments: The parameters that have no option, with the values that the CLI passes.
    """

    name: str
    summary: str
    format_result: Callable[[Any], str]
    option_names: Mapping[str, str] = field(default_factory=dict)
    fixed_arguments: Mapping[str, object] = field(default_factory=dict)

    def load_function(self) -> Callable[..., Any]:
        return getattr(import_module(f"livestock_vision.commands.{self.name}"), self.name)


COMMANDS = {
    command.name: command
    for command in (
        Command("demo", "Train, test and count on a small synthetic dataset, offline", summaries.format_score_result),
        Command("fit", "Train a model", summaries.format_fit_result),
        Command("distill", "Train a small model on a teacher's pseudo-labels", summaries.format_distill_result),
        Command(
            "test",
            "Evaluate a model on the test split",
            summaries.format_score_result,
            fixed_arguments={"split": "test"},
        ),
        Command("validate", "Evaluate a model on the validation split", summaries.format_score_result),
        Command("predict", "Segment images, videos or camera streams", summaries.format_predict_result),
        Command(
            "count",
            "Count animals in pens and through gates",
            summaries.format_count_result,
            fixed_arguments={"lazy": False},
        ),
        Command("serve", "Count a farm's cameras, with a dashboard, metrics and MQTT", summaries.format_serve_result),
        Command(
            "score",
            "Evaluate another tool's COCO results with the metrics of `test`",
            summaries.format_score_result,
            option_names={"skip_unusable": "--data.skip_unusable"},
        ),
        Command(
            "compare",
            "Compare runs and scores, as HTML, CSV and LaTeX",
            summaries.format_compare_result,
            option_names={"data": "--data.root"},
        ),
        Command("ablate", "Train, test and compare the rows of an ablation table", summaries.format_compare_result),
        Command("explain", "Draw heatmaps, feature maps and ICNet's sampling points", summaries.format_explain_result),
        Command(
            "export",
            "Export a model for fast CPU inference without PyTorch",
            summaries.format_export_result,
            option_names={"data": "--data.root"},
        ),
        Command("frames", "Extract frames from videos or a camera for labeling", summaries.format_frames_result),
        Command("label", "Label images, or correct landmarks, in the browser", summaries.format_label_result),
        Command("measure", "Measure an animal in side-view images or videos", summaries.format_measure_result),
        Command("calibrate", "Fit a fixed camera to tape measures and weights", summaries.format_calibrate_result),
        Command("marker", "Generate a printable scale marker", summaries.format_marker_result),
        Command("inspect", "Validate and describe a dataset", summaries.format_inspect_result),
        Command("convert", "Convert a dataset to another annotation format", summaries.format_convert_result),
    )
}
