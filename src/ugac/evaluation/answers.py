"""What can be judged: a model, and the trivial answers that it must beat."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from ugac.evaluation.cases import Cases
from ugac.evaluation.labels import Labels
from ugac.image import Pixels, with_channels
from ugac.inference.translator import Translator
from ugac.resampling import resize

# From N×H×W×planes versions of one input, and its index, to outputs in the networks' range.
# An answer that ignores its input may return a batch of one.
Answer = Callable[[Pixels, int], Pixels]


def model_answer(translator: Translator, *, reverse: bool = False) -> Answer:
    """Answer with what `translate` would write, before rounding."""
    target = translator.domains(reverse=reverse)[1]
    return lambda images, _: target.representable(translator.images(images, reverse=reverse))


def trivial_answers(cases: Cases, labels: Labels | None) -> dict[str, Answer]:
    target = cases.targets.domain
    answers: dict[str, Answer] = {
        "copied input": lambda x, _: target.representable(with_channels(x, target.channels)),
        "mean image": _MeanImage(cases),
    }
    if labels and not labels.segmenter:
        colour = with_channels(np.array(labels.commonest_colour, np.float32) / 255, target.channels)
        answers["commonest class"] = lambda x, _: np.tile(colour, (1, *x.shape[1:3], 1))
    return answers


class _MeanImage:
    """The mean of the real targets, stretched to one size, without the input's own truth."""

    def __init__(self, cases: Cases) -> None:
        self._cases, reals = cases, cases.whole[1]
        self._count = len(reals)
        self._size = Counter(image.shape[1:3] for image in reals.images).most_common(1)[0][0]
        self._sum = np.zeros((*self._size, reals.domain.channels))
        for index in range(len(reals)):
            self._sum += resize(reals[index], self._size)

    def __call__(self, images: Pixels, index: int) -> Pixels:
        truth = self._cases.truth(index)
        if truth is None:
            mean = self._sum / self._count
        elif self._count > 1:
            mean = (self._sum - resize(truth, self._size)) / (self._count - 1)
        else:
            mean = truth.mean(axis=(0, 1), keepdims=True)
        return resize(mean.astype(np.float32), images.shape[1:3])[None]
