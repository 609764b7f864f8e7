"""Converting a network's stages to each runtime's format, with optional int8 post-training quantization."""

import io
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from livestock_vision.deployment.sensitivity import LayerKey, compute_layer_key
from livestock_vision.deployment.tracing import StageInputs, trace_single_graph, trace_stage
from livestock_vision.errors import InputError
from livestock_vision.inference.backends.base import FLOAT32_STAGES
from livestock_vision.inference.backends.optional_imports import import_optional
from livestock_vision.inference.exports import EXPORT_BACKENDS
from livestock_vision.networks.base import Network
from livestock_vision.networks.stages import StageName
from livestock_vision.utils.progress import show_progress

_ONNX_WEIGHTED_OPERATORS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# The OpenVINO operators that propagate a layer's int8 values or are fused into it.
_OPENVINO_PASSTHROUGH_OPERATORS = frozenset(
    {
        "Gather",
        "Pad",
        "Reshape",
        "Concat",
        "MaxPool",
        "AvgPool",
        "Swish",
        "Relu",
        "Constant",
        "Parameter",
        "Result",
    }
)


class Calibration(NamedTuple):
    """The inputs to a stage's quantization.

    Attributes:
        examples: The stage's inputs on each calibration image.
        node_names: The ONNX nodes to quantize.
    """

    examples: Sequence[StageInputs]
    node_names: Sequence[str]


class _CalibrationDataReader:
    """Implements ONNX Runtime's `CalibrationDataReader` interface."""

    def __init__(self, input_names: Sequence[str], examples: Sequence[StageInputs]) -> None:
        self._feeds = (dict(zip(input_names, inputs, strict=True)) for inputs in examples)

    def get_next(self) -> dict[str, NDArray[Any]] | None:
        return next(self._feeds, None)


def write_graphs(
    network: Network,
    examples: Mapping[StageName, Sequence[StageInputs]],
    directory: Path,
    runtime: str,
    float_layers: Collection[LayerKey] | None = None,
) -> dict[StageName, Path]:
    """Trace every stage of `network`, write its graph, and return each stage's graph file.

    Args:
        network: An fp32 network with fused batch norms.
        examples: The result of `record_stage_inputs`. The first example is traced, and all are used for calibration.
        directory: The directory for the graph files.
        runtime: A key of `EXPORT_BACKENDS`.
        float_layers: Unless None, all other layers are quantized to int8, except those of `FLOAT32_STAGES`.
    """
    missing_stages = network.get_stages().keys() - examples.keys()
    if missing_stages:
        raise InputError(
            f"The model predicts no boxes, so its {min(missing_stages)} stage cannot be traced. Retrain the model."
        )
    write_graph = {"onnx": _write_onnx_graph, "openvino": _write_openvino_graph}[runtime]
    graph_suffix = EXPORT_BACKENDS[runtime].graph_suffix
    graph_paths = {stage: directory / f"{stage}{graph_suffix}" for stage in examples}

    directory.mkdir(exist_ok=True)
    for stage in show_progress(list(examples), "Converting"):
        graph = trace_stage(network, stage, examples[stage][0])
        calibration = None if stage in FLOAT32_STAGES else _create_calibration(graph, examples[stage], float_layers)
        write_graph(graph, graph_paths[stage], calibration)
    return graph_paths


def write_single_graph(
    network: Network,
    image_size: int,
    examples: Sequence[StageInputs],
    path: Path,
    float_layers: Collection[LayerKey] | None = None,
) -> None:
    """Write a one-stage network as a `SingleGraph`. `examples` and `float_layers` are as in `write_graphs`."""
    graph = trace_single_graph(network, image_size, examples[0])
    _write_onnx_graph(graph, path, _create_calibration(graph, examples, float_layers))


def _create_calibration(
    graph: bytes, examples: Sequence[StageInputs], float_layers: Collection[LayerKey] | None
) -> Calibration | None:
    """Select the convolutions and linear layers outside `float_layers`. Return None if there is nothing to quantize.

    Other nodes, such as box decoding, would gain little speed and lose much accuracy.
    """
    if float_layers is None:
        return None
    onnx = import_optional("onnx", extra="onnx")
    model = onnx.load_from_string(graph)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    node_names = [
        node.name
        for node in model.graph.node
        if node.op_type in _ONNX_WEIGHTED_OPERATORS
        and node.input[1] in weights
        and compute_layer_key(onnx.numpy_helper.to_array(weights[node.input[1]])) not in float_layers
    ]
    return Calibration(examples, node_names) if node_names else None


def _write_onnx_graph(graph: bytes, path: Path, calibration: Calibration | None) -> None:
    """Write a serialized ONNX graph to `path`, quantized to int8 if `calibration` is given."""
    path.write_bytes(graph)
    if calibration is None:
        return
    quantization = import_optional("onnxruntime.quantization", extra="onnx")
    model = import_optional("onnx", extra="onnx").load_from_string(graph)
    input_names = [graph_input.name for graph_input in model.graph.input]
    with _suppress_quantizer_output():
        quantization.quantize_static(
            path,
            path,
            _CalibrationDataReader(input_names, calibration.examples),
            nodes_to_quantize=calibration.node_names,
            op_types_to_quantize=["Conv", "Gemm", "MatMul"],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            reduce_range=True,  # A CPU without VNNI overflows on full-range weights.
        )


def _write_openvino_graph(graph: bytes, path: Path, calibration: Calibration | None) -> None:
    """Write a serialized ONNX graph to `path` as OpenVINO IR, quantized to int8 if `calibration` is given."""
    openvino = import_optional("openvino", extra="openvino")
    model = openvino.Core().read_model(graph)
    if calibration is not None:
        model = _quantize_openvino_model(model, calibration)
    openvino.save_model(model, path, compress_to_fp16=False)


def _get_onnx_node_name(operator: Any) -> str:
    """Return the name of the ONNX node that an OpenVINO operator was converted from."""
    if operator.get_type_name() == "ConvolutionBackpropData":  # Only the addition of its bias is named.
        operator = operator.output(0).get_target_inputs().pop().get_node()
    return str(operator.get_friendly_name()).removesuffix("/WithoutBiases")


def _quantize_openvino_model(model: Any, calibration: Calibration) -> Any:
    ignored_node_names = [
        operator.get_friendly_name()
        for operator in model.get_ops()
        if operator.get_type_name() not in _OPENVINO_PASSTHROUGH_OPERATORS
        and _get_onnx_node_name(operator) not in calibration.node_names
    ]
    with _suppress_quantizer_output():
        nncf = import_optional("nncf", extra="openvino")
        return nncf.quantize(
            model,
            nncf.Dataset([tuple(inputs) for inputs in calibration.examples]),
            preset=nncf.QuantizationPreset.PERFORMANCE,
            subset_size=len(calibration.examples),
            ignored_scope=nncf.Scope(names=ignored_node_names, validate=False),
        )


@contextmanager
def _suppress_quantizer_output() -> Iterator[None]:
    """Suppress the advice that the quantizers log and the progress bars that they print to stdout."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    # Without a root handler, ONNX Runtime's logging calls would install one, which repeats every later message.
    null_handler = logging.NullHandler()
    logging.root.addHandler(null_handler)
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.root.removeHandler(null_handler)
        logging.disable(previous_level)
