"""A trained model as a callable."""

from dataclasses import dataclass, replace
from os import PathLike

import numpy as np
import torch
from numpy.typing import ArrayLike

from ugac.data.conversion import array_to_domain
from ugac.data.normalization import DIRECTIONS, Direction, Domain
from ugac.inference.maps import IMAGE_MAPS, Maps
from ugac.inference.model_file import (
    Model,
    ModelCard,
    model_name,
    model_path,
    read_model,
    write_model,
)
from ugac.inference.module import TranslatorModule
from ugac.inference.ood import OodDetector, is_flagged
from ugac.inference.tiling import TiledPredictor
from ugac.inference.uncertainty import ErrorModel, Uncertainty
from ugac.io.arrays import Array, Converted, Pixels
from ugac.io.image import MAX_PIXELS, check_size
from ugac.io.paths import AnyPath, as_path
from ugac.utils.devices import pick_device
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display

_ROUNDING = {"image": np.rint, "lower": np.floor, "upper": np.ceil}  # intervals only ever widen
_PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}


@dataclass(frozen=True)
class Prediction:
    """A translation, as float32 in the target domain's units. What a model cannot tell is None.

    `image` has the input's size, and a last axis for several channels, as have `lower` and
    `upper`: the ends of a `calibrated` model's intervals. `sigma` is the best estimate of each
    pixel's error, as a standard deviation. Among its sources are the deviations `epistemic`,
    between several passes, and `aleatoric`, of a generalized Gaussian with scale `alpha` and
    unitless shape `beta`. In a label map, `sigma` is the probability that a pixel's class is wrong,
    and has no parts. An input is `flagged` if its `unfamiliarity` exceeds one. Where the
    input is NaN, infinite or masked, it counts as background, and all maps are NaN.
    """

    image: Pixels
    sigma: Pixels | None = None
    alpha: Pixels | None = None
    beta: Pixels | None = None
    aleatoric: Pixels | None = None
    epistemic: Pixels | None = None
    lower: Pixels | None = None
    upper: Pixels | None = None
    unfamiliarity: float | None = None

    @property
    def calibrated(self) -> bool:
        return self.lower is not None

    @property
    def flagged(self) -> bool | None:
        return is_flagged(self.unfamiliarity)


