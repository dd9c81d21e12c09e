"""Searching a method's loss weights around given values."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ugac.data.resampling import resize
from ugac.evaluation.answers import Answer, Directed, Response, model_answer
from ugac.evaluation.eval_set import Case
from ugac.evaluation.evaluator import Evaluator
from ugac.inference.translator import Translator

Weights = dict[str, float]

FACTOR = 5
_IDENTITY = "identity_weight"


class Trial(NamedTuple):
    weights: Weights
    score: float | None  # more is better; None for a run that diverged

    @property
    def rank(self) -> float:
        return -math.inf if self.score is None else self.score


def search(
    start: Mapping[str, float], max_trials: int, score: Callable[[int, Weights], float | None]
) -> list[Trial]:
    """Score `start` and up to `max_trials` − 1 other weightings; return the trials in order.

    First the identity term is dropped, if that helps: it holds a contrast in place that may need
    to change. Then the weights move by factors of five, together and one by one: down for as long
    as that helps, or else up. `score` gets each trial's number.
    """
    trials: list[Trial] = []

    def rank(weights: Weights) -> float:
        if len(trials) < max_trials and all(trial.weights != weights for trial in trials):
            trials.append(Trial(weights, score(len(trials), weights)))
        return max((t.rank for t in trials if t.weights == weights), default=-math.inf)

    best = dict(start)
    if _IDENTITY in best and rank(best) < rank(without := best | {_IDENTITY: 0.0}):
        best = without
    for group in (list(start), *([name] for name in start)):
        for factor in (1 / FACTOR, FACTOR):
            while rank(best) < rank(moved := best | {n: _rounded(best[n] * factor) for n in group}):
                best = moved
    return trials


def trial_score(validation: Evaluator, model: Translator) -> float:
    """Return a trial's primary score, plus its lead over the same model given the wrong inputs.

    In a short run, an output that ignores its input and nears the mean image would win otherwise.
    """
    eval_set = validation.eval_set
    cases, answer = eval_set.cases, model_answer("trial", Directed(model), eval_set.domains[1])
    strangers = dict(zip(cases, [*cases, *cases][len(cases) // 2 :], strict=False))

    def misled(case: Case) -> Response:
        other = strangers[case]
        output, ratio = answer.respond(other).output, other.input.depth / case.input.depth
        return Response(lambda z: resize(output(int(z * ratio)), case.input.size))

    answers = [answer, Answer("misled", misled)] if eval_set.pairs else [answer]
    own, *wrong = (each.scores.primary_score for each in validation.score(answers))
    return own + (own - wrong[0]) if wrong else own


def _rounded(weight: float) -> float:
    """Drop rounding error, so that a step down and back up meets the weight that it left."""
    return float(f"{weight:.12g}")
