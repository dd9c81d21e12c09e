import os

import numpy as np
import pytest
import torch
import yaml
from helpers import (
    assert_same_run,
    blobs,
    fill,
    log_rows,
    run_command,
    save,
    tiny_arguments,
    tiny_config,
    train_tiny,
)

import ugac
from ugac import UgacError
from ugac.data.dataset import Dataset, DomainImages
from ugac.data.normalization import Domain
from ugac.data.sampling import ImageSlices
from ugac.data.subjects import Subjects
from ugac.methods import METHODS
from ugac.training.config import merge_settings
from ugac.training.execution import pick_dtype
from ugac.training.presets import resolve_config


def planned(overrides, device="cpu", channels=1, side=256, count=400):
    domain = Domain(channels=channels, dtype="uint8", low=0, high=255)
    images = DomainImages(
        domain,
        [ImageSlices(np.zeros((1, side, side, channels), np.uint8))] * count,
        Subjects({}, ""),
    )
    return resolve_config(overrides, Dataset(images, images, []), torch.device(device))


@pytest.mark.parametrize(
    ("situation", "choice"),
    [
        ({"side": 70, "count": 200}, ("scan", "small", 64, True)),
        ({"side": 17, "count": 2}, ("scan", "small", 32, True)),
        ({"channels": 3}, ("photo", "small", 64, False)),
        ({"channels": 3, "device": "cuda"}, ("photo", "full", 128, False)),
    ],
)
def test_defaults_follow_the_data_and_the_device(situation, choice):
    config = planned({}, **situation)
    assert (config.preset, config.size, config.data.crop, config.data.flip_vertical) == choice
    assert config.method == "ugac-plus"


def test_more_data_gets_a_longer_run():
    assert planned({}, "cuda", count=200).steps < planned({}, "cuda", count=1000).steps


def test_the_paper_preset_has_the_printed_settings():
    expected = {
        "method": "ugac",
        "steps": 1000 * 380 // 4,
        "pool": 20,
        "data.crop": 256,
        "data.batch": 4,
        "data.flip_vertical": True,
        "generator.width": 64,
        "generator.length": 2,
        "discriminator.width": 64,
        "discriminator.norm": "batch",
        "loss.cycle_weight": 10,
        "loss.adversarial_weight": 2,
        "optimizer.rate": 2e-4,
        "optimizer.betas": [0.9, 0.99],
        "optimizer.average_share": 0,
    }
    assert planned({"preset": "paper"}, channels=3).flat().items() >= expected.items()


def test_a_method_takes_the_other_generator():
    assert planned({"method": "ugac", "generator.kind": "local"}).generator.kind == "local"
    assert planned({"method": "ugac-plus", "preset": "paper"}).generator.width == 64


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("cyclegan", {"loss.cycle_weight": 10, "loss.identity_weight": 5, "pool": 50}),
        ("distancegan", {"data.batch": 2, "generator.blocks": 9, "discriminator.init": "normal"}),
        ("gcgan", {"optimizer.rate": 2e-4, "optimizer.betas": [0.5, 0.999], "data.batch": 1}),
        ("unit", {"optimizer.rate": 1e-4, "optimizer.schedule": "halving", "pool": 0}),
        ("cut", {"generator.antialiased": True, "generator.init": "xavier", "pool": 0}),
        ("fastcut", {"loss.contrast_weight": 10, "optimizer.steady_share": 0.75}),
    ],
)
def test_a_baseline_defaults_to_its_authors_setup(method, expected):
    flat = planned({"method": method}, "cuda", channels=3).flat()
    assert flat.items() >= (expected | {"generator.width": 64, "discriminator.width": 64}).items()


@pytest.mark.parametrize("method", METHODS)
def test_the_paper_preset_gives_all_but_unit_the_same_networks(method):
    config, paper = (planned({"preset": "paper", "method": name}) for name in (method, "ugac"))
    same = (config.generator, config.discriminator) == (paper.generator, paper.discriminator)
    assert same == (method != "unit")
    assert config.optimizer.rate_factor(500, 1000) == pytest.approx(0.5)
    assert (config.data, config.optimizer.betas) == (paper.data, paper.optimizer.betas)


