"""A few inputs as grids of pictures, for people to look at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ugac.data.perturbations import LEVEL_NAMES
from ugac.data.resampling import resize
from ugac.evaluation.answers import Directed
from ugac.evaluation.eval_set import Case
from ugac.evaluation.evaluator import Evaluator, Preview
from ugac.evaluation.report.verdict import describe
from ugac.evaluation.scores import UNDAMAGED, Damage
from ugac.evaluation.uncertainty import maps_under
from ugac.io.arrays import Pixels, slab
from ugac.io.sheet import heat

SHOWN_LEVEL = 2
FULL_ERROR = 0.25  # of the range: where the colours of α, σ and the error end
BETA_RANGE = 0.5, 2.5
_MAX_SIDE = 256


@dataclass(frozen=True)
class Grid:
    rows: list[str]
    columns: list[tuple[str, Pixels]]  # a title, and a picture in [0, 1] for each row


class Examples:
    """Shows named answers on the middles of a few evenly spread inputs."""

    def __init__(
        self,
        evaluator: Evaluator,
        previews: Mapping[str, Mapping[Case, Preview]],
        models: Mapping[str, Directed],
    ) -> None:
        self._evaluator, self._previews = evaluator, previews
        self._models = {name: m for name, m in models.items() if m.translator.card.has_sigma}
        self._cases = evaluator.examples
        self._size = np.minimum(np.min([case.input.size for case in self._cases], 0), _MAX_SIDE)

    def translations(self, damage: Damage = UNDAMAGED) -> Grid:
        """Return input, each answer's output and truth."""
        rows = [self._row(case, damage) for case in self._cases]
        return self._grid([_title(case) for case in self._cases], rows)

    def under(self, damages: Sequence[Damage]) -> Grid:
        """Return one input under each of these damages."""
        rows = [self._row(self._cases[0], damage) for damage in damages]
        return self._grid([describe(damage) for damage in damages], rows)

    def whole(self, case: Case) -> Grid:
        """Return all of a pair's middle slice, with the first answer's error."""
        row = self._row(case, UNDAMAGED)
        row.append(("error", _error(row[1][1], case)))
        shrink = min(_MAX_SIDE / max(case.input.size), 1)
        size = tuple(max(round(side * shrink), 1) for side in case.input.size)
        return Grid([_title(case)], [(title, resize(image, size)[None]) for title, image in row])

    def maps(self) -> Grid | None:
        """Return σ, its sources and the true error, clean and under any Gaussian noise."""
        levels = (0, SHOWN_LEVEL) if "gaussian" in self._evaluator.kinds else (0,)
        names, rows = [], []
        for name, model in self._models.items():
            for case in self._cases[: 1 if len(self._models) > 1 else 2]:
                for level in levels:
                    names.append(f"{name}, {LEVEL_NAMES[level]} {'noise' if level else 'input'}")
                    rows.append(self._map_row(model, case, level))
        return self._grid(names, rows) if rows else None

    def _row(self, case: Case, damage: Damage) -> list[tuple[str, Pixels]]:
        z, damaged = case.middle, self._evaluator.damaged
        row = [("input", damaged(case.input[z][None], damage)[0])]
        for name, previews in self._previews.items():
            output, predictor = previews[case]
            if damage == UNDAMAGED:
                row.append((name, output))
            elif predictor:
                slices = slab(predictor.source.scaled, z, predictor.context)
                row.append((name, predictor.predict(damaged(slices, damage)[None])[0]))
        return [*row, ("truth", case.truth(z))] if case.target else row

    def _map_row(self, model: Directed, case: Case, level: int) -> list[tuple[str, Pixels]]:
        maps = maps_under(self._evaluator, model, case, case.middle, level)
        assert maps.sigma is not None and maps.epistemic is not None
        (noisy,) = self._evaluator.damaged(case.input[case.middle][None], Damage("gaussian", level))
        row = [("input", noisy), ("translation", maps.image)]
        models = [each.translator for each in self._models.values()]
        of_classes = [each.domains[1].palette for each in self._models.values()]
        has_heads = all(m.card.heads for m in models) and not any(of_classes)
        if maps.alpha is not None and maps.beta is not None and has_heads:
            row.append(("alpha", heat(maps.alpha / FULL_ERROR)))
            row.append(("beta", heat(np.interp(maps.beta, BETA_RANGE, (0, 1)))))
        if all(other.tta.passes > 1 for other in models):
            row.append(("epistemic", heat(maps.epistemic / FULL_ERROR)))
        row.append(("sigma", heat(maps.sigma / (1 if model.domains[1].palette else FULL_ERROR))))
        if case.target:
            row += [("error", _error(maps.image, case)), ("truth", case.truth(case.middle))]
        return row

    def _grid(self, names: list[str], rows: Sequence[Sequence[tuple[str, Pixels]]]) -> Grid:
        columns = [
            (cells[0][0], np.stack([self._middle(image) for _, image in cells]))
            for cells in zip(*rows, strict=True)
        ]
        return Grid(names, columns)

    def _middle(self, image: Pixels) -> Pixels:
        (top, left), (height, width) = (image.shape[:2] - self._size) // 2, self._size
        return image[top : top + height, left : left + width]


def _title(case: Case) -> str:
    volume = case.input.depth > 1
    return f"{case.input.name}, slice {case.middle}" if volume else case.input.name


def _error(output: Pixels, case: Case) -> Pixels:
    error = np.abs(output - case.truth(case.middle)).mean(axis=2) * case.counted(case.middle)
    return heat(error[..., None] / FULL_ERROR)
