"""The `convert` command: write a dataset in another annotation format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from livestock_vision.datasets.dataset import ValidationIssue
from livestock_vision.datasets.readers import resolve_dataset_root
from livestock_vision.datasets.validation import log_issues, read_dataset, require_samples
from livestock_vision.datasets.writers import OUTPUT_NAMES, WRITERS, write_dataset
from livestock_vision.errors import InputError
from livestock_vision.pretrained import DEFAULT_SAM
from livestock_vision.utils.output_directory import RUNS_DIRECTORY, OutputDirectory


@dataclass
class ConvertResult:
    """The result of `convert`.

    Attributes:
        folder: The root of the converted dataset.
        not_kept: The information that the conversion does not preserve.
        failed: The issues that make a source file unusable.
    """

    folder: Path
    not_kept: list[ValidationIssue]
    failed: list[ValidationIssue]


def convert(
    data: str | Path,
    to: Literal["coco", "yolo", "labelme"] = "coco",
    out: str | Path | None = None,
    overwrite: bool = False,
    masks_from_boxes: bool = False,
    sam: str | Path = DEFAULT_SAM,
) -> ConvertResult:
    """Write a dataset in another annotation format, with its splits and copies of its annotated images.

    Point labels become model-labelled masks, which SAM generates. If writing fails, the partial output is deleted.

    Args:
        data: The dataset directory, in any supported annotation format.
        to: The output format.
        out: The output directory, outside the dataset. Defaults to a new directory under `runs/`.
        overwrite: Allow a non-empty output directory, and replace the files of an earlier `convert` in it.
        masks_from_boxes: Generate a mask with SAM for each box-only annotation, and mark its image as model-labelled.
        sam: The Hugging Face Hub name or the local directory of a SAM or SAM 2 model.
    """
    if to not in WRITERS:
        raise InputError(f"--to must be one of {', '.join(WRITERS)}; got {to}.")
    root = resolve_dataset_root(data)
    destination = RUNS_DIRECTORY if out is None else Path(out).expanduser()
    if destination.resolve().is_relative_to(root):
        raise InputError(
            f"The output directory {destination} is inside the dataset {data}, which is never modified. "
            "Set --out to a directory outside it."
        )
    dataset = read_dataset(root)
    require_samples(dataset)

    input_paths = [root, *(sample.path for sample in dataset.samples)]
    with OutputDirectory(
        out, "convert", overwrite=overwrite, inputs=input_paths, output_names=OUTPUT_NAMES, default_name=to
    ) as output:
        # Imported here because they load torch.
        if dataset.has_points:
            from livestock_vision.pretrained.point_masks import generate_masks_from_points

            generate_masks_from_points(dataset, sam)
        if masks_from_boxes:
            from livestock_vision.pretrained.box_masks import generate_masks_from_boxes

            generate_masks_from_boxes(dataset, sam)
        output_directory = output.create()
        try:
            conversion_issues = write_dataset(dataset, to, output_directory)
        except BaseException:
            output.discard_outputs()
            raise
    log_issues([*dataset.problems, *conversion_issues], max_per_kind=10)
    return ConvertResult(output_directory, conversion_issues, dataset.blocking_issues)
