"""The model file: generators' weights, what is known of their data and errors, and a header."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ugac.data.normalization import DIRECTIONS, Direction, Domain
from ugac.inference.ood import OodDetector
from ugac.inference.tta import TestTimeAugmentation
from ugac.inference.uncertainty import ErrorModel
from ugac.io.tensors import checksum, read_tensors, write_tensors
from ugac.nets import GeneratorSettings
from ugac.nets.generator import Generator
from ugac.utils import extras
from ugac.utils.errors import UgacError
from ugac.utils.progress import plural
from ugac.utils.settings import Settings

FORMAT_VERSION = 3
MODEL_NAME = "model.safetensors"
_DROPOUT_PASSES = 50  # the paper's
_MAX_PASSES = 1000


# A path object keeps only one of the slashes.
_HUB_PREFIX = re.compile(r"hf:/+")
_HUB_NAME = re.compile(
    r"(?P<repository>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert|heads|tags)/[^/]+|[^/]+))?"  # other slashes are %2F
    r"(?:/(?P<file>.+))?"
)


class Calibration(Settings):
    coverage: float | None = Field(gt=0, lt=1)  # None: too few subjects for intervals
    subjects: PositiveInt  # the independent pairs that it rests on
    passes: int = Field(ge=1, le=_MAX_PASSES)  # with which alone it holds
    sigma_factors: tuple[PositiveFloat, ...] = ()  # of each direction, without intervals


class ModelCard(Settings):
    """Everything but the weights. It holds no path and no file name."""

    format_version: int = FORMAT_VERSION
    method: str
    # None for a Python function that `evaluate` was given, which no file can hold.
    generator: GeneratorSettings | None
    heads: bool = True  # whether the generators estimate α and β
    slices: Literal[1, 3] = 1  # that a generator reads and writes at once
    flip_axes: tuple[
        Literal[2, 3], ...
    ] = ()  # the image is averaged with that of a view so flipped
    swapped: bool = False  # trained with --swap, which `evaluate` repeats
    directions: tuple[Direction, ...]
    a: Domain
    b: Domain
    steps_done: int
    steps_planned: int
    faults: tuple[str, ...] = ()  # what the check after training found, as sentences
    # How much of its own value an output in A and in B is unsure by, beyond what the heads tell.
    gain_deviation: tuple[NonNegativeFloat, NonNegativeFloat] = (0.0, 0.0)
    calibration: Calibration | None = None

    @property
    def has_sigma(self) -> bool:
        return self.heads or self.calibration is not None

    @property
    def warnings(self) -> list[str]:
        """Return what anyone who uses the model should be told."""
        warnings = list(self.faults)
        if self.steps_done < self.steps_planned:
            progress = f"step {self.steps_done} of {self.steps_planned}"
            warnings.insert(0, f"This model is unfinished: {progress}.")
        if self.calibration and self.calibration.coverage is None:
            warnings.append(
                f"σ was only rescaled, on {plural(self.calibration.subjects, 'subject')}: there "
                "are no intervals, and no guaranteed coverage."
            )
        return warnings

    def tta(self, passes: int | None) -> TestTimeAugmentation:
        """Return the test-time augmentation with so many passes; None is the usual number."""
        min_passes = 2 if self.flip_axes else 1
        dropout = self.heads and getattr(self.generator, "dropout", 0) > 0
        if self.calibration and passes not in (None, self.calibration.passes):
            raise UgacError(
                f"this model's intervals hold for {self.calibration.passes} passes, not {passes}. "
                "Leave out --passes, or calibrate again with it."
            )
        if passes is None:
            usual = _DROPOUT_PASSES if dropout else min_passes
            passes = self.calibration.passes if self.calibration else usual
        if passes not in range(min_passes, _MAX_PASSES + 1):
            raise UgacError(
                f"passes cannot be {passes!r}. Give a number from {min_passes} to {_MAX_PASSES:,}."
            )
        return TestTimeAugmentation(
            self.flip_axes, int(passes), dropout and passes > 1, self.slices
        )

    def domains(self, direction: Direction) -> tuple[Domain, Domain]:
        """Return the source and the target."""
        return (self.a, self.b) if direction == "a_to_b" else (self.b, self.a)


@dataclass(frozen=True)
class Model:
    card: ModelCard
    generators: Mapping[Direction, Generator]
    ood_detectors: Mapping[Direction, OodDetector] = field(default_factory=dict)  # of the inputs
    error_models: Mapping[Direction, ErrorModel] = field(default_factory=dict)
    fingerprints: Mapping[str, Tensor] = field(default_factory=dict)  # `training`, `calibration`


def write_model(path: Path, model: Model) -> None:
    write_tensors(path, _tensors(model), model.card.model_dump(mode="json"))


def model_name(model: Model) -> str:
    """Return a name that tells models apart, and that a copy keeps: the method and a checksum."""
    card = model.card.model_dump_json(exclude_defaults=True)
    return f"{model.card.method} {checksum(_tensors(model), card)[:10]}"


def _tensors(model: Model) -> dict[str, Tensor]:
    groups = {
        **{str(name): net.state_dict() for name, net in model.generators.items()},
        **{f"reference.{name}": vars(each) for name, each in model.ood_detectors.items()},
        **{f"error_model.{name}": vars(each) for name, each in model.error_models.items()},
        "fingerprints": model.fingerprints,
    }
    return {f"{group}.{k}": t for group, members in groups.items() for k, t in members.items()}


def model_path(model: Path) -> Path:
    """Return the file that `model`, a model file, a run folder or a hub's name, stands for."""
    if on_hub(model):
        return _download(model, MODEL_NAME)
    path = model / MODEL_NAME if model.is_dir() else model
    if not path.is_file():
        raise UgacError(f"{path}: does not exist. Give a model file or a trained run's folder.")
    if path.suffix.lower() == ".onnx":
        raise UgacError(f"{path}: is an export for ONNX Runtime. Give the model that it came from.")
    return path


