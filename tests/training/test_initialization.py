"""Going on from a model, and the page that shows a run."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import fill, log_rows, train_tiny

import ugac

STORED = Path(__file__).parents[1] / "stored/format-1"
UNCHANGED = {"optimizer.rate": 1e-9, "optimizer.muon_rate": 0}


def go_on(*data, out, init, **options):
    options = {"steps": 1, "settings": UNCHANGED} | options
    return ugac.train(*data, out=out, init=init, device="cpu", quiet=True, **options)


@pytest.mark.parametrize("method", ["ugac-plus", "cut", "unit"])
def test_a_run_starts_with_the_models_translation(tmp_path, data, run, method):
    first = train_tiny(data, out=run, method=method, seed=5)
    other = [fill(tmp_path / name, seed=seed) for name, seed in (("a", 3), ("b", 4))]
    second = go_on(*other, out=tmp_path / "next", init=run)
    probe = np.random.default_rng(0).random((1, 32, 32, 1), np.float32)
    made = (each.images(probe, reverse=False) for each in (first, second))
    np.testing.assert_allclose(*made, atol=1e-4)
    assert second.card.method == method
    seen = (len(each.model.fingerprints["training"]) for each in (first, second))
    assert next(seen) < next(seen)


@pytest.mark.parametrize("kind", ["resnet", "unet"])
def test_an_imported_model_goes_on_as_a_cyclegan(tmp_path, run, kind):
    first = ugac.load(STORED / f"imported-{kind}.safetensors")
    channels = first.card.a.channels, first.card.b.channels
    folders = [fill(tmp_path / n, 3, channels=c) for n, c in zip("ab", channels, strict=True)]
    second = go_on(*folders, out=run, init=first)
    probe = np.random.default_rng(0).random((1, 64, 64, channels[0]), np.float32)
    made = (each.images(probe, reverse=False) for each in (first, ugac.load(run)))
    np.testing.assert_allclose(*made, atol=1e-4)
    assert second.card.method == "cyclegan"


def test_what_does_not_fit_the_model_is_named(tmp_path, data, run):
    first, out = train_tiny(data, out=run), tmp_path / "next"
    with pytest.raises(ugac.UgacError, match="have 3 and 1"):
        go_on(fill(tmp_path / "colour", channels=3), data / "trainB", out=out, init=first)
    with pytest.raises(ugac.UgacError, match="Leave out --method"):
        go_on(data, out=out, init=first, method="cyclegan")
    second = go_on(data, out=out, init=first)
    assert go_on(data, out=out, init=run).name == second.name
    with pytest.raises(ugac.UgacError, match="init was"):
        go_on(data, out=out, init=second)
    with pytest.raises(ugac.UgacError, match="Give that model as --init"):
        ugac.train(data, out=tmp_path / "third", config=out / "config.yaml")


def test_the_page_shows_all_of_a_resumed_run(tmp_path, data, at_step):
    def interrupt(_):
        raise KeyboardInterrupt

    run = tmp_path / "<i>run"
    options = {"out": run, "pairs": (data / "trainA", data / "trainA")}
    options["settings"] = {"runtime.checkpoint_seconds": 0}
    at_step([3], interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_tiny(data, **options)
    assert "refresh" in (run / "progress.html").read_text("utf-8")
    at_step([], None)
    train_tiny(data, **options)
    page = (run / "progress.html").read_text("utf-8")
    assert "&lt;i&gt;run: step 4 of 4" in page and "refresh" not in page
    assert f"pairs_psnr</code>: {log_rows(run)[-1]['pairs_psnr']:.4g}" in page
    assert {len(points.split()) for points in re.findall('points="(.*?)"', page)} == {4}
    assert [(run / name).exists() for name in re.findall('src="(.*?)"', page)] == [True, True]
    assert "Held out of A" in page
