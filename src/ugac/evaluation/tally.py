"""Adding up one answer's measurements: by image, by subject and over all."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ugac.data.perturbations import LEVELS, PERTURBATIONS
from ugac.evaluation.eval_set import Case, EvalSet
from ugac.evaluation.labels import Labels
from ugac.evaluation.metrics import averages, detail_scores
from ugac.evaluation.realism import Realism
from ugac.evaluation.scores import (
    UNDAMAGED,
    Behaviour,
    Damage,
    Level,
    Quality,
    Robustness,
    Scores,
    all_levels,
)
from ugac.io.arrays import Pixels

# An error of one 8-bit grey level. Two answers that are both closer differ only in their rounding.
_EXACT_PSNR = 48

type Sums[Key] = dict[Key, Any]


class Tally:
    """Holds sums for each condition: a damage, or None for whole clean files."""

    def __init__(self, eval_set: EvalSet, labels: Labels | None) -> None:
        self._eval_set, self._labels = eval_set, labels
        self._subjects: dict[str, list[Case]] = defaultdict(list)
        for case in eval_set.pairs:
            self._subjects[case.input.subject].append(case)
        self._errors: Sums[tuple[Damage | None, Case]] = defaultdict(int)  # against the truth
        self.changes: Sums[tuple[Damage, Case]] = defaultdict(int)  # against the clean output
        self.details: Sums[Case] = defaultdict(int)
        self._confusions: Sums[tuple[Damage | None, str]] = defaultdict(int)  # by subject

    def add_errors(
        self, damage: Damage | None, case: Case, sums: Pixels, confusion: Pixels | int
    ) -> None:
        self._errors[damage, case] += sums
        self._confusions[damage, case.input.subject] += confusion

    def psnr(self, case: Case) -> float:
        return float(averages(self._errors[None, case])["psnr"])

    def scores(
        self,
        kinds: Sequence[str],
        imitated: Collection[str],
        realism: Realism | None,
        behaviour: Behaviour | None,
    ) -> Scores:
        pairs, kinds = self._eval_set.pairs, kinds if self.changes else ()
        clean, conditions = self._quality(None, pairs), [None, UNDAMAGED, *all_levels(kinds)]
        rows: dict[Case, dict[str, float]] = {case: {} for case in self._eval_set.cases}
        columns = [(pairs, self._by_image(None, pairs))] if pairs else []
        robustness = {}
        for kind in kinds:
            mse, ssim = self._changes(kind)
            robustness[kind] = self._robustness(kind, mse, ssim, kind in imitated)
            changes = {f"{kind}_amse": mse.mean(1), f"{kind}_assim": ssim.mean(1)}
            columns.append((self._eval_set.cases, changes))
        for cases, named in columns:
            for name, values in named.items():
                for case, value in zip(cases, values.tolist(), strict=True):
                    rows[case][name] = value
        measure = clean.primary_measure
        return Scores(
            clean=clean,
            undamaged=self._quality(UNDAMAGED, pairs),
            robustness=robustness,
            realism=realism,
            behaviour=behaviour,
            per_image=list(rows.values()),
            per_subject={name: self._quality(None, own) for name, own in self._subjects.items()},
            samples={each: self._samples(each, measure) for each in conditions} if measure else {},
        )

    def _by_image(self, damage: Damage | None, cases: Sequence[Case]) -> dict[str, Pixels]:
        found = averages(np.array([self._errors[damage, case] for case in cases]))
        values = {name: found[name] for name in ("psnr", "ssim", "mae")}
        if (target := self._eval_set.domains[1]).scaling == "hounsfield":
            values["mae_hu"] = found["mae"] * target.span
        if damage is None:
            values["detail"] = detail_scores(np.array([self.details[case] for case in cases]))
        return values

    def _quality(self, damage: Damage | None, cases: Sequence[Case]) -> Quality:
        if not cases:
            return Quality()
        values = {name: each.mean() for name, each in self._by_image(damage, cases).items()}
        if damage is None:  # over the pooled pixels, as over a volume's slices
            values["detail"] = detail_scores(np.sum([self.details[case] for case in cases], axis=0))
        if self._labels:
            subjects = {case.input.subject for case in cases}
            values |= self._labels.scores(
                np.sum([self._confusions[damage, name] for name in subjects], axis=0)
            )
        return Quality(**values)

    def _samples(self, damage: Damage | None, measure: str) -> list[float]:
        """Return each subject's mean PSNR, or its jackknife pseudo-value of a label score."""
        if not self._labels:
            pairs = self._eval_set.pairs
            capped = self._by_image(damage, pairs)[measure].clip(max=_EXACT_PSNR)
            of = dict(zip(pairs, capped.tolist(), strict=True))
            return [sum(map(of.__getitem__, own)) / len(own) for own in self._subjects.values()]
        matrices = np.array([self._confusions[damage, name] for name in self._subjects])
        total = matrices.sum(axis=0)
        without = np.array([self._labels.scores(total - own)[measure] for own in matrices])
        spread = (len(without) - 1) * (without.mean() - without)
        return (self._labels.scores(total)[measure] + spread).tolist()

    def _changes(self, kind: str) -> tuple[Pixels, Pixels]:
        """Return MSE on 0–255 and SSIM, with a row for each image and a column for each level."""
        damages, cases = all_levels([kind]), self._eval_set.cases
        found = averages(np.array([[self.changes[d, case] for d in damages] for case in cases]))
        return 255**2 * found["mse"], found["ssim"]

    def _robustness(self, kind: str, mse: Pixels, ssim: Pixels, imitated: bool) -> Robustness:
        strengths = PERTURBATIONS[kind].strengths
        return Robustness(
            amse=mse.mean(),
            amse_std=mse.mean(1).std(),
            assim=ssim.mean(),
            assim_std=ssim.mean(1).std(),
            amse_area=strengths[-1] * mse.mean(),
            assim_area=strengths[-1] * ssim.mean(),
            imitated=imitated,
            levels=[
                Level(
                    level=level,
                    strength=strengths[column],
                    change_mse=mse[:, column].mean(),
                    change_ssim=ssim[:, column].mean(),
                    **self._quality(Damage(kind, level), self._eval_set.pairs).model_dump(),
                )
                for column, level in enumerate(LEVELS)
            ],
        )
