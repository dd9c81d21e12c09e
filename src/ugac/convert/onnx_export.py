"""`ugac.export`: one direction of a model as ONNX, checked against PyTorch."""

import copy
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ugac.data.normalization import DIRECTIONS, Domain
from ugac.inference.translator import Translator, load
from ugac.io.arrays import Pixels
from ugac.io.outputs import write_bytes
from ugac.io.paths import AnyPath, as_path
from ugac.utils import extras
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display

_TOLERANCE = 1e-4  # of the range
_TIED_SHARE = 0.001  # of a label map's pixels, where rounding may choose another class
_CHECKED_SHAPES = (1, 64, 96), (3, 45, 67)
_STIRLING_SHIFT = 4


def export(
    model: Translator | AnyPath,
    *,
    out: AnyPath,
    reverse: bool = False,
    passes: int | None = None,
    quiet: bool = False,
) -> float:
    """Write the ONNX file `out`; return its largest difference from PyTorch, as a share of range.

    It holds the scaling, all passes and σ. A model with dropout gets one pass, unless it is
    calibrated or `passes` asks for more.
    """
    extras.require("onnx", "export")
    display, path, given = Display(quiet), as_path(out), load(model, device="cpu", passes=passes)
    if path.suffix.lower() != ".onnx":
        raise UgacError(f"{path}: does not end in .onnx. Choose another --out.")
    if passes is None and given.tta.dropout and not given.card.calibration:
        given = load(given, passes=2 if given.card.flip_axes else 1)
        display.warn("σ leaves out the 50 dropout passes. --passes N includes some.")
    translator = Translator(copy.deepcopy(given.model), "cpu", given.tta.passes)
    translator.show_warnings(display)
    display.say("Tracing the model.")
    data = _onnx(translator, reverse)
    difference = _largest_difference(data, translator, reverse)
    if not difference <= _TOLERANCE:
        raise UgacError(
            f"the ONNX model differs from PyTorch by {difference:.2g} of the range, so it was not "
            "written. Upgrade torch, onnxscript and onnxruntime."
        )
    write_bytes(path, data)
    display.say(f"Wrote {path}. It agrees with PyTorch within {difference:.1g} of the range.")
    return difference


def _onnx(translator: Translator, reverse: bool) -> bytes:
    module, source = translator.module(reverse=reverse), translator.domains(reverse=reverse)[0]
    # Sizes of their own and far from any limit, or tracing would take them for constants.
    side = max(module.generator.stride, module.generator.min_side)
    example = torch.from_numpy(_probe(source, (5, 3 * side + 41, 4 * side + 63)))
    axes = {0: "batch", 2: "height", 3: "width"}
    with _silenced(), torch.no_grad():
        names = list(module(example[..., :1, :1]))
        dynamic = {"input": dict.fromkeys(axes, torch.export.Dim.DYNAMIC)}
        traced = torch.export.export(module, (example,), dynamic_shapes=dynamic)
        program = torch.onnx.export(
            traced.run_decompositions({torch.ops.aten.lgamma.default: _lgamma}),
            input_names=["input"],
            output_names=names,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    for value in (*proto.graph.input, *proto.graph.output):
        for axis, name in axes.items():
            value.type.tensor_type.shape.dim[axis].dim_param = name
    for node in proto.graph.node:  # these hold the paths of source files
        node.ClearField("metadata_props")
    proto.graph.ClearField("metadata_props")
    proto.metadata_props.add(key="ugac", value=translator.card.model_dump_json())
    proto.metadata_props.add(key="model", value=translator.name)
    proto.metadata_props.add(key="direction", value=DIRECTIONS[reverse])
    return proto.SerializeToString()


def _lgamma(x: Tensor) -> Tensor:
    """Return ln Γ(x) for x > 0, which ONNX lacks: Stirling's series, a few steps further up."""
    z, product = x + _STIRLING_SHIFT, math.prod([x + n for n in range(1, _STIRLING_SHIFT)], start=x)
    series = (1 / 12 - (1 / 360 - 1 / (1260 * z * z)) / (z * z)) / z
    return (z - 0.5) * z.log() - z + math.log(2 * math.pi) / 2 + series - product.log()


def _probe(domain: Domain, shape: tuple[int, int, int]) -> Pixels:
    """Return N×C×H×W noise in a domain's units."""
    values = np.random.default_rng(0).random((*shape, domain.channels), np.float32)
    return np.ascontiguousarray(domain.unscale(values).transpose(0, 3, 1, 2))


def _largest_difference(data: bytes, translator: Translator, reverse: bool) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    (source, target), differences = translator.domains(reverse=reverse), []
    for shape in _CHECKED_SHAPES:
        batch = _probe(source, shape)
        images = batch.transpose(0, 2, 3, 1)
        if len(batch) > 1 and (source.volumes or translator.card.slices > 1):
            results = [translator.volume(images, reverse=reverse)]
        else:
            results = [translator(image, reverse=reverse) for image in images]
        names = [output.name for output in session.get_outputs()]
        for name, values in zip(names, session.run(None, {"input": batch}), strict=True):
            expected = np.ravel([getattr(result, name) for result in results])
            gaps = np.abs(values.transpose(0, 2, 3, 1).ravel() - expected)
            largest = np.quantile(gaps, 1 - _TIED_SHARE) if target.holds_labels else gaps.max()
            differences.append(largest / (target.sigma_unit if name == "sigma" else target.span))
    return float(np.max(differences))


@contextmanager
def _silenced() -> Iterator[None]:
    """Silence the exporter's remarks on itself, such as that torchvision is missing."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
