"""Wrong mappings, copies and collapse: avoided, recovered from, or told."""

import signal

import numpy as np
import pytest
import torch
from helpers import (
    Identity,
    assert_same_run,
    cells,
    discs,
    log_rows,
    save,
    tiny_config,
    train_tiny,
)
from scipy.ndimage import gaussian_filter

import ugac
from ugac.data.augmentation import warp
from ugac.data.dataset import Dataset
from ugac.data.layout import find_sources
from ugac.data.normalization import DIRECTIONS
from ugac.tools.phantom import phantom
from ugac.training.contrast_trials import decide, wants_trials
from ugac.training.loader import BatchLoader
from ugac.training.model_selection import (
    FAULTS,
    BestWeights,
    PatchDistance,
    PolarityDistance,
    Validation,
    Validator,
)
from ugac.training.step import TrainStep
from ugac.utils.errors import Stopped
from ugac.utils.progress import Display

BRIGHT, FAINT, DARK = (215, 30), (150, 65), (50, 215)  # the greys of cells and of their background


def cell_data(folder, target, source=BRIGHT):
    for index in range(40):
        save(folder / "trainA" / f"{index}.png", cells(index, *source))
        save(folder / "trainB" / f"{index}.png", cells(100 + index, *target))
    return folder


def checkup_of(folder):
    dataset = Dataset.read(find_sources(folder), None, Display(quiet=True))
    return Validator(
        BatchLoader(dataset, tiny_config(), torch.device("cpu")), 32, torch.device("cpu")
    )


def correlation(translator, target):
    made = [translator(cells(seed, *BRIGHT)).image for seed in range(200, 205)]
    truths = [cells(seed, *target) for seed in range(200, 205)]
    return np.corrcoef(np.ravel(made), np.ravel(truths))[0, 1]


@pytest.mark.parametrize("target", [FAINT, DARK])
def test_cells_stay_cells_whether_or_not_the_contrast_reverses(tmp_path, run, capsys, target):
    translator = train_tiny(cell_data(tmp_path / "data", target), out=run, steps=400, quiet=False)
    assert correlation(translator, target) > 0.9
    choice, said = translator.card.choice, capsys.readouterr().err
    assert choice.faults == ()
    assert f"Kept the weights of step {choice.step}, which score {choice.score:.3f} " in said
    assert f"{choice.score:.3f}" in ugac.inspect(run)
    assert {row["step"]: row.get("score") for row in log_rows(run)}[choice.step] == choice.score


def test_photos_get_trials_only_where_a_tone_curve_comes_near(tmp_path):
    photo = tiny_config(preset="photo")
    assert wants_trials(photo, checkup_of(cell_data(tmp_path / "cells", DARK)))
    for index in range(40):
        save(
            tmp_path / "trainA" / f"{index}.png",
            np.random.default_rng(index).integers(0, 256, (32, 32), np.uint8),
        )
        save(tmp_path / "trainB" / f"{index}.png", discs(index))
    assert not wants_trials(photo, checkup_of(tmp_path))
    assert wants_trials(tiny_config(), checkup_of(tmp_path))


def test_the_user_may_fix_the_contrast(tmp_path, run):
    data = cell_data(tmp_path / "data", FAINT)
    translator = train_tiny(data, out=run, steps=20, settings={"contrast": "reversed"})
    assert correlation(translator, FAINT) < -0.8


def test_a_contrast_that_the_data_cannot_tell_is_in_doubt(tmp_path):
    validator = checkup_of(cell_data(tmp_path / "data", BRIGHT))
    right = dict(validator.sources)
    wrong = {name: (215 + 30) / 255 - windows for name, windows in right.items()}
    assert decide({"kept": right, "reversed": wrong}, validator) == ("kept", False)
    assert decide({"kept": wrong, "reversed": right}, validator) == ("reversed", False)
    assert not decide({"kept": right, "reversed": right}, validator)[1]
    for name in DIRECTIONS:  # half of the real windows are negatives
        validator.targets[name] = torch.cat([right[name], wrong[name]])
    assert decide({"kept": right, "reversed": wrong}, validator)[1]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda x: (215 - 165 * (255 * x - 30) / 185) / 255, None),
        (lambda x: 0 * x + 0.5, "same image"),
        (lambda x: x, "copies its input"),
        (lambda x: 3 * torch.rand_like(x), "does not look like"),
    ],
)
def test_the_checkup_names_each_fault(tmp_path, change, fault):
    validator = checkup_of(cell_data(tmp_path / "data", DARK))
    validation = validator.validate(validator.outputs({"a_to_b": Identity(change, 1)}))
    named = [text for bit, text in enumerate(FAULTS) if validation.faults >> bit & 1]
    assert [fault in text for text in named] == [True] * bool(fault)
    assert (validation.score > 0.5) == (fault is None)


def test_a_copy_is_no_fault_between_domains_that_look_alike(tmp_path):
    validator = checkup_of(cell_data(tmp_path / "data", BRIGHT))
    assert validator.validate(validator.sources).faults == 0


