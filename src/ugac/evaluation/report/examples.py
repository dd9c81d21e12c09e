"""A few inputs as grids of pictures, for people to look at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ugac.data.perturbations import PERTURBATIONS
from ugac.evaluation.evaluator import Evaluator, model_predictor
from ugac.inference.translator import Translator
from ugac.io.arrays import Pixels, as_planes, spread
from ugac.io.sheet import heat

SHOWN_LEVEL = 2
FULL_ERROR = 0.25  # of the range: where the colours of α, σ and the error end
BETA_RANGE = 0.5, 2.5
_ROWS = 4
_MAX_SIDE = 256


@dataclass(frozen=True)
class Grid:
    rows: list[str]
    columns: list[tuple[str, Pixels]]  # a title, and a picture in [0, 1] for each row


class Examples:
    """Shows named models on the middles of a few evenly spread inputs."""

    def __init__(
        self, evaluator: Evaluator, models: Mapping[str, Translator], *, reverse: bool
    ) -> None:
        self._evaluator, self._models, self._reverse = evaluator, models, reverse
        self._eval_set = eval_set = evaluator.eval_set
        self._indices: list[int] = spread(eval_set.pairs or len(eval_set.inputs), _ROWS).tolist()
        shapes = [eval_set.inputs.images[index].shape[1:3] for index in self._indices]
        self._size = np.minimum(np.min(shapes, axis=0), _MAX_SIDE)

    def translations(self, level: int) -> Grid:
        """Return input, each model's output and truth, under Gaussian noise."""
        rows = [(index, "gaussian", level) for index in self._indices]
        return self._compared([self._eval_set.inputs.names[i] for i in self._indices], rows)

    def damage(self) -> Grid:
        """Return one input under every kind of damage."""
        kinds = self._evaluator.kinds
        rows = [(self._indices[0], kind, SHOWN_LEVEL) for kind in kinds]
        return self._compared([PERTURBATIONS[kind].title for kind in kinds], rows)

    def maps(self) -> Grid | None:
        """Return σ, its sources and the true error, clean and under noise."""
        models = {name: model for name, model in self._models.items() if model.card.has_sigma}
        names, rows = [], []
        for name, model in models.items():
            for index in self._indices[: 1 if len(models) > 1 else 2]:
                for level in (0, SHOWN_LEVEL):
                    names.append(f"{name}, NL{level}")
                    rows.append(self._map_row(model, index, level))
        if not rows:
            return None
        return Grid(names, [(title, np.stack([row[title] for row in rows])) for title in rows[0]])

    def _compared(self, names: list[str], rows: Sequence[tuple[int, str, int]]) -> Grid:
        columns = [("input", [self._slab(*row)[0] for row in rows])]
        for name, model in self._models.items():
            columns.append((name, [self._output(model, *row) for row in rows]))
        if self._eval_set.pairs:
            columns.append(("truth", [self._eval_set.targets[row[0]] for row in rows]))
        return Grid(names, [(t, np.stack([*map(self._middle, images)])) for t, images in columns])

    def _map_row(self, model: Translator, index: int, level: int) -> dict[str, Pixels]:
        slab = self._slab(index, "gaussian", level, model.context)
        z = len(slab) // 2
        maps = model.predictor(reverse=self._reverse)(slab).apply(lambda x: self._middle(x[z]))
        assert maps.sigma is not None and maps.epistemic is not None
        row = {"input": self._middle(slab[z]), "translation": maps.image}
        if maps.alpha is not None and maps.beta is not None:
            row["alpha"] = heat(maps.alpha / FULL_ERROR)
            row["beta"] = heat(np.interp(maps.beta, BETA_RANGE, (0, 1)))
        if all(other.tta.passes > 1 for other in self._models.values() if other.card.has_sigma):
            row["epistemic"] = heat(maps.epistemic / FULL_ERROR)
        row["sigma"] = heat(maps.sigma / FULL_ERROR)
        if (truth := self._eval_set.truth(index)) is not None:
            error = np.abs(maps.image - self._middle(truth)).mean(axis=2, keepdims=True)
            row |= {"error": heat(error / FULL_ERROR), "truth": self._middle(truth)}
        return row

    def _slab(self, index: int, kind: str, level: int, context: int = 1) -> Pixels:
        return self._evaluator.damaged(self._eval_set.inputs.slab(index, context), kind, level)

    def _output(self, model: Translator, index: int, kind: str, level: int) -> Pixels:
        planes = as_planes(self._slab(index, kind, level, model.card.slices))
        return model_predictor(model, reverse=self._reverse)(planes[None], index)[0]

    def _middle(self, image: Pixels) -> Pixels:
        (top, left), (height, width) = (image.shape[:2] - self._size) // 2, self._size
        return image[top : top + height, left : left + width].copy()
