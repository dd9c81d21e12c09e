import math
from itertools import product

import numpy as np
import torch
from helpers import GREY8, discs, identity_translator, save
from hypothesis import given
from hypothesis import strategies as st

from ugac.benchmarking.search import search, trial_score
from ugac.data.layout import find_sources
from ugac.evaluation.answers import Directed, model_answer
from ugac.evaluation.eval_set import EvalSet
from ugac.evaluation.evaluator import Evaluator
from ugac.evaluation.held_out import HeldOut
from ugac.utils.progress import Display

START = {"cycle": 10.0, "guess": 5.0}


def peak_at(cycle, guess):
    return lambda _, w: -(math.log(w["cycle"] / cycle) ** 2 + math.log(w["guess"] / guess) ** 2)


def tried(start, score):
    return [tuple(trial.weights.values()) for trial in search(start, 3, score)]


def test_it_starts_at_the_published_weights_and_follows_what_helps():
    assert tried(START, peak_at(0.4, 0.2)) == [(10, 5), (2, 1), (0.4, 0.2)]
    assert tried(START, peak_at(50, 25)) == [(10, 5), (2, 1), (50, 25)]


def test_it_first_tries_without_the_identity_term():
    start = {"cycle_weight": 10.0, "identity_weight": 5.0}
    assert tried(start, lambda _, w: -w["identity_weight"]) == [(10, 5), (10, 0), (2, 0)]
    assert tried(start, lambda _, w: w["identity_weight"]) == [(10, 5), (10, 0), (2, 1)]


@given(st.integers(-3, 3), st.integers(-3, 3))
def test_it_finds_a_peak_and_tries_nothing_twice(first, second):
    trials = search(START, 100, peak_at(10 * 5.0**first, 5 * 5.0**second))
    assert max(trial.rank for trial in trials) > -1e-9
    assert len({tuple(trial.weights.values()) for trial in trials}) == len(trials) < 20


def test_a_trial_that_ignores_its_input_loses_to_a_rougher_one_that_follows_it(tmp_path):
    images, display = [discs(seed)[..., None] for seed in range(8)], Display(quiet=True)
    for index, side in product(range(8), "ab"):
        save(tmp_path / side / f"{index}.png", discs(index))
    files = HeldOut.read(find_sources(tmp_path / "a", tmp_path / "b"), display)
    tuner = Evaluator(EvalSet.of(files, (GREY8, GREY8)), display, kinds=())
    mean = torch.tensor(np.mean(images, axis=0)[..., 0] / 255).float()
    idle, rough = (
        identity_translator(GREY8, change=change)
        for change in (lambda x: 0 * x + mean, lambda x: x + 0.3)
    )
    first, second = tuner.score([model_answer("", Directed(m), GREY8) for m in (idle, rough)])
    assert first.scores.primary_score > second.scores.primary_score
    assert trial_score(tuner, idle) < trial_score(tuner, rough)


def test_a_diverged_trial_loses_and_a_zero_weight_stays():
    trials = search({"cycle": 10.0, "identity": 0.0}, 9, lambda number, _: -number or None)
    assert [trial.weights["identity"] for trial in trials] == [0] * len(trials)
    assert max(trials, key=lambda trial: trial.rank).weights["cycle"] == 2