def test_a_run_that_fails_says_so_wherever_its_model_is_used(tmp_path, run, capsys):
    data = cell_data(tmp_path / "data", DARK)
    train_tiny(data, out=run, quiet=False)
    (fault,) = ugac.load(run).card.choice.faults
    assert f"Warning: {fault}" in capsys.readouterr().err
    ugac.translate(run, data / "trainA/0.png", out=tmp_path / "out")
    assert f"Warning: {fault}" in capsys.readouterr().err
    assert fault in ugac.inspect(run)


@pytest.mark.parametrize(
    ("structures", "faults", "kept"),
    [
        ([0.9, 0.5, 0.51, 0.508], [0, 0, 0, 0], 3),  # the first has not settled
        ([0.2, 0.9, 0.05], [0, 2, 0], 1),
        ([0.9, 0.9, 0.2], [2, 2, 0], 3),
    ],
)
def test_the_keeper_prefers_sound_then_good_weights(structures, faults, kept):
    best = BestWeights({"w": torch.zeros(1)})
    for step, (structure, fault) in enumerate(zip(structures, faults, strict=True), 1):
        best.offer(step, {"w": torch.tensor([step])}, Validation(structure, 0.2, fault), step > 1)
    assert best.step == best.weights["w"] == kept


@pytest.fixture
def wreck_at(monkeypatch):
    """Zero the generators and their average after the given steps."""
    original = TrainStep.__call__

    def arrange(steps):
        def call(step, inputs):
            report = original(step, inputs)
            if int(inputs.schedule[0]) + 1 in steps:
                for tensor in step.shipped.state_dict().values():
                    tensor.zero_()
                step.ema.restart()
            return report

        monkeypatch.setattr(TrainStep, "__call__", call)

    return arrange


def test_a_late_collapse_is_told_and_the_earlier_model_kept(tmp_path, run, wreck_at, capsys):
    data, options = cell_data(tmp_path / "data", DARK), {"settings": {"contrast": "reversed"}}
    wreck_at([120])
    translator = train_tiny(data, out=run, steps=120, quiet=False, **options)
    assert "Warning: the model collapsed by step 120" in capsys.readouterr().err
    assert (translator.card.choice.step, translator.card.steps_done) == (108, 120)
    assert correlation(translator, DARK) > 0.9
    (run / "model.safetensors").unlink()
    assert correlation(train_tiny(data, out=run, steps=120, **options), DARK) > 0.9


def test_a_run_recovers_from_a_collapse_and_resumes_exactly(tmp_path, run, wreck_at, at_step):
    data = cell_data(tmp_path / "data", DARK)
    options = {"steps": 160, "settings": {"contrast": "reversed"}}
    wreck_at([128])
    translator = train_tiny(data, out=tmp_path / "whole", **options)
    assert [row["kept_step"] for row in log_rows(tmp_path / "whole") if "score" in row] == [
        112,
        112,
        144,
        160,
    ]
    assert correlation(translator, DARK) > 0.9
    at_step([130], lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(Stopped):
        train_tiny(data, out=run, **options)
    at_step([], None)
    train_tiny(data, out=run, **options)
    assert_same_run(run, tmp_path / "whole")


def test_pairs_are_warped_together_and_get_no_new_colours():
    torch.manual_seed(0)
    picture = torch.tensor(np.float32(cells(0, *BRIGHT))).expand(8, 1, 32, 32)
    a, b = warp(torch.cat([picture, 255 - picture], 1), 1).unbind(1)
    assert torch.equal(a, 255 - b)
    assert torch.isin(a, picture).all()
    assert len({image.numpy().tobytes() for image in a}) == 8


def windows(pictures):
    return torch.tensor(np.float32(pictures))[:, None] / 255


def test_patches_tell_another_domain_from_another_sample():
    first, second = (windows([discs(seed) for seed in range(n, n + 64)]) for n in (0, 64))
    distance = PatchDistance(first)
    assert distance(first) == 0
    assert distance(second) < 0.4 < 1 < distance(windows([cells(n, 200, 30) for n in range(64)]))


def test_polarity_minds_reversal_more_than_blur_and_gain():
    real, other = (np.float32([cells(s, 200, 30) for s in range(n, n + 64)]) for n in (0, 64))
    distance = PolarityDistance(windows(real))
    young = 0.7 * gaussian_filter(other, (0, 0.6, 0.6))
    assert distance(windows(young)) < 0.7 * distance(windows(230 - other))


def test_gain_doubt_is_measured_on_the_training_images(tmp_path, run):
    rng = np.random.default_rng(0)
    for index in range(60):
        t1, t2 = phantom(rng)
        save(tmp_path / "a" / f"{index}.png", t1)
        save(tmp_path / "b" / f"{index}.png", np.uint16(t2 * np.exp(rng.uniform(-0.35, 0))))
    in_t1, in_t2 = train_tiny(tmp_path / "a", tmp_path / "b", out=run, steps=1).card.gain_doubt
    assert in_t1 < 0.05 < 0.08 < in_t2 < 0.13
