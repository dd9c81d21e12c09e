"""Ways of scoring well without translating: a copy, a constant, and a shift."""

import numpy as np
import torch
from torch.nn import functional as F

from ugac.evaluation.eval_set import Case, EvalSet, some
from ugac.evaluation.metrics import best_shift, edge_correlations
from ugac.evaluation.scores import Behaviour
from ugac.io.arrays import Pixels
from ugac.io.image import with_channels

_COPY_SHARE = 0.5  # of the distance to the truth
_COPY_CONTRAST_SHARE = 0.1  # of the input's own deviation, which needs no truth
_CONSTANT_SHARE = 0.2  # of the real targets' variation from image to image
_THUMBNAIL = 32
_WATCHED_IMAGES = 32
_ALIGNED_IMAGES = 8


class BehaviourCheck:
    """Is shown the output for each clean input, and looks at some."""

    def __init__(self, eval_set: EvalSet) -> None:
        self._eval_set = eval_set
        watched = some(eval_set.cases, _WATCHED_IMAGES)
        self._watched, self._aligned = set(watched), set(some(watched, _ALIGNED_IMAGES))
        self._from_input: list[float] = []
        self._from_truth: list[float] = []
        self._contrasts: list[float] = []
        self._thumbnails: list[Pixels] = []
        self._truth_edges: list[Pixels] = []
        self._input_edges: list[Pixels] = []

    def see(self, case: Case, z: int, output: Pixels) -> None:
        if case not in self._watched:
            return
        image, inside = case.input[z], case.counted(z)[..., None]
        copy = with_channels(image, output.shape[2])
        self._from_input.append(np.square(output - copy).mean(where=inside))
        self._contrasts.append(image.var(where=inside))
        self._thumbnails.append(_thumbnail(output))
        if case.target:
            self._from_truth.append(np.square(output - case.truth(z)).mean(where=inside))
        if case in self._aligned:
            self._input_edges.append(edge_correlations(output, image))
            if case.target:
                self._truth_edges.append(edge_correlations(output, case.truth(z)))

    def behaviour(self) -> Behaviour:
        near = _COPY_CONTRAST_SHARE * float(np.mean(self._contrasts)) ** 0.5
        if self._from_truth:
            near = max(near, _COPY_SHARE * float(np.mean(self._from_truth)) ** 0.5)
        reals = some(self._eval_set.targets, _WATCHED_IMAGES)
        real = _variation([_thumbnail(image[z]) for image in reals for z in image.chosen])
        varies_little = _variation(self._thumbnails) < _CONSTANT_SHARE * real
        constant = len(self._thumbnails) > 1 and varies_little
        edges = filter(None, (self._truth_edges, self._input_edges))
        shifts = (best_shift(np.mean(correlations, axis=0)) for correlations in edges)
        return Behaviour(
            copies_input=bool(np.mean(self._from_input) ** 0.5 < near),
            constant=constant,
            shift=(0, 0) if constant else next(filter(None, shifts), (0, 0)),
        )


def _thumbnail(image: Pixels) -> Pixels:
    return F.adaptive_avg_pool2d(torch.tensor(image).permute(2, 0, 1), _THUMBNAIL).numpy()


def _variation(thumbnails: list[Pixels]) -> float:
    return float(np.var(thumbnails, axis=0).mean() ** 0.5)
