"""The flag on unfamiliar input."""

import csv

import numpy as np
import pytest
from helpers import (
    cells,
    save,
    trained_model,
)
from scipy.ndimage import gaussian_filter

import ugac
from ugac.data.perturbations import perturb
from ugac.data.sampling import ImageSlices
from ugac.inference.ood import OodDetector
from ugac.tools.phantom import phantom


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    """A model of phantoms whose T2 varies in gain, and pairs that it never saw."""
    folder, rng = tmp_path_factory.mktemp("heads"), np.random.default_rng(0)
    pairs = np.array([phantom(rng, 64) for _ in range(100)])
    pairs[:, 1] = pairs[:, 1] * np.exp(rng.uniform(-0.35, 0, (100, 1, 1)))
    for index, (t1, t2) in enumerate(pairs[:60]):
        save(folder / "trainA" / f"{index}.png", t1)
        save(folder / "trainB" / f"{index}.png", t2)
    trained_model(folder, out=folder / "run")
    return ugac.load(folder / "run", device="cpu"), pairs[60:]


def test_unfamiliar_input_is_flagged_and_clean_input_seldom(heads):
    translator, (t1, t2) = heads[0], heads[1].transpose(1, 0, 2, 3)

    def share(images, **options):
        return np.mean([translator(image, **options).flagged for image in images])

    assert share(t1) <= 0.1
    assert share(t2, reverse=True) <= 0.1
    assert share(t2) == share(t1, reverse=True) == 1
    assert share([np.tile(cells(n, 200, 30), (2, 2)) for n in range(5)]) == 1
    for kind in ("gaussian", "blur", "impulse", "stripes"):
        assert (
            share([65535 * perturb(x[..., None] / np.float32(65535), kind, 3, 0) for x in t1[:5]])
            == 1
        )
    assert share([0 * t1[0], t1[0, :3, :5]]) == 1


def test_a_volume_is_judged_by_its_slices_that_show_something(heads):
    translator, pairs = heads
    for domain in (0, 1):
        volume = np.pad(pairs[:6, domain], [(6, 6), (0, 0), (0, 0)])
        assert translator.volume(volume).flagged == bool(domain)


def test_the_other_contrast_is_flagged_where_windows_vary_more_than_the_contrasts():
    def volume(seed, thin_lines):
        rng = np.random.default_rng(seed)
        noise = gaussian_filter(rng.normal(size=(40, 48, 48)), (0, 3, 3))
        lines = np.abs(noise) < 0.015
        radii = np.linspace(8, 30, 40)[:, None, None]
        inside = np.hypot(*np.mgrid[-24:24, -24:24]) < radii
        tones = rng.uniform(0.3, 0.8, (40, 1, 1))
        return np.float32(inside * (tones + thin_lines * lines))[..., None]

    dark, bright = ([ImageSlices(volume(0, sign), np.arange(40))] for sign in (-0.1, 0.1))
    alone, told = (OodDetector.fit(dark, 32, others) for others in ((), bright))
    assert alone.unfamiliarity(volume(1, 0.1)) < 1
    assert told.unfamiliarity(volume(1, -0.1)) < 1 < told.unfamiliarity(volume(1, 0.1))
    assert not len(OodDetector.fit(dark, 32, dark).discriminant)


def test_the_summary_flags_and_labels_each_file(heads, tmp_path, capsys):
    translator, pairs = heads
    save(tmp_path / "in" / "t1.png", pairs[0, 0])
    save(tmp_path / "in" / "t2.png", pairs[0, 1])
    ugac.translate(translator, tmp_path / "in", out=tmp_path / "out")
    t1, t2 = csv.DictReader((tmp_path / "out" / "summary.csv").read_text().splitlines())
    assert (t1["flagged"], t2["flagged"], t1["calibrated"]) == ("false", "true", "false")
    assert float(t1["unfamiliarity"]) == pytest.approx(translator(pairs[0, 0]).unfamiliarity, 1e-4)
    said = capsys.readouterr().err
    assert "σ is not calibrated" in said
    assert "1 input(s), such as t2.png, are unlike the training images" in said
