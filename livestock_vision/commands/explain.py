"""The `explain` command."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from livestock_vision.checkpoints.lookup import find_checkpoint
from livestock_vision.errors import InputError
from livestock_vision.inference.backends.pytorch import TorchBackend, load_network
from livestock_vision.inference.explainer import explain_image
from livestock_vision.inference.pipeline import predict_sources
from livestock_vision.inference.postprocessing import MIN_SCORE
from livestock_vision.inference.predictor import Predictor
from livestock_vision.inference.reference import ReferencePredictor
from livestock_vision.inference.sources import Sources, find_sources
from livestock_vision.reports.explanation_files import EXPLANATION_DIRECTORY, ExplanationWriter
from livestock_vision.utils.output_directory import REPORT_OUTPUTS, OutputDirectory


@dataclass
class ExplainResult:
    """The result of `explain`.

    Attributes:
        folder: The output directory.
        images: The PNG files that were written.
        failed: The error message for each input image that could not be processed, by name.
    """

    folder: Path
    images: list[Path]
    failed: dict[str, str]


def explain(
    source: Sources,
    ckpt_path: str | Path | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    pixel: Sequence[float] | None = None,
) -> ExplainResult:
    """Render a heatmap for each class, the feature maps of each backbone stage, and ICNet's sampling points.

    Args:
        source: Image files, or directories of images.
        ckpt_path: A run directory or a checkpoint. Defaults to the newest run under `runs/`.
        out: The output directory. Defaults to a new directory under `runs/`.
        overwrite: Allow a non-empty output directory, and replace the files of an earlier `explain` in it.
        pixel: The x and y of the pixel whose ICNet sampling points are plotted. Defaults to the centroid of the
            highest-scoring detection.
    """
    sources = find_sources(source)
    inputs = [input_source.path for input_source in sources]
    output_names = (EXPLANATION_DIRECTORY, *REPORT_OUTPUTS)
    with OutputDirectory(out, "explain", overwrite=overwrite, inputs=inputs, output_names=output_names) as output:
        network, metadata = load_network(find_checkpoint(ckpt_path))
        if pixel is not None and len(pixel) != 2:
            raise InputError(f"--pixel must be two numbers, X,Y; got {list(pixel)}.")
        if pixel is not None and metadata.network != "ICNet":
            raise InputError(f"--pixel applies only to ICNet; {metadata.network} samples on a fixed grid.")

        # Each predictor copies the network. Worker threads predict the next images while one is being explained, and
        # must not trigger the hooks that record its activations.
        predictor = Predictor(TorchBackend(network, "fp32"), metadata)
        reference_predictor = ReferencePredictor(network, metadata)
        results = predict_sources(predictor, sources, MIN_SCORE, validate_size=partial(_validate_pixel, pixel))

        writer = ExplanationWriter(output.create())
        writer.write_placeholder_report()
        errors = {}
        for result in results:
            if result.predictions is None:
                errors[result.source.name] = result.error
            else:
                explanation = explain_image(reference_predictor, result.source.path, result.predictions, pixel)
                writer.write_explanation(result.source, explanation)
        writer.write_report(metadata.describe_model())
    return ExplainResult(writer.directory, writer.image_paths, errors)


def _validate_pixel(pixel: Sequence[float] | None, image_size: tuple[int, int]) -> str:
    """Return an error message if `pixel` is outside an image of this height and width, or else an empty string."""
    if pixel is None:
        return ""
    x, y = pixel
    height, width = image_size
    if 0 <= x < width and 0 <= y < height:
        return ""
    return f"is {width}x{height}, so --pixel {x:g},{y:g} is out of bounds."
