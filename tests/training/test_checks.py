"""The check after training, on models that are wrong on purpose."""

import numpy as np
import pytest
import torch
from helpers import Identity, cells, read_dataset, save, train_tiny
from scipy.ndimage import gaussian_filter

import ugac
from ugac.tools.phantom import phantom
from ugac.training import checks


def faults_of(dataset, change):
    generators = {"a_to_b": Identity(change, 1)}
    views = dataset.views(0, 1)
    found = checks.find_faults(generators, views, dataset.framing, 1, torch.device("cpu"))
    return [fault.removeprefix("From A to B, the model ") for fault in found]


def dataset_of(folder, a, b):
    for name, pictures in (("A", a), ("B", b)):
        for index, picture in enumerate(pictures):
            save(folder / name / f"{index:02}.png", picture)
    return read_dataset(folder)


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    """A data set of phantoms, and the right translation of its T1."""
    rng = np.random.default_rng(0)
    t1, t2 = np.array([phantom(rng, 64) for _ in range(48)]).swapaxes(0, 1)
    dataset = dataset_of(tmp_path_factory.mktemp("heads"), t1[:24], t2[24:])
    known, truth = (
        torch.tensor(side.domain.scale(x[:24]))[:, None]
        for side, x in ((dataset.a, t1), (dataset.b, t2))
    )
    return dataset, lambda x: truth[(known - x).abs().sum((1, 2, 3)).argmin(), None]


CENTRE = torch.tensor(np.hypot(*np.mgrid[-32:32, -32:32]) < 16)


@pytest.mark.parametrize(
    ("model", "fault"),
    [
        (lambda x, right: right, None),
        (lambda x, right: 0.9 * torch.tensor(gaussian_filter(right, 0.7, axes=(2, 3))), None),
        (lambda x, right: 0 * x + 0.3, checks.CONSTANT),
        (lambda x, right: x, checks.COPY),
        (lambda x, right: 0.7 * x.clamp_min(0) ** 0.7, checks.TONE_CURVE),
        (lambda x, right: (1.1 - x) * (20 * x - 1).clamp(0, 1), checks.TONE_CURVE),
        (lambda x, right: torch.where(CENTRE, 1 - right, right), checks.DISAGREES),
        (lambda x, right: right + 1, checks.UNLIKE),
    ],
)
def test_each_wrong_model_of_heads_is_named(heads, model, fault):
    dataset, right = heads
    assert faults_of(dataset, lambda x: model(x, right(x))) == ([fault] if fault else [])


@pytest.mark.parametrize(("noise", "faults"), [(0, []), (15, [checks.COPY])])
def test_between_like_domains_a_copy_is_wrong_only_if_it_keeps_noise(tmp_path, noise, faults):
    clean = np.array([cells(seed, 190, 70) for seed in range(60)])
    noisy = clean[:30] + np.random.default_rng(0).normal(0, noise, clean[:30].shape)
    dataset = dataset_of(tmp_path, np.uint8(noisy.clip(0, 255)), clean[30:])
    assert faults_of(dataset, lambda x: x) == faults


def test_a_run_that_fails_says_so_wherever_its_model_is_used(tmp_path, run, capsys):
    data, seeds = tmp_path / "data", range(12)
    dataset_of(data, [cells(n, 215, 30) for n in seeds], [cells(n, 10, 30) for n in seeds])
    train_tiny(data, out=run, steps=1, quiet=False)
    fault = ugac.load(run).card.faults[0]
    assert f"Warning: {fault}" in capsys.readouterr().err
    ugac.translate(run, data / "A/00.png", out=tmp_path / "out")
    assert f"Warning: {fault}" in capsys.readouterr().err
    assert fault in ugac.inspect(run)
