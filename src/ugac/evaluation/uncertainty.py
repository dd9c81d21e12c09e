"""Whether σ tells the error, and whether the flag tells unfamiliar input."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from statistics import NormalDist, fmean

import numpy as np

from ugac.data.normalization import Domain
from ugac.data.perturbations import LEVELS, PERTURBATIONS
from ugac.data.resampling import resize
from ugac.evaluation.answers import Directed, Response
from ugac.evaluation.eval_set import Case, EvalImage, some
from ugac.evaluation.evaluator import Evaluator
from ugac.evaluation.metrics import reliability, sparsification, spearman, thinned
from ugac.evaluation.scores import Damage
from ugac.evaluation.series import in_turn, unfolded
from ugac.inference.maps import IMAGE_MAPS, Maps
from ugac.inference.ood import is_flagged
from ugac.io.arrays import Array, Pixels, frames_of, slab
from ugac.utils.errors import UgacError
from ugac.utils.settings import Settings

SIGMAS = {"model": "the model's", "brightness": "brightness alone", "constant": "a constant"}
_NOISE_LEVELS = 1, 2
_MIN_TRIED, _MAX_TRIED = 4, 32  # files, for what takes further passes
_USUAL_COVERAGE = 0.9
_VALUES = 2**18
_MIN_PIXELS = 256  # of an image
_MIN_BRIGHTNESS = 0.05
_ROUNDING = 1e-6  # of a truth that lies at the end of its range, as an interval's end may


class SigmaScores(Settings):
    """The baselines' σ is scaled to the true error, which the model never saw."""

    spearman: float
    ause: float
    coverage: float  # a baseline's, at the model's mean width
    width: float  # a baseline's, at the model's coverage; as a share of the range
    sparsification: list[float]
    reliability: list[tuple[float, float]]


class NoiseLevelScores(Settings):
    """At one strength of Gaussian noise. Each score is over the foreground's pooled pixels.

    Any interval covers empty air or glass, so counting those would flatter σ.
    """

    noise: float
    model: SigmaScores
    brightness: SigmaScores
    constant: SigmaScores
    best_sparsification: list[float]  # by the error itself
    coverage_by_file: list[float]
    coverage_by_subject: list[float]


class UncertaintyScores(Settings):
    calibrated: bool
    of_classes: bool = False  # a wrong class counts as an error of one, and √σ as its estimate
    nominal_coverage: float
    passes: int
    levels: list[NoiseLevelScores]


class UncertaintyReport(Settings):
    uncertainty: UncertaintyScores | None  # it takes pairs
    flagged: dict[str, float] | None


class UncertaintyCheck:
    """Is shown a model's response to each clean input. The set's domains are the model's."""

    def __init__(self, evaluator: Evaluator, model: Directed) -> None:
        self._evaluator, self._model = evaluator, model
        self._rng = np.random.default_rng(0)
        levels = _NOISE_LEVELS if "gaussian" in evaluator.kinds else ()
        self._seen = {level: _Seen() for level in (0, *levels)}
        self._noisy = set(_a_share(evaluator.eval_set.pairs))
        self._flags: list[bool] = []

    def see(self, case: Case, response: Response) -> None:
        assert response.translation
        written, eval_set = response.translation.maps, self._evaluator.eval_set
        self._flags.append(bool(is_flagged(response.translation.unfamiliarity)))
        if not case.target or written.sigma is None:
            return
        limit = _VALUES // eval_set.domains[1].channels // len(eval_set.pairs) // len(case.chosen)
        wanted = {
            z: thinned(case.foreground(z), max(limit, _MIN_PIXELS), self._rng) for z in case.chosen
        }
        for level in self._seen if case in self._noisy else [0]:
            for z in case.chosen:
                if level:
                    maps = maps_under(self._evaluator, self._model, case, z, level)
                else:
                    maps = _scaled_slice(written, z, eval_set.domains[1], self._model.domains[1])
                truth = case.truth(z)
                if (target := self._model.domains[1]).palette:
                    maps, truth = _as_errors_of_one(maps, truth, target)
                self._seen[level].add(case, maps.outputs(), truth, wanted[z])

    def report(self) -> UncertaintyReport:
        return UncertaintyReport(uncertainty=self._sigma_scores(), flagged=self._flagged_shares())

    def _sigma_scores(self) -> UncertaintyScores | None:
        if not self._seen[0].truths:
            return None
        of_classes = self._model.domains[1].palette is not None
        calibration = self._model.translator.card.calibration
        promise = calibration.coverage if calibration and not of_classes else None
        nominal, strengths = promise or _USUAL_COVERAGE, (0, *PERTURBATIONS["gaussian"].strengths)
        return UncertaintyScores(
            calibrated=promise is not None,
            of_classes=of_classes,
            nominal_coverage=nominal,
            passes=self._model.translator.tta.passes,
            levels=[
                _level_scores(seen, strengths[level], nominal) for level, seen in self._seen.items()
            ],
        )

    def _flagged_shares(self) -> dict[str, float] | None:
        """Return the shares flagged: of clean inputs, of real targets, and under strong damage."""
        evaluator, eval_set = self._evaluator, self._evaluator.eval_set
        if not (detector := self._model.translator.ood_detector(reverse=self._model.reverse)):
            return None

        def notices(target: EvalImage) -> bool:
            try:
                scaled = unfolded(target.image, eval_set.domains[0], resample=True).scaled
            except UgacError:  # which `translate` would report
                return True
            return bool(is_flagged(detector.unfamiliarity(scaled)))

        def flags(case: Case, kind: str) -> bool:
            (image,) = evaluator.damaged(case.input[case.middle][None], Damage(kind, LEVELS[-1]))
            seen = resize(image, case.input.network_size)[None]
            return bool(is_flagged(detector.unfamiliarity(seen)))

        others = some(eval_set.targets, _MAX_TRIED)
        shares = {"clean": fmean(self._flags), "other_domain": fmean(map(notices, others))}
        cases = _a_share(eval_set.cases)
        return shares | {k: fmean(flags(case, k) for case in cases) for k in evaluator.kinds}