def test_swap_exchanges_the_domains(tmp_path, data, run):
    train_tiny(data, out=run, swap=True)
    train_tiny(data / "trainB", data / "trainA", out=tmp_path / "by-hand")
    assert_same_run(run, tmp_path / "by-hand")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"optimiser.rate": 1}, "no setting optimiser"),
        ({"loss.cycle": 1}, "no setting loss.cycle"),
        ({"generator.width": 8}, "no setting generator.width"),
        ({"method": "unit", "discriminator.norm": "batch"}, "discriminator.kind multiscale"),
        ({"discriminator.width": 0}, "discriminator.width cannot be 0"),
        ({"seed.value": 1}, "seed"),
        ({"data": 3}, "data is a group"),
        ({"data.crop": 50}, "data.crop cannot be 50"),
        ({"optimizer.rate": float("nan")}, "optimizer.rate cannot be nan"),
        ({"generator.kind": "vit"}, "generator.kind cannot be 'vit'"),
        ({"generator.widths": [8]}, "one entry for each level"),
        ({"method": "pix2pix"}, "Choose one of: ugac-plus, ugac"),
        ({"preset": "mri"}, "preset cannot be 'mri'"),
        ({"steps": 0}, "steps cannot be 0"),
    ],
)
def test_a_bad_setting_is_named(overrides, message):
    with pytest.raises(UgacError, match=message):
        planned(overrides)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_options_override_settings_which_override_the_file(tmp_path, encoding):
    file = tmp_path / "config.yaml"
    file.write_text("seed: 1\r\nsteps: 9\r\npool: 1\r\nloss:\r\noptimizer: {rate: 1e-3}", encoding)
    config = planned(
        merge_settings(file, {"seed": 2, "pool": 2}, {"seed": 3, "minutes": 5, "size": None})
    )
    assert (config.seed, config.pool, config.minutes, config.optimizer.rate) == (3, 2, 5, 1e-3)
    assert config.steps is None


@pytest.mark.parametrize(
    ("text", "message"),
    [("seed: 1\nseed: 2", "seed is given twice"), ("seed: [", "line 1"), ("- 1", "no settings")],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UgacError, match=f"mine.yaml.*{message}"):
        merge_settings(tmp_path / "mine.yaml", {}, {})


def test_a_size_that_the_file_would_override_is_refused(tmp_path):
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(planned({}).model_dump(mode="json")))
    with pytest.raises(UgacError, match="spells out the settings of size small"):
        merge_settings(tmp_path / "run.yaml", {}, {"size": "full"})


def test_a_cpu_run_without_a_length_takes_a_quarter_of_an_hour_and_says_so(
    data, run, monkeypatch, capsys
):
    assert (planned({}).minutes, planned({}).steps, planned({}, "cuda").minutes) == (15, None, None)
    monkeypatch.setattr("ugac.training.presets.CPU_MINUTES", 0.01)
    steps = train_tiny(data, out=run, steps=None, quiet=False).card.steps_done
    assert "will take about 0.01 minutes. --minutes or --steps" in capsys.readouterr().err
    assert train_tiny(data, out=run, steps=None).card.steps_done == steps


def test_minutes_become_stored_steps_that_repeat_the_run(tmp_path, data, run):
    train_tiny(data, out=run, steps=None, minutes=0.01)
    assert yaml.safe_load((run / "config.yaml").read_text())["steps"] == log_rows(run)[-1]["step"]
    train_tiny(data, out=run, steps=None, minutes=0.01)
    ugac.train(data, out=tmp_path / "again", config=run / "config.yaml", device="cpu", quiet=True)
    assert_same_run(run, tmp_path / "again")


def test_seeds_differ_and_the_callers_random_state_is_kept(tmp_path, data):
    state = torch.get_rng_state()
    first, second = (train_tiny(data, out=tmp_path / str(s), seed=s)(blobs(0)) for s in (0, 1))
    assert not np.array_equal(first.sigma, second.sigma)
    assert torch.equal(torch.get_rng_state(), state)


def test_twelve_bit_data_trains_like_full_range_data(tmp_path):
    results = []
    for gain in (1, 16):
        for index in range(8):
            pixels = blobs(index, top=4095, dtype=np.uint16) * gain
            save(tmp_path / f"{gain}/train{'AB'[index % 2]}/{index}.png", pixels)
        translator = train_tiny(tmp_path / str(gain), out=tmp_path / f"run{gain}")
        results.append(translator(pixels).sigma / gain)
    np.testing.assert_array_equal(*results)


def test_images_of_mixed_sizes_train(data, run):
    for index, shape in enumerate([(17, 19), (355, 32), (5, 90)]):
        save(data / "trainA" / f"odd{index}.png", blobs(index, shape))
    assert train_tiny(data, out=run, steps=10).card.steps_done == 10


def test_pairs_add_a_term_or_are_refused(tmp_path, data, run):
    pairs = fill(tmp_path / "pa", 2), fill(tmp_path / "pb", 2)
    with pytest.raises(UgacError, match="cannot use true pairs"):
        train_tiny(data, out=run, pairs=pairs, method="ugac")
    train_tiny(data, out=run, pairs=pairs)
    assert log_rows(run)[0]["pairs"] != 0


def test_a_cpu_without_bfloat16_trains_in_float32(data, run, monkeypatch, capsys):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert pick_dtype(tiny_config(), torch.device("cpu")) == torch.float32
    train_tiny(data, out=run, quiet=False)
    assert "(cpu, float32, eager)" in capsys.readouterr().err


def test_a_machine_without_a_compiler_trains_the_same_as_eager(tmp_path, data, run):
    missing = {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    arguments = ["--steps", 4, "--set", "runtime.compile=true", *tiny_arguments()]
    result = run_command("train", data, "--out", run, *arguments, env=os.environ | missing)
    assert result.returncode == 0
    assert "Training without compilation" in result.stderr
    assert "Traceback" not in result.stderr
    train_tiny(data, out=tmp_path / "eager")
    assert_same_run(run, tmp_path / "eager")