class Translator:
    """Generators with their intensity scaling. Get one from `ugac.load` or `ugac.train`."""

    def __init__(
        self,
        model: Model,
        device: str | torch.device = "auto",
        passes: int | None = None,
        precision: str = "float32",
    ) -> None:
        if precision not in _PRECISIONS:
            raise UgacError(f"precision cannot be {precision!r}. Use {' or '.join(_PRECISIONS)}.")
        self.precision = precision
        self.device = pick_device(device)
        if self.device.type == "cuda" and self.device.index is None:  # each thread has its default
            self.device = torch.device("cuda", torch.cuda.current_device())
        self.tta = model.card.tta(passes)
        self.model = replace(
            model,
            generators={name: net.to(self.device).eval() for name, net in model.generators.items()},
            error_models={
                name: ErrorModel(**{k: tensor.to(self.device) for k, tensor in vars(each).items()})
                for name, each in model.error_models.items()
            },
        )

    @property
    def card(self) -> ModelCard:
        return self.model.card

    @property
    def name(self) -> str:
        """Return the method and a checksum, by which outputs name their model."""
        return model_name(self.model)

    @property
    def context(self) -> int:
        """Return how many slices bear on one of the translation."""
        return 2 * self.card.slices - 1

    def __call__(self, array: ArrayLike, *, reverse: bool = False) -> Prediction:
        """Translate one H×W or H×W×C image, in the units of the training files, from A to B."""
        return self._predict(array, reverse, volume=False)

    def volume(self, array: ArrayLike, *, reverse: bool = False) -> Prediction:
        """Translate D×H×W or D×H×W×C slices together. An array has no geometry to go by."""
        return self._predict(array, reverse, volume=True)

    def module(self, *, reverse: bool = False) -> TranslatorModule:
        """Return one direction as a differentiable module on N×C×H×W tensors, on `device`."""
        return TranslatorModule(
            self.predictor(reverse=reverse), *self.domains(reverse=reverse)
        ).eval()

    def images(self, slabs: Pixels, *, reverse: bool) -> Pixels:
        """Translate the middle slice of N×H×W×planes slabs, all in the networks' range."""
        tta = replace(self.tta, slices=1)
        images = replace(self.predictor(reverse=reverse), tta=tta, uncertainty=None)(slabs).image
        return np.split(images, self.card.slices, axis=3)[self.card.slices // 2]

    def predictor(self, *, reverse: bool) -> TiledPredictor:
        """Return what makes all of a direction's maps, in the networks' range."""
        uncertainty = self.uncertainty(reverse=reverse) if self.card.has_sigma else None
        generator = self.model.generators[self._direction(reverse)]
        return TiledPredictor(generator, self.tta, uncertainty, dtype=_PRECISIONS[self.precision])

    def uncertainty(self, *, reverse: bool) -> Uncertainty:
        factors = self.card.calibration.sigma_factors if self.card.calibration else ()
        target = self.domains(reverse=reverse)[1]
        return Uncertainty(
            target.limits,
            self.card.gain_deviation[0 if reverse else 1],
            self.model.error_models.get(self._direction(reverse)),
            factors[reverse] if factors else None,
            of_classes=target.palette is not None,
        )

    def ood_detector(self, *, reverse: bool) -> OodDetector | None:
        return self.model.ood_detectors.get(self._direction(reverse))

    def unfamiliarity(self, scaled: Array, *, reverse: bool) -> float | None:
        """Return the out-of-distribution score of a D×H×W×C image in the networks' range."""
        detector = self.ood_detector(reverse=reverse)
        return detector.unfamiliarity(scaled) if detector else None

    def _predict(self, array: ArrayLike, reverse: bool, *, volume: bool) -> Prediction:
        if getattr(array, "mode", None) == "P":
            raise UgacError("the input holds palette indices. Pass its `convert('RGB')` instead.")
        if isinstance(array, str | PathLike):
            raise UgacError("a translator takes arrays. For files, call `ugac.translate`.")
        given = as_array(array)
        pixels = given if volume else given[None]
        if pixels.ndim not in (3, 4) or pixels.size == 0 or pixels.dtype.kind not in "uif":
            wanted = "D×H×W or D×H×W×C volume" if volume else "H×W or H×W×C image"
            raise UgacError(
                f"the input is {given.dtype} of shape {given.shape}. Give one {wanted} of numbers."
            )
        source, target = self.domains(reverse=reverse)
        if volume and given.ndim == 3 and given.shape[2] in (1, 3, source.channels):
            raise UgacError(
                f"the input has shape {given.shape}, as one H×W×C image has. Call the translator "
                "itself on that; give so narrow a volume as D×H×W×1."
            )
        keep_axis = pixels.shape[3:] == (1,)
        pixels = pixels.reshape(*pixels.shape[:3], -1)
        if source.scaling == "per_image" and source.volumes and not volume:
            # One slice does not tell its volume's brightness.
            source = source.model_copy(update={"scaling": "fitted"})
        if pixels.shape[3] not in (1, 3, source.channels):
            raise UgacError(
                f"the input has shape {given.shape}, but the model reads {source.channels} "
                "channel(s). Put channels last and leave out alpha, or give a stack to "
                "`translator.volume`."
            )
        try:
            check_size(pixels.shape, MAX_PIXELS)
            scaled = Converted(array_to_domain(pixels, source), source.scale)
        except UgacError as error:
            raise UgacError(f"the input {error}") from error
        no_data = ~np.isfinite(pixels).all(axis=3) if pixels.dtype.kind == "f" else False
        if np.all(no_data):
            raise UgacError("the input holds only NaN or infinite values. Give one with data.")

        def known(maps: Maps[Pixels]) -> Maps[Pixels]:
            if target.palette:
                return _in_units(maps.outputs(), target)
            epistemic = maps.epistemic if self.tta.passes > 1 else None
            aleatoric = maps.aleatoric if self.card.heads else None
            return _in_units(replace(maps, epistemic=epistemic, aleatoric=aleatoric), target)

        def shaped_like_input(name: str, values: Pixels) -> Pixels:
            values[no_data] = np.nan
            values = values if volume else values[0]
            has_channels = values.shape[-1] > 1 or (keep_axis and name in IMAGE_MAPS)
            return values if has_channels else values[..., 0]

        maps = self.predictor(reverse=reverse).predict(scaled, known, np.empty)
        return Prediction(
            **maps.apply_named(shaped_like_input).present(),
            unfamiliarity=self.unfamiliarity(scaled, reverse=reverse),
        )

    def domains(self, *, reverse: bool = False) -> tuple[Domain, Domain]:
        """Return the source and the target domain."""
        return self.card.domains(self._direction(reverse))

    def show_warnings(self, display: Display) -> None:
        for sentence in self.card.warnings:
            display.warn(sentence)

    def save(self, path: AnyPath) -> None:
        write_model(as_path(path), self.model)

    def _direction(self, reverse: bool) -> Direction:
        direction = DIRECTIONS[reverse]
        if direction not in self.model.generators:
            raise UgacError(
                f"this {self.card.method} model translates only from A to B, so it cannot "
                "--reverse. Train a second model with --swap, or import with --back."
            )
        return direction


def as_array(values: ArrayLike) -> Pixels:
    if isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.asarray(values.astype(np.result_type(values.dtype, np.float32)).filled(np.nan))
    try:
        return np.asarray(values)
    except ValueError as error:
        raise UgacError("the input's parts differ in shape. Give one array.") from error


def as_written(maps: Maps[Pixels], target: Domain) -> Maps[Pixels]:
    """Return the maps that go into files, in the target's units and type."""

    def quantize(name: str, values: Pixels) -> Pixels:
        return target.quantize(values, _ROUNDING[name]) if name in IMAGE_MAPS else values

    return _in_units(maps.outputs(), target).apply_named(quantize)


def holds_labels(name: str, target: Domain) -> bool:
    return target.holds_labels and name in IMAGE_MAPS


def _in_units(maps: Maps[Pixels], target: Domain) -> Maps[Pixels]:
    def unscale(name: str, values: Pixels) -> Pixels:
        if name in IMAGE_MAPS:
            return target.unscale(values)
        return values if name == "beta" else values * target.sigma_unit

    return maps.apply_named(unscale)


def load(
    model: Translator | AnyPath,
    *,
    device: str | torch.device = "auto",
    passes: int | None = None,
    precision: str | None = None,
) -> Translator:
    """Open a model file, the model of a run folder, or hf://owner/name.

    `passes` is how many views or dropout passes σ rests on. `precision` is float32 unless it is
    bfloat16. A translator keeps its device, and what else is not given.
    """
    if not isinstance(model, Translator):
        return Translator(
            read_model(model_path(as_path(model))), device, passes, precision or "float32"
        )
    passes = model.tta.passes if passes is None else passes
    return Translator(model.model, model.device, passes, precision or model.precision)
