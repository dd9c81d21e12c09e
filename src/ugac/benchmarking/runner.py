"""Training and scoring one method of a benchmark: its search, then its seeds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch

from ugac.benchmarking.plan import RUNS, SEARCHES, MethodPlan
from ugac.benchmarking.search import Trial, Weights, search, trial_score
from ugac.evaluation.answers import Directed, model_answer
from ugac.evaluation.eval_set import Case, EvalSet
from ugac.evaluation.evaluator import Evaluator, Preview, Scored
from ugac.evaluation.labels import Labels
from ugac.evaluation.protocol import LabelTask
from ugac.evaluation.scores import MethodScores, Scores
from ugac.inference.translator import Translator
from ugac.training.config import LENGTH_KEYS, RunConfig
from ugac.training.train import train
from ugac.utils.errors import Diverged, UgacError
from ugac.utils.progress import Display

TRIAL_SHARE = 6  # a trial is this many times shorter than a run


@dataclass(frozen=True)
class Evaluators:
    main: Evaluator
    opposite: Evaluator | None  # of the direction from B to A, whose label scores are other ones
    validation: Evaluator | None  # of a search's trials: clean input alone, and images of its own

    @classmethod
    def build(
        cls,
        evaluator: Evaluator,
        task: LabelTask | None,
        tuning: EvalSet | None,
        device: torch.device,
    ) -> Self:
        if tuning and not tuning.pairs and not evaluator.features:
            raise UgacError(
                "--search needs aligned pairs for its scores. Give some, or pass --realism."
            )
        opposite = validation = None
        if task:
            back = replace(
                evaluator, eval_set=evaluator.eval_set.swapped(), kinds=["gaussian"], features=None
            )
            evaluator, opposite = (
                task.attach(evaluator, device),
                task.swapped().attach(back, device),
            )
        if tuning and tuning.pairs:
            labels = evaluator.labels and Labels(
                tuning, evaluator.labels.palette, evaluator.labels.segmenter
            )
            validation = replace(evaluator, eval_set=tuning, kinds=(), labels=labels, features=None)
        elif tuning:
            validation = replace(evaluator, eval_set=tuning, kinds=(), labels=None)
        return cls(evaluator, opposite, validation)

    def trivial_scores(self) -> list[MethodScores]:
        back = self.opposite.score(self.opposite.trivial) if self.opposite else []
        opposite = {each.answer.title: each.scores for each in back}
        return [
            each._replace(
                scores=_with_opposite(each.scores, opposite.get(each.answer.title))
            ).method
            for each in self.main.score(self.main.trivial)
        ]


def _with_opposite(scores: Scores, opposite: Scores | None) -> Scores:
    return scores.model_copy(update={"opposite": opposite})


def _scored(evaluator: Evaluator, model: Translator, *, reverse: bool = False) -> Scored:
    scored = evaluator.eval_set.domains[1]
    return evaluator.score([model_answer(model.card.method, Directed(model, reverse), scored)])[0]


@dataclass(frozen=True)
class MethodResult:
    name: str
    config: RunConfig
    trials: list[Trial]
    weights: Weights
    model: Translator  # of seed 0
    previews: dict[Case, Preview]
    steps: list[int]  # these and the scores are by seed
    scores: list[Scores]


@dataclass(frozen=True)
class MethodRunner:
    """Where and how the runs train. A finished run is only loaded, and any other resumes."""

    dataset: Path
    out: Path
    swap: bool
    device: str
    display: Display
    evaluators: Evaluators

    def result(self, plan: MethodPlan, seeds: int, max_trials: int) -> MethodResult:
        weights = plan.open_weights()
        trials = self._search(plan, weights, max_trials)
        weights = max(trials, key=lambda trial: trial.rank).weights if trials else weights
        runs = (self._run(plan, weights, seed) for seed in range(seeds))
        model, first = next(runs)
        steps, scores = [model.card.steps_done], [first.scores]
        for other, later in runs:
            steps.append(other.card.steps_done)
            scores.append(later.scores)
        return MethodResult(
            plan.name, plan.config, trials, weights, model, first.previews, steps, scores
        )

    def _search(self, plan: MethodPlan, start: Weights, max_trials: int) -> list[Trial]:
        """Try loss weightings in short runs, all of as many steps as the first."""
        validation = self.evaluators.validation
        if not validation or not any(start.values()):
            return []
        rest = {key: value for key, value in plan.overrides.items() if key not in LENGTH_KEYS}
        length: dict[str, float]
        if plan.config.steps:
            length = {"steps": max(plan.config.steps // TRIAL_SHARE, 1)}
        else:
            length = {"minutes": (plan.config.minutes or 0) / TRIAL_SHARE}

        def trial(number: int, weights: Weights) -> float | None:
            nonlocal length
            folder = self.out / SEARCHES / plan.name / f"trial-{number}"
            try:
                model = self._train(folder, rest | length, weights, self.swap)
            except Diverged:
                return None
            length = {"steps": model.card.steps_planned}
            score = trial_score(validation, model)
            self.display.say(f"{folder} scores {score:.4g}.")
            return score

        return search(start, max_trials, trial)

    def _run(self, plan: MethodPlan, weights: Weights, seed: int) -> tuple[Translator, Scored]:
        folder, settings = self.out / RUNS / plan.name, plan.overrides | {"seed": seed}
        model = self._train(folder / f"seed-{seed}", settings, weights, self.swap)
        scored = _scored(self.evaluators.main, model)
        if not self.evaluators.opposite:
            return model, scored
        if "b_to_a" in model.card.directions:
            opposite = _scored(self.evaluators.opposite, model, reverse=True)
        else:
            second = self._train(folder / f"seed-{seed}-opposite", settings, weights, not self.swap)
            opposite = _scored(self.evaluators.opposite, second)
        return model, scored._replace(scores=_with_opposite(scored.scores, opposite.scores))

    def _train(
        self, folder: Path, settings: Mapping[str, Any], weights: Weights, swap: bool
    ) -> Translator:
        return train(
            self.dataset,
            out=folder,
            swap=swap,
            settings={**settings, **{f"loss.{name}": value for name, value in weights.items()}},
            device=self.device,
            quiet=self.display.quiet,
        )
