"""The judges of a benchmark."""

from dataclasses import dataclass, replace
from typing import Self

import torch

from ugac.errors import UgacError
from ugac.evaluation.cases import Cases
from ugac.evaluation.judge import Judge
from ugac.evaluation.labels import Labels
from ugac.evaluation.scores import Scores
from ugac.studies.protocol import LabelTask


@dataclass(frozen=True)
class Jury:
    judge: Judge
    opposite: Judge | None  # of the direction from B to A, whose label scores are other ones
    tuner: Judge | None  # of a search's trials: clean input alone, and images of its own

    @classmethod
    def around(
        cls, judge: Judge, task: LabelTask | None, tuning: Cases | None, device: torch.device
    ) -> Self:
        if tuning and not tuning.pairs and not judge.features:
            raise UgacError("--search needs aligned pairs, or --realism to go by.")
        opposite = tuner = None
        if task:
            back = replace(judge, cases=judge.cases.swapped(), kinds=["gaussian"], features=None)
            judge, opposite = task.attach(judge, device), task.swapped().attach(back, device)
        if tuning and tuning.pairs:
            labels = judge.labels and Labels(tuning, judge.labels.palette, judge.labels.segmenter)
            tuner = replace(judge, cases=tuning, kinds=(), labels=labels, features=None)
        elif tuning:
            tuner = replace(judge, cases=tuning, kinds=(), labels=None)
        return cls(judge, opposite, tuner)

    def trivial_scores(self) -> dict[str, Scores]:
        opposite = self.opposite.trivial_scores() if self.opposite else {}
        return {
            title: scores.model_copy(update={"opposite": opposite.get(title)})
            for title, scores in self.judge.trivial_scores().items()
        }
