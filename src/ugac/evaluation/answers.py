"""What gets scored: a model's translations, or the files that another tool made."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ugac.data.normalization import Domain
from ugac.data.resampling import resize
from ugac.evaluation.eval_set import Case, EvalImage
from ugac.evaluation.series import unfolded
from ugac.inference.images import Translation, translated
from ugac.inference.translator import Translator
from ugac.io.arrays import Array, Pixels, as_planes, slab
from ugac.methods import METHODS


class Directed(NamedTuple):
    """One direction of a model."""

    translator: Translator
    reverse: bool = False

    @property
    def domains(self) -> tuple[Domain, Domain]:
        return self.translator.domains(reverse=self.reverse)


class Predictor(NamedTuple):
    """Answers other versions of an input, such as damaged ones."""

    source: EvalImage  # the input, in the range that it reads
    context: int  # how many slices it reads at once
    # From N×S×H×W×C slabs to N×H×W×C outputs. If it ignores its input, to a batch of one.
    predict: Callable[[Pixels], Pixels]


class Response(NamedTuple):
    """An answer to one input, on that input's voxels."""

    output: Callable[[int], Pixels]  # an H×W×C slice, in the range that is scored
    predictor: Predictor | None = None
    translation: Translation | None = None  # a model's, as `translate` writes it


@dataclass(frozen=True)
class Answer:
    title: str
    respond: Callable[[Case], Response]
    imitates: Collection[str] = ()  # the kinds of damage that its training imitates
    trivial: bool = False


def model_answer(title: str, directed: Directed, scored: Domain) -> Answer:
    """Answer with what `translate` would write, read back as an image of the `scored` domain."""
    (model, reverse), (source, target) = directed, directed.domains
    other_units = (target.dtype, target.ct_offset) != (scored.dtype, scored.ct_offset)

    def respond(case: Case) -> Response:
        image = case.input.image
        translation = translated(model, image, reverse=reverse)
        written = replace(image, pixels=translation.maps.image, modality=target.modality)
        output = unfolded(written, scored, checked=other_units)
        own, convert = case.input.in_domain(source), output.convert

        def predict(slabs: Pixels) -> Pixels:
            planes = np.stack([resize(as_planes(each), own.network_size) for each in slabs])
            made = model.images(planes, reverse=reverse)
            outputs = np.stack([resize(each, slabs.shape[2:4]) for each in made])
            return scored.scale(convert(target.unscale(outputs)))

        predictor = Predictor(own, model.card.slices, predict)
        return Response(_slices(output.scaled), predictor, translation)

    method = METHODS.get(model.card.method)
    return Answer(title, respond, method.imitates if method else ())


def stored_answer(title: str, index: int) -> Answer:
    """Answer with the files of one of the folders of outputs that were read with the inputs."""
    return Answer(title, lambda case: Response(_slices(case.outputs[index])))


def _slices(array: Array) -> Callable[[int], Pixels]:
    return lambda z: slab(array, z, 1)[0]