class _Undrawn(TorchFunctionMode):
    """Skips the drawing of weights, for which tensors without storage import all of SymPy."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return args[0] if args else (kwargs or {})["tensor"]
        return func(*args, **kwargs or {})


def read_model(path: Path) -> Model:
    tensors, header = read_tensors(path)
    try:
        card = ModelCard.model_validate(_migrate(header, path))
        if card.generator is None:
            raise TypeError("the header names no generator")
        generators = {}
        # Without storage, so that loading draws no random numbers and trusts no stated size.
        with torch.device("meta"), _Undrawn():
            for direction in card.directions:
                source, target = card.domains(direction)
                generators[direction] = card.generator.build(
                    source.slab(card.slices),
                    target.slab(card.slices),
                    heads=card.heads,
                )
        for direction, generator in generators.items():
            generator.load_state_dict(_group(tensors, direction), assign=True)
        return Model(
            card,
            generators,
            _records(OodDetector, tensors, "reference"),
            _records(ErrorModel, tensors, "error_model"),
            _group(tensors, "fingerprints"),
        )
    except (ValidationError, RuntimeError, TypeError) as error:
        raise UgacError(
            f"{path}: is not a model that this ugac can read. Give a run's {MODEL_NAME}."
        ) from error


def _migrate(header: dict[str, Any], path: Path) -> dict[str, Any]:
    """Bring a header of any released format to the present one. No other code knows old formats."""
    version = header.get("format_version", 1)
    if version == 1:
        renamed = "turned_view", "dither", "choice", "gain_doubt"
        return {key: value for key, value in header.items() if key not in renamed} | {
            "format_version": FORMAT_VERSION,
            "flip_axes": (2, 3) if header.get("turned_view") else (),
            "faults": (header.get("choice") or {}).get("faults", ()),
            "gain_deviation": header.get("gain_doubt", (0.0, 0.0)),
        }
    if version == 2:  # later fields have defaults that keep its results
        return header | {"format_version": FORMAT_VERSION}
    if version != FORMAT_VERSION:
        raise UgacError(
            f"{path}: has model format {version}, but this ugac reads up to {FORMAT_VERSION}. "
            "Upgrade ugac."
        )
    return header


def _group(tensors: Mapping[str, Tensor], name: str) -> dict[str, Tensor]:
    return {k.removeprefix(f"{name}."): t for k, t in tensors.items() if k.startswith(f"{name}.")}


def _records[Record: (OodDetector, ErrorModel)](
    kind: type[Record], tensors: Mapping[str, Tensor], name: str
) -> dict[Direction, Record]:
    return {d: kind(**group) for d in DIRECTIONS if (group := _group(tensors, f"{name}.{d}"))}


def on_hub(model: Path) -> bool:
    """Only the prefix tells, so that a mistyped folder never fetches a stranger's model."""
    return bool(_HUB_PREFIX.match(model.as_posix()))


def _download(model: Path, usual_file: str) -> Path:
    """Return the file from Hugging Face's cache, which fetches it if need be."""
    name = _HUB_PREFIX.sub("", model.as_posix(), count=1)
    if not (match := _HUB_NAME.fullmatch(name)):
        raise UgacError(f"hf://{name}: names no repository. Write hf://owner/name.")
    extras.require("hub", f"hf://{name}")
    from huggingface_hub import hf_hub_download

    file = match["file"] or usual_file
    revision = match["revision"] and unquote(match["revision"])
    try:
        return Path(hf_hub_download(match["repository"], file, revision=revision))
    except Exception as error:  # the client's types differ between its releases
        raise UgacError(
            f"hf://{name}: cannot fetch {file} ({type(error).__name__}). Check the name and the "
            "connection; a private model needs HF_TOKEN."
        ) from error
