"""Tracing a network's stages to ONNX graphs with dynamic image sizes and box counts."""

import io
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from livestock_vision.deployment.single_graph import SingleGraph
from livestock_vision.inference.backends.base import FLOAT32_STAGES, InferenceBackend
from livestock_vision.inference.predictor import Predictor
from livestock_vision.media.resize import ResizedImage
from livestock_vision.networks.base import Network
from livestock_vision.networks.stages import FINE_MASK_SIZES, Detections, StageName

OPSET_VERSION = 17

StageInputs = list[NDArray[Any]]


class _RecordingBackend(InferenceBackend):
    """Delegates to another backend and records the inputs of the first call to each stage."""

    def __init__(self, backend: InferenceBackend) -> None:
        self._backend = backend
        self.first_inputs: dict[StageName, StageInputs] = {}

    def run_stage(self, stage: StageName, *inputs: Any) -> Sequence[Any]:
        self.first_inputs.setdefault(stage, list(inputs))
        return [self._backend.to_numpy(output) for output in self._backend.run_stage(stage, *inputs)]


class _StageModule(nn.Module):
    """Exposes one stage as a module's `forward`, which the exporter requires."""

    def __init__(self, network: Network, stage: StageName) -> None:
        super().__init__()
        self.network = network
        self.stage = stage

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.network.get_stages()[self.stage](*inputs)


def record_stage_inputs(predictor: Predictor, images: Iterable[ResizedImage]) -> dict[StageName, list[StageInputs]]:
    """Return each stage's inputs on each image, as examples for tracing and calibration.

    `FLOAT32_STAGES` are never calibrated, so only one example of each is kept.
    """
    examples: dict[StageName, list[StageInputs]] = defaultdict(list)
    for image in images:
        backend = _RecordingBackend(predictor.backend)
        [candidates] = Predictor(backend, predictor.metadata).detect_candidates(image.pad_to_stride()[None], 0)
        if len(candidates.boxes):
            # The mask stages run only when a mask is requested.
            candidates.get_mask_logits(0)
            for size in FINE_MASK_SIZES:
                if candidates.get_refined_mask and size <= predictor.metadata.network_options["mask_size"]:
                    candidates.get_refined_mask(0, size)
        for stage, inputs in backend.first_inputs.items():
            if stage not in FLOAT32_STAGES or not examples[stage]:
                examples[stage].append(inputs)
    return dict(examples)


def trace_stage(network: Network, stage: StageName, example_inputs: StageInputs) -> bytes:
    """Return the serialized ONNX graph of one stage of an fp32 network with fused batch norms."""
    if stage == StageName.EXTRACT_FEATURES:
        dynamic_axes = {"images": {1: "height", 2: "width"}}
    else:
        dynamic_axes = {f"input_{index}": {0: f"input_{index}_rows"} for index in range(len(example_inputs))}
    return _trace_module(_StageModule(network, stage), example_inputs, list(dynamic_axes), None, dynamic_axes)


def trace_single_graph(network: Network, image_size: int, example_inputs: StageInputs) -> bytes:
    """Return the serialized ONNX graph of a `SingleGraph`, given an image and a threshold."""
    module = SingleGraph(network, image_size)
    with torch.no_grad():
        embedding_count = len(module(*map(torch.tensor, example_inputs))) - len(Detections._fields)
    embedding_names = [f"embedding_{index}" for index in range(embedding_count)]
    dynamic_axes = {name: {0: "instances"} for name in ("boxes", "scores", "classes")}
    dynamic_axes["image"] = {1: "height", 2: "width"}
    dynamic_axes["mask_logits"] = {0: "instances", 1: "mask_height", 2: "mask_width"}
    dynamic_axes |= {name: {1: f"{name}_height", 2: f"{name}_width"} for name in embedding_names}
    output_names = [*Detections._fields, *embedding_names]
    return _trace_module(module, example_inputs, ["image", "threshold"], output_names, dynamic_axes)


def _trace_module(
    module: nn.Module,
    example_inputs: StageInputs,
    input_names: list[str],
    output_names: list[str] | None,
    dynamic_axes: dict[str, dict[int, str]],
) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracer warns about every tensor size used in Python. The parity check on real images covers that risk.
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        # Strided slices are not constant-folded, which does not affect the result.
        warnings.filterwarnings("ignore", "Constant folding", UserWarning)
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.tensor, example_inputs)),
            buffer,  # type: ignore[arg-type]
            input_names=input_names,
            output_names=output_names,
            dynamic_axes=dynamic_axes,
            opset_version=OPSET_VERSION,
            dynamo=False,  # The dynamo exporter takes minutes and writes source paths into the file.
        )
    return buffer.getvalue()
