import os

import numpy as np
import pytest
import torch
from checkpoints import Checkpoint
from helpers import blobs, fill, run_command

import ugac
from ugac import UgacError
from ugac.convert.pth_file import read_state


def saved(path, state, **options):
    torch.save(state, path, **options)
    return path


def small_state(inputs=3, outputs=3, blocks=6):
    checkpoint = Checkpoint("instance")
    checkpoint.resnet(torch.rand(1, inputs, 16, 16), outputs, blocks)
    return checkpoint.state


@pytest.mark.parametrize("norm", ["instance", "old instance", "batch", "running batch", "none"])
@pytest.mark.parametrize(
    ("kind", "side", "options"),
    [
        ("resnet", 32, {"blocks": 9}),
        ("resnet", 32, {"blocks": 6, "dropout": True}),
        ("resnet", 32, {"blocks": 9, "down": True, "up": True}),
        ("resnet", 32, {"blocks": 6, "down": True}),
        ("resnet", 32, {"blocks": 6, "up": True}),
        ("unet", 128, {"levels": 7}),
        ("unet", 256, {"levels": 8}),
    ],
)
def test_an_imported_generator_computes_the_same(tmp_path, kind, side, options, norm):
    running, pixels = "running" in norm, blobs(0, (side, side), 3)
    checkpoint = Checkpoint(norm.removeprefix("running "), running)
    x = torch.tensor(pixels).permute(2, 0, 1)[None] / 127.5 - 1
    expected = getattr(checkpoint, kind)(x, 1, **options)[0, 0]
    file, out = saved(tmp_path / "g.pth", checkpoint.state), tmp_path / "model"
    ugac.import_model(file, out=out, running_statistics=running, quiet=True)
    translator = ugac.load(out, device="cpu")
    np.testing.assert_allclose(translator(pixels).image / 127.5 - 1, expected, atol=1e-4)
    assert translator(pixels[:17, :19]).image.shape == (17, 19)


def test_the_command_imports_both_ways_for_translate_and_evaluate(tmp_path):
    wrapped = {f"module.{key}": value for key, value in small_state(3, 1).items()}
    there = saved(tmp_path / "A.pth", wrapped, _use_new_zipfile_serialization=False)
    back, out = saved(tmp_path / "B.pth", small_state(1, 3)), tmp_path / "old.safetensors"
    assert run_command("import", there, "--back", back, "--out", out).returncode == 0
    assert ugac.load(out)(blobs(0), reverse=True).image.shape == (32, 32, 3)
    assert "imported-resnet" in ugac.inspect(out)
    folders = fill(tmp_path / "a", 2, channels=3), fill(tmp_path / "b", 2)
    metrics = ugac.evaluate(out, *folders, out=tmp_path / "report", quiet=True)
    assert metrics["robustness"]["gaussian"]["amse"] > 0
    with pytest.raises(UgacError, match="would be lost"):
        ugac.import_model(there, out=out)
    with pytest.raises(UgacError, match="not the reverse generator"):
        ugac.import_model(there, back=saved(tmp_path / "C.pth", {"state_dict": small_state(3, 1)}))
    with pytest.raises(UgacError, match="both directions"):
        ugac.import_model(there, back=there)


@pytest.mark.parametrize(("kind", "options"), [("resnet", {"blocks": 1}), ("unet", {"levels": 8})])
def test_a_large_photo_is_normalized_as_a_whole(tmp_path, kind, options):
    pixels, checkpoint = blobs(0, (768, 1792), 3), Checkpoint("instance")
    pixels[:, 300:500] //= 9
    x = torch.tensor(pixels).permute(2, 0, 1)[None].contiguous() / 127.5 - 1
    expected = getattr(checkpoint, kind)(x, 1, **options)[0, 0]
    translator = ugac.import_model(saved(tmp_path / "g.pth", checkpoint.state), quiet=True)
    np.testing.assert_allclose(translator(pixels).image / 127.5 - 1, expected, atol=1e-3)


def test_a_pickle_that_holds_code_is_refused_unexecuted(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for legacy in (False, True):
        state = {"model.1.weight": MakesAFolder()}
        file = saved(tmp_path / "g.pth", state, _use_new_zipfile_serialization=not legacy)
        with pytest.raises(UgacError, match=r"g\.pth: holds code"):
            ugac.import_model(file)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (
            {f"model.{n}.weight": torch.ones(8, 8, 4, 4) for n in (0, 2, 5, 8, 11)},
            "is not a ResNet",
        ),
        ({"mlp_0.0.weight": torch.ones(8, 8)}, "is not a ResNet"),
        ({}, "is not a ResNet"),
        (torch.ones(3), "is not a ResNet"),
        (small_state() | {"model.4.weight": torch.ones(8, 5, 3, 3)}, "is not a ResNet"),
        (small_state() | {"model.1.bias": torch.full((4,), torch.nan)}, "NaN"),
    ],
)
def test_other_files_are_refused_with_the_cause(tmp_path, state, cause):
    file = saved(tmp_path / "g.pth", state)
    with pytest.raises(UgacError, match=cause):
        ugac.import_model(file)
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(UgacError, match="is damaged"):
        ugac.import_model(file)


def test_the_format_before_pytorch_1_6_gives_what_was_saved(tmp_path):
    base = torch.rand(6, 8)
    state = {
        "turned": base.T,
        "part": base[2:, 1::2],
        "half": torch.nn.Parameter(base.half()),
        "count": torch.tensor(7),
    }
    file = saved(tmp_path / "g.pth", {"state_dict": state}, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_state(file), state, rtol=0, atol=0)
    for length in range(0, len(whole := file.read_bytes()), 37):
        file.write_bytes(whole[:length])
        with pytest.raises(UgacError, match=r"is damaged|holds code"):
            ugac.import_model(file)
