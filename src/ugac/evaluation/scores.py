"""What is measured of one answer. `metrics.json` has this shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, cast

from pydantic import Field

from ugac.evaluation.realism import Interval
from ugac.utils.settings import Settings


class Measure(NamedTuple):
    title: str
    digits: int
    unit: str = ""

    def text(self, value: float | None) -> str:
        return "–" if value is None else f"{value:,.{self.digits}f}"


MEASURES = {
    "psnr": Measure("PSNR", 1, " dB"),
    "ssim": Measure("SSIM", 3),
    "mae": Measure("MAE", 4),
    "acc_segm": Measure("Acc.SEGM", 3),
    "iou_segm": Measure("IoU.SEGM", 3),
    "iou_p2p": Measure("IoU.P2P", 3),
    "pixel_accuracy": Measure("Pixel accuracy", 3),
    "change_mse": Measure("MSE to the clean output", 0),
    "change_ssim": Measure("SSIM to the clean output", 3),
}
PIXEL_MEASURES = ("psnr", "ssim", "mae")
LABEL_MEASURES = ("acc_segm", "iou_segm", "iou_p2p", "pixel_accuracy")
_UNCHANGED = {"change_mse": 0.0, "change_ssim": 1.0}


class Quality(Settings):
    """Closeness to the truth, averaged over images. What the data cannot tell is None."""

    psnr: float | None = None
    ssim: float | None = None
    mae: float | None = None  # as a share of the range
    acc_segm: float | None = None
    iou_segm: float | None = None
    pixel_accuracy: float | None = None
    iou_p2p: float | None = None


class Level(Quality):
    """Under one strength of damage; the changes are from the output for clean input."""

    level: int
    strength: float
    change_mse: float  # on 0–255
    change_ssim: float


class Robustness(Settings):
    """The changes averaged over NL1 to NL3, and their deviation over images.

    The areas are the paper's printed formula: the averages times the highest strength.
    """

    amse: float
    amse_std: float
    assim: float
    assim_std: float
    amse_area: float
    assim_area: float
    imitated: bool  # by the method's training
    levels: list[Level]


class Realism(Settings):
    features: str
    outputs: int  # how many of each were compared
    reals: int
    frechet: Interval
    kernel: Interval


class Behaviour(Settings):
    """Ways of looking steady, or accurate, without translating."""

    copies_input: bool
    constant: bool
    shift: tuple[int, int]  # pixels down and right, from the truth or else the input


class Scores(Settings):
    clean: Quality
    robustness: dict[str, Robustness]
    realism: Realism | None
    behaviour: Behaviour
    opposite: Scores | None = None  # the other direction, for the label scores that it has
    per_image: list[dict[str, float | None]] = Field(exclude=True, repr=False)

    def value(
        self, measure: str, kind: str | None = None, level: int | None = None
    ) -> float | None:
        """Return a measure on clean input, at one level of a kind, or averaged over its levels."""
        if kind is None or level == 0:
            values = [_UNCHANGED.get(measure, getattr(self.clean, measure, None))]
        elif kind in self.robustness:
            levels = self.robustness[kind].levels
            values = [getattr(entry, measure) for entry in levels if level in (None, entry.level)]
        else:
            return None
        if None not in values:
            return fmean(cast(list[float], values))
        if self.opposite and measure in LABEL_MEASURES:
            return self.opposite.value(measure, kind, level)
        return None

    @property
    def primary_measure(self) -> str | None:
        """Name the measure that best tells accuracy on this data; None without pairs."""
        ranked = ("iou_segm", "iou_p2p", "psnr")
        return next((name for name in ranked if getattr(self.clean, name) is not None), None)

    @property
    def primary_score(self) -> float:
        """Return the headline measure, or else the kernel distance negated: more is better."""
        if self.primary_measure:
            return getattr(self.clean, self.primary_measure)
        return -self.realism.kernel.value if self.realism else math.nan


@dataclass(frozen=True)
class MethodScores:
    """A method's scores for each of its seeds, or those of a trivial answer."""

    title: str
    runs: Sequence[Scores]
    trivial: bool = False

    def value(
        self, measure: str, kind: str | None = None, level: int | None = None
    ) -> float | None:
        """Return the seeds' mean of `Scores.value`."""
        values = [scores.value(measure, kind, level) for scores in self.runs]
        return None if None in values else fmean(cast(list[float], values))

    def robustness(self, kind: str, name: str) -> float:
        return fmean(getattr(scores.robustness[kind], name) for scores in self.runs)

    @property
    def primary_score(self) -> float:
        return fmean(scores.primary_score for scores in self.runs)
