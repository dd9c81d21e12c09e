"""Scoring answers on whole files, and on some of their slices under every kind of damage."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import batched, cycle, islice
from typing import NamedTuple

import numpy as np

from ugac.data.perturbations import PERTURBATIONS, perturb
from ugac.evaluation.answers import Answer, Predictor, Response
from ugac.evaluation.behaviour import BehaviourCheck
from ugac.evaluation.eval_set import Case, EvalImage, EvalSet, some
from ugac.evaluation.labels import Labels
from ugac.evaluation.metrics import Batch, Reference
from ugac.evaluation.realism import Features, realism_of
from ugac.evaluation.scores import UNDAMAGED, Damage, MethodScores, Scores, all_levels
from ugac.evaluation.tally import Tally
from ugac.evaluation.trivial import trivial_answers
from ugac.io.arrays import Pixels
from ugac.utils.errors import about
from ugac.utils.progress import Display

_PIXELS_IN_A_BATCH = 2**18
_MAX_FOR_REALISM = 2000  # the kernel distance's cost is quadratic
_EXAMPLES = 4


class Preview(NamedTuple):
    """What a report needs to show an answer to one input."""

    output: Pixels  # the middle slice
    predictor: Predictor | None


class Scored(NamedTuple):
    answer: Answer
    scores: Scores
    previews: dict[Case, Preview]  # of the examples, and of the first answer's worst input

    @property
    def method(self) -> MethodScores:
        return MethodScores(self.answer.title, [self.scores], self.answer.trivial)


class _Truth(NamedTuple):
    image: Pixels
    counted: Pixels
    reference: Reference
    classes: Pixels | None


@dataclass(eq=False)
class _Record:
    """What has been seen of one answer so far."""

    answer: Answer
    tally: Tally
    check: BehaviourCheck | None
    features: list[Pixels] = field(default_factory=list)
    previews: dict[Case, Preview] = field(default_factory=dict)

    def keep_preview(self, case: Case, response: Response, shown: Sequence[Case | None]) -> None:
        self.previews = {each: self.previews[each] for each in self.previews if each in shown}
        if case in shown and not self.answer.trivial:
            self.previews[case] = Preview(response.output(case.middle), response.predictor)


type _Responses = dict[_Record, Response]


@dataclass(frozen=True)
class Evaluator:
    """Scores any number of answers on the same images and the same damage."""

    eval_set: EvalSet
    display: Display
    kinds: Sequence[str] = tuple(PERTURBATIONS)
    seed: int = 0
    clip: bool = False  # damaged input is clipped to [0, 1], as saving it to a file would
    labels: Labels | None = None
    features: Features | None = None

    @cached_property
    def trivial(self) -> list[Answer]:
        return trivial_answers(self.eval_set, self.labels)

    @cached_property
    def examples(self) -> list[Case]:
        return some(self.eval_set.pairs or self.eval_set.cases, _EXAMPLES)

    def damaged(self, slab: Pixels, damage: Damage) -> Pixels:
        """Damage each of S×H×W×C slices by itself."""
        return np.stack([self._damaged(image, damage) for image in slab])

    def _damaged(self, image: Pixels, damage: Damage) -> Pixels:
        damaged = perturb(image, *damage, self.seed)
        if self.clip:  # a clean image may reach past the range itself
            return damaged.clip(min(image.min(), 0), max(image.max(), 1))
        return damaged

    def score(
        self, answers: Sequence[Answer], watch: Callable[[Case, Response], None] | None = None
    ) -> list[Scored]:
        """Score the answers side by side. `watch` is shown the first one's responses."""
        eval_set, worst = self.eval_set, None
        records = [
            _Record(
                a, Tally(eval_set, self.labels), None if a.trivial else BehaviourCheck(eval_set)
            )
            for a in answers
        ]
        with self.display.bar("Scoring", len(eval_set.cases)) as advance:
            for case in eval_set.cases:
                with about(case.input.name):
                    responses = {record: record.answer.respond(case) for record in records}
                    self._score_clean(case, responses)
                    self._score_damaged(case, responses)
                    if watch:
                        watch(case, responses[records[0]])
                if case.target:
                    worst = min(worst or case, case, key=records[0].tally.psnr)
                for record, response in responses.items():
                    record.keep_preview(case, response, [*self.examples, worst])
                advance()
        return [self._finish(record) for record in records]

    def _score_clean(self, case: Case, responses: _Responses) -> None:
        for z in case.scored if case.target else case.chosen:
            truth = self._truth(case, z)
            for records in _batches(list(responses), case):
                outputs = np.stack([responses[record].output(z) for record in records])
                if z in case.chosen:
                    for record, output in zip(records, outputs, strict=True):
                        self._look_at(record, case, z, output)
                if truth:
                    outputs = case.filled_in(outputs, z, truth.image)
                    conditions = (None, UNDAMAGED) if z in case.chosen else (None,)
                    details = truth.reference.detail_sums(outputs)
                    rows = self._errors(truth, outputs, Batch(outputs))
                    for record, detail, row in zip(records, details, rows, strict=True):
                        record.tally.details[case] += detail.astype(np.float64)
                        for condition in conditions:
                            record.tally.add_errors(condition, case, *row)

    def _look_at(self, record: _Record, case: Case, z: int, output: Pixels) -> None:
        if record.check:
            record.check.see(case, z, output)
        if self.features and len(record.features) < _MAX_FOR_REALISM:
            record.features.append(self.features([output])[0])

    def _score_damaged(self, case: Case, responses: _Responses) -> None:
        predictors = {record: r.predictor for record, r in responses.items() if r.predictor}
        for z in case.chosen if self.kinds else ():
            truth, clean = self._truth(case, z), {}
            for damages in _batches([UNDAMAGED, *all_levels(self.kinds)], case):
                slabs_of = self._shared_damage(z, damages)
                for record, predictor in predictors.items():
                    outputs = predictor.predict(slabs_of(predictor))
                    if record not in clean:
                        clean[record] = Reference(outputs[0], case.counted(z))
                    batch = Batch(outputs)
                    changes = clean[record].sums(batch)
                    rows = self._errors(truth, outputs, batch) if truth else []
                    for damage, change in zip(damages, cycle(changes)):
                        record.tally.changes[damage, case] += change
                    for damage, row in zip(damages, cycle(rows)):
                        if damage != UNDAMAGED:
                            record.tally.add_errors(damage, case, *row)

    def _shared_damage(self, z: int, damages: Sequence[Damage]) -> Callable[[Predictor], Pixels]:
        """Return what gives a predictor its N×S×H×W×C slabs, and damages each slice only once."""

        @cache
        def versions(source: EvalImage, at: int) -> Pixels:
            image = source[at]
            return np.stack([self._damaged(image, damage) for damage in damages])

        def slabs(predictor: Predictor) -> Pixels:
            reach = predictor.context // 2
            return np.stack(
                [versions(predictor.source, z + d) for d in range(-reach, reach + 1)], 1
            )

        return slabs

    def _truth(self, case: Case, z: int) -> _Truth | None:
        if not case.target:
            return None
        image, counted = case.truth(z), case.counted(z)
        classes = self.labels.classes(image[None])[0] if self.labels else None
        return _Truth(image, counted, Reference(image, counted), classes)

    def _errors(
        self, truth: _Truth, outputs: Pixels, batch: Batch
    ) -> list[tuple[Pixels, Pixels | int]]:
        """Return each output's sums, and its confusion matrix where there are labels."""
        sums = truth.reference.sums(batch)
        if not self.labels or truth.classes is None:
            return [(row, 0) for row in sums]
        matrices = self.labels.confusions(outputs, truth.classes, truth.counted)
        return list(zip(sums, matrices, strict=True))

    def _finish(self, record: _Record) -> Scored:
        realism = (
            realism_of(np.array(record.features), self._real_features) if self.features else None
        )
        behaviour = record.check.behaviour() if record.check else None
        scores = record.tally.scores(self.kinds, record.answer.imitates, realism, behaviour)
        return Scored(record.answer, scores, record.previews)

    @cached_property
    def _real_features(self) -> Pixels:
        assert self.features
        slices = (real[z] for real in self.eval_set.targets for z in real.chosen)
        return self.features(islice(slices, _MAX_FOR_REALISM))


def _batches[Item](items: Sequence[Item], case: Case) -> Iterator[tuple[Item, ...]]:
    count = max(_PIXELS_IN_A_BATCH // math.prod(case.input.size), 1)
    return batched(items, count, strict=False)