def _a_share[Item](files: Sequence[Item]) -> list[Item]:
    return some(files, min(max(len(files) // 4, _MIN_TRIED), _MAX_TRIED))


def maps_under(
    evaluator: Evaluator, directed: Directed, case: Case, z: int, level: int
) -> Maps[Pixels]:
    """Return a slice's H×W×C maps under Gaussian noise, in the networks' range."""
    (model, reverse), own = directed, case.input.in_domain(directed.domains[0])
    noisy = evaluator.damaged(slab(own.scaled, z, model.context), Damage("gaussian", level))
    maps = model.predictor(reverse=reverse)(np.stack([resize(x, own.network_size) for x in noisy]))
    return maps.apply(lambda values: resize(values[len(values) // 2], own.size))


def _as_errors_of_one(
    maps: Maps[Pixels], truth: Pixels, labels: Domain
) -> tuple[Maps[Pixels], Pixels]:
    """Put the truth one away from each wrong class. The root of σ is that error's expected RMS."""
    assert maps.sigma is not None
    wrong = labels.other_class(maps.image, truth)[..., None]
    return replace(maps, sigma=np.sqrt(maps.sigma)), maps.image - wrong


def _scaled_slice(written: Maps[Array], z: int, domain: Domain, target: Domain) -> Maps[Pixels]:
    unit = target.sigma_unit if target.palette else domain.span

    def scaled(name: str, values: Array) -> Pixels:
        own = slab(in_turn(frames_of(values)), z, 1)[0, ..., : domain.channels]
        return domain.scale(own) if name in IMAGE_MAPS else own / np.float32(unit)

    return written.apply_named(scaled)


@dataclass
class _Seen:
    """Some pixels of each slice."""

    maps: list[Maps[Pixels]] = field(default_factory=list)
    truths: list[Pixels] = field(default_factory=list)
    files: list[Pixels] = field(default_factory=list)  # each pixel's number in `numbers`
    numbers: dict[Case, int] = field(default_factory=dict)

    def add(self, case: Case, maps: Maps[Pixels], truth: Pixels, wanted: Pixels) -> None:
        self.maps.append(maps.apply(itemgetter(wanted)))
        self.truths.append(truth[wanted])
        self.files.append(np.full(wanted.sum(), self.numbers.setdefault(case, len(self.numbers))))


def _level_scores(seen: _Seen, noise: float, nominal: float) -> NoiseLevelScores:
    maps, truth, files = (
        concatenated(seen.maps),
        np.concatenate(seen.truths),
        np.concatenate(seen.files),
    )
    image, sigma = maps.image, maps.sigma
    assert sigma is not None
    half_width = NormalDist().inv_cdf((1 + nominal) / 2) * sigma
    lower = image - half_width if maps.lower is None else maps.lower
    upper = image + half_width if maps.upper is None else maps.upper
    covered = ((lower <= truth + _ROUNDING) & (truth - _ROUNDING <= upper)).mean(axis=1)
    coverage = float(covered.mean())
    width, misses = float((upper - lower).mean()), np.abs(image - truth)
    errors = np.sqrt(np.square(misses).mean(axis=1))
    best = sparsification(errors, errors)

    def scores(sigma: Pixels, coverage: float, width: float) -> SigmaScores:
        curve = sparsification(sigma, errors)
        return SigmaScores(
            spearman=spearman(sigma, errors),
            ause=(curve - best).mean(),
            coverage=coverage,
            width=width,
            sparsification=curve.tolist(),
            reliability=reliability(sigma, errors),
        )

    def baseline(shape: Pixels) -> SigmaScores:
        needed = 2 * misses / (shape / shape.mean())  # the mean width that would cover each
        scaled = shape[:, 0] * np.sqrt(np.square(errors).mean() / np.square(shape).mean())
        return scores(scaled, (needed <= width).mean(), float(np.quantile(needed, coverage)))

    _, owners = np.unique([case.input.subject for case in seen.numbers], return_inverse=True)
    by_file = np.bincount(files, covered) / np.bincount(files)
    return NoiseLevelScores(
        noise=noise,
        model=scores(sigma[:, 0], coverage, width),
        brightness=baseline(image.mean(axis=1, keepdims=True).clip(0) + _MIN_BRIGHTNESS),
        constant=baseline(np.ones_like(sigma)),
        best_sparsification=best.tolist(),
        coverage_by_file=by_file.tolist(),
        coverage_by_subject=(np.bincount(owners, by_file) / np.bincount(owners)).tolist(),
    )


def concatenated(parts: Sequence[Maps[Pixels]]) -> Maps[Pixels]:
    return parts[0].apply_named(lambda name, _: np.concatenate([getattr(p, name) for p in parts]))
