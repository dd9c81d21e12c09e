import numpy as np
import onnxruntime
import pytest
import torch
from helpers import GREY16, RGB8, blobs, fill, random_translator, run_command, with_card
from scipy.special import gammaln

import ugac
from ugac import UgacError
from ugac.convert import onnx_export
from ugac.data.normalization import Domain
from ugac.nets.cascade import CascadeSettings
from ugac.nets.imported import ImportedUNetSettings
from ugac.nets.local import LocalSettings
from ugac.nets.resnet import ResNetSettings

LOCAL = LocalSettings(widths=(4, 4), blocks=(1, 0))
MR = Domain(channels=1, dtype="int16", low=0, high=900, scaling="per_image", volumes=True)
CT = Domain(channels=1, dtype="int16", low=-1024, high=2048, scaling="hounsfield", volumes=True)


def run(path, batch):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"input": np.float32(batch)}), strict=True))


def assert_matches(path, translator, names, **options):
    source, target = translator.domains(**options)
    for shape in ((64, 64), (37, 131), (8, 9)):
        pixels = blobs(1, (64, 132), source.channels, source.high, source.dtype)[
            : shape[0], : shape[1]
        ]
        outputs = run(path, np.atleast_3d(pixels).transpose(2, 0, 1)[None])
        assert list(outputs) == names
        for name, values in outputs.items():
            expected = np.atleast_3d(getattr(translator(pixels, **options), name)).transpose(
                2, 0, 1
            )
            np.testing.assert_allclose(values[0], expected, atol=1e-4 * target.span, strict=True)


def test_the_command_exports_a_calibrated_model_with_its_two_views(tmp_path):
    plain = random_translator(GREY16, RGB8, LOCAL)
    plain = with_card(plain, flip_axes=(2, 3), gain_deviation=(0.1, 0.1))
    folders = fill(tmp_path / "a", top=65535, dtype=np.uint16), fill(tmp_path / "b", channels=3)
    model, out = tmp_path / "model", tmp_path / "model.onnx"
    translator = ugac.calibrate(plain, *folders, out=model, unchecked=True, quiet=True)
    result = run_command("export", model, "--out", out)
    assert (result.returncode, len(result.stderr.splitlines())) == (0, 2)
    assert_matches(out, translator, ["image", "sigma", "lower", "upper"])
    assert onnxruntime.InferenceSession(out).get_inputs()[0].shape == [
        "batch",
        1,
        "height",
        "width",
    ]
    assert "error_model.weights" in translator.module().state_dict()
    assert b".py" not in out.read_bytes()


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        (CascadeSettings(width=2, length=1), ["image", "sigma"]),
        (ResNetSettings(width=2, blocks=1, antialiased=True, shrink=3), ["image"]),
        (ImportedUNetSettings(width=2, levels=5, norm="affine"), ["image"]),
    ],
)
def test_each_kind_of_generator_exports(tmp_path, settings, names):
    translator = with_card(random_translator(RGB8, GREY16, settings), heads="sigma" in names)
    ugac.export(translator, out=tmp_path / "model.onnx", reverse=True, quiet=True)
    assert_matches(tmp_path / "model.onnx", ugac.load(translator, passes=1), names, reverse=True)


def test_a_volumes_slices_are_the_batch_and_share_one_gain(tmp_path):
    translator = random_translator(MR, CT, LOCAL, slices=3)
    ugac.export(translator, out=tmp_path / "model.onnx", quiet=True)
    assert_matches(tmp_path / "model.onnx", translator, ["image", "sigma"])
    for depth in (2, 6):
        volume = np.stack([blobs(z, top=300 + 900 * z, dtype=np.int16) for z in range(depth)])
        exported = run(tmp_path / "model.onnx", volume[:, None])["image"][:, 0]
        np.testing.assert_allclose(exported, translator.volume(volume).image, atol=1e-4 * CT.span)


def test_the_stand_in_for_lgamma_matches_scipy():
    x = torch.linspace(0.4, 6, 200)  # from 1/β to 3/β
    np.testing.assert_allclose(onnx_export._lgamma(x), gammaln(x.double().numpy()), atol=1e-5)


def test_an_export_that_disagrees_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "_lgamma", lambda x: x)
    translator = random_translator(settings=LocalSettings(widths=(4,), blocks=(0,)))
    with pytest.raises(UgacError, match="differs from PyTorch"):
        ugac.export(translator, out=tmp_path / "model.onnx", quiet=True)
    with pytest.raises(UgacError, match=r"does not end in \.onnx"):
        ugac.export(translator, out=tmp_path / "model.safetensors")
    assert not any(tmp_path.iterdir())
