"""What is measured of one answer, and how answers compare. `metrics.json` has this shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, cast

import numpy as np
from pydantic import Field
from scipy.special import stdtrit

from ugac.data.perturbations import LEVELS
from ugac.evaluation.realism import Realism
from ugac.io.arrays import Pixels
from ugac.utils.settings import Settings


class Measure(NamedTuple):
    title: str
    digits: int
    unit: str = ""
    min_lead: float = 0  # a smaller one is none, however steady

    def text(self, value: float | None) -> str:
        return "–" if value is None else f"{value:,.{self.digits}f}"


_IOU_BY_CHANCE = 0.03  # what an untrained network's noise gains, by being read as many classes
MEASURES = {
    "psnr": Measure("PSNR", 1, " dB", 0.1),
    "detail": Measure("Detail", 3),
    "ssim": Measure("SSIM", 3),
    "mae": Measure("MAE", 4),
    "mae_hu": Measure("MAE in HU", 1),
    "acc_segm": Measure("Acc.SEGM", 3),
    "iou_segm": Measure("IoU.SEGM", 3, min_lead=_IOU_BY_CHANCE),
    "iou_p2p": Measure("IoU.P2P", 3, min_lead=_IOU_BY_CHANCE),
    "pixel_accuracy": Measure("Pixel accuracy", 3),
    "change_mse": Measure("MSE to the clean output", 0),
    "change_ssim": Measure("SSIM to the clean output", 3),
}
PIXEL_MEASURES = ("psnr", "detail", "ssim", "mae", "mae_hu")
LABEL_MEASURES = ("acc_segm", "iou_segm", "iou_p2p", "pixel_accuracy")
UNCHANGED = {"change_mse": 0.0, "change_ssim": 1.0}


class Damage(NamedTuple):
    kind: str
    level: int


UNDAMAGED = Damage("", 0)


def all_levels(kinds: Sequence[str]) -> list[Damage]:
    return [Damage(kind, level) for kind in kinds for level in LEVELS]


class Quality(Settings):
    """Closeness to the truth, averaged over images. What the data cannot tell is None."""

    psnr: float | None = None
    detail: float | None = None  # of clean input only
    ssim: float | None = None
    mae: float | None = None  # as a share of the range
    mae_hu: float | None = None
    acc_segm: float | None = None
    iou_segm: float | None = None
    pixel_accuracy: float | None = None
    iou_p2p: float | None = None

    @property
    def primary_measure(self) -> str | None:
        """Name the measure that best tells accuracy on this data; None without pairs."""
        ranked = ("iou_segm", "iou_p2p", "psnr")
        return next((name for name in ranked if getattr(self, name) is not None), None)


class Level(Quality):
    """Under one strength of damage; the changes are from the output for clean input."""

    level: int
    strength: float
    change_mse: float  # on 0–255
    change_ssim: float


class Robustness(Settings):
    """The changes averaged over the three levels, and their deviation over images.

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


class Behaviour(Settings):
    """Ways of looking steady, or accurate, without translating."""

    copies_input: bool
    constant: bool
    shift: tuple[int, int]  # pixels down and right, from the truth or else the input


class Scores(Settings):
    clean: Quality
    undamaged: Quality  # on those slices of the volumes that damage is tried on
    robustness: dict[str, Robustness]
    realism: Realism | None
    behaviour: Behaviour | None  # not of the trivial answers
    opposite: Scores | None = None  # the other direction, for the label scores that it has
    per_image: list[dict[str, float]] = Field(exclude=True, repr=False)
    per_subject: dict[str, Quality] = Field(exclude=True, repr=False)
    # Each subject's share in the primary measure: under a damage, or of whole clean files (None).
    samples: dict[Damage | None, list[float]] = Field(exclude=True, repr=False)

    def value(
        self, measure: str, kind: str | None = None, level: int | None = None
    ) -> float | None:
        """Return a measure on clean input, at one level of a kind, or averaged over its levels."""
        if kind is None:
            values = [getattr(self.clean, measure, None)]
        elif level == 0:
            values = [UNCHANGED.get(measure, getattr(self.undamaged, measure, None))]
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
    def primary_score(self) -> float:
        """Return the headline measure, or else the kernel distance negated: more is better."""
        if self.clean.primary_measure:
            return getattr(self.clean, self.clean.primary_measure)
        return -self.realism.kernel.value if self.realism else math.nan


class Lead(NamedTuple):
    """The mean of the subjects' differences between two answers, with its 95% interval."""

    value: float
    margin: float  # infinite with one subject
    subjects: int
    measure: Measure

    @property
    def is_clear(self) -> bool:
        return self.value > max(self.margin, self.measure.min_lead)

    @property
    def ends(self) -> tuple[float, float] | None:
        known = math.isfinite(self.margin)
        return (self.value - self.margin, self.value + self.margin) if known else None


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
    def kinds(self) -> list[str]:
        return list(self.runs[0].robustness)

    @property
    def primary_measure(self) -> str | None:
        return self.runs[0].clean.primary_measure

    @property
    def primary_score(self) -> float:
        return fmean(scores.primary_score for scores in self.runs)

    def score_under(self, kinds: Sequence[str]) -> float:
        """Return the primary measure, averaged over all levels of these kinds of damage."""
        return fmean(self.value(self.primary_measure or "", kind) or 0 for kind in kinds)

    def lead_over(self, other: MethodScores, damages: Sequence[Damage | None] = (None,)) -> Lead:
        """Compare by the primary measure, averaged over `damages`; None is whole clean files.

        A trivial rival keeps its undamaged input, so that damage does not lower the bar.
        """
        theirs = [UNDAMAGED if damage and other.trivial else damage for damage in damages]
        differences = self._samples(damages) - other._samples(theirs)
        count, margin = len(differences), math.inf
        if count > 1:
            margin = float(stdtrit(count - 1, 0.975) * differences.std(ddof=1) / count**0.5)
        return Lead(float(differences.mean()), margin, count, MEASURES[self.primary_measure or ""])

    def beats(self, other: MethodScores) -> bool:
        """Tell a lead on clean input that chance does not explain; without pairs, in realism."""
        if self.primary_measure:
            return self.lead_over(other).is_clear
        own, theirs = ([s.realism.kernel for s in m.runs if s.realism] for m in (self, other))
        return bool(own) and fmean(k.high for k in own) < fmean(k.low for k in theirs)

    def _samples(self, damages: Sequence[Damage | None]) -> Pixels:
        return np.mean([run.samples[damage] for run in self.runs for damage in damages], axis=0)


def ranked_under_damage(methods: Sequence[MethodScores]) -> list[MethodScores]:
    """Return the methods that met damage, the most accurate first; none without pairs."""
    own = [m for m in methods if m.kinds and m.primary_measure and not m.trivial]
    return sorted(own, key=lambda method: -method.score_under(method.kinds))


def key_of(title: str) -> str:
    """Return a trivial answer's name in `metrics.json` and `results.csv`."""
    return title.lower().replace(" ", "_")
