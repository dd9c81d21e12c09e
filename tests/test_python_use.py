"""ugac within other people's code."""

import signal
from importlib.resources import files

import huggingface_hub
import numpy as np
import pytest
import torch
from helpers import (
    GREY16,
    RGB8,
    blobs,
    fill,
    identity_translator,
    log_rows,
    random_translator,
    save,
    train_tiny,
    with_card,
)
from scipy.stats import gennorm
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ugac
from ugac import UgacError
from ugac.data.normalization import Domain

SCAN = blobs(0, (19, 22), top=65535, dtype=np.uint16)


def test_the_package_is_typed_and_each_name_resolves():
    assert (files("ugac") / "py.typed").is_file()
    assert all(getattr(ugac, name).__name__ == name for name in ugac.__all__)


def test_a_tensor_translates_like_its_array():
    translator, tensor = random_translator(), torch.tensor(np.float32(SCAN), requires_grad=True)
    np.testing.assert_array_equal(translator(tensor).image, translator(SCAN).image)
    assert translator(tensor.bfloat16()).image.shape == SCAN.shape


@pytest.mark.parametrize(
    "source",
    [
        GREY16,
        GREY16.model_copy(update={"scaling": "per_image"}),
        Domain(channels=1, dtype="int16", low=-1024, high=2048, scaling="hounsfield"),
    ],
)
def test_the_module_equals_the_translator_and_has_gradients(source):
    translator = with_card(random_translator(source, RGB8), flip_axes=(2, 3))
    images = np.float32([SCAN / 20, SCAN / 40]) - 2000 * (source.scaling == "hounsfield")
    batch = torch.tensor(images[:, None], requires_grad=True)
    outputs = translator.module()(batch)
    for index, image in enumerate(images):
        made = outputs["image"][index].detach().permute(1, 2, 0)
        np.testing.assert_allclose(made, translator(image).image, atol=0.01)
        np.testing.assert_allclose(
            outputs["sigma"][index, 0].detach(), translator(image).sigma, 1e-3
        )
    (outputs["image"].sum() + outputs["sigma"].sum()).backward()
    assert batch.grad.isfinite().all()
    assert batch.grad.any()


def test_the_head_and_the_loss_learn_a_noise_level():
    torch.manual_seed(0)
    head, loss = ugac.GeneralizedGaussianHead(4, 2), ugac.GeneralizedGaussianLoss()
    features, target = torch.ones(8, 4, 16, 16), 0.3 + 0.2 * torch.randn(8, 2, 16, 16)
    optimizer = torch.optim.Adam(head.parameters(), 0.03)
    for _ in range(300):
        optimizer.zero_grad()
        loss(estimate := head(features), target).backward()
        optimizer.step()
    mean, alpha, beta = (values.detach() for values in estimate)
    assert (estimate.sigma.mean().item(), beta.mean().item()) == pytest.approx((0.2, 2), rel=0.1)
    likelihood = gennorm.logpdf(target, beta, mean, alpha).mean()
    assert loss(estimate, target).item() == pytest.approx(-likelihood - np.log(2), abs=1e-5)
    with pytest.raises(ValueError, match="the target is"):
        loss(estimate, target[:, :1])


def test_any_function_is_evaluated_like_the_same_model(tmp_path):
    for index in range(3):
        save(tmp_path / "a" / f"{index}.png", blobs(index, top=65535, dtype=np.uint16))
        save(tmp_path / "b" / f"{index}.png", 255 - blobs(index))
    folders, options = (tmp_path / "a", tmp_path / "b"), {"out": tmp_path / "out", "quiet": True}

    seen = []

    def negative(image):
        assert (image.shape, image.dtype) == ((32, 32), np.float32)
        seen.append(image)
        return 255 - torch.tensor(image, requires_grad=True) / 257

    metrics = ugac.evaluate(negative, *folders, **options)
    model = identity_translator(GREY16, RGB8.model_copy(update={"channels": 1}), lambda x: 1 - x)
    expected = ugac.evaluate(model, *folders, **options)
    np.testing.assert_array_equal(seen[0], blobs(0, top=65535, dtype=np.uint16))
    assert metrics["method"] == "negative"
    assert metrics["clean"]["psnr"] == pytest.approx(expected["clean"]["psnr"], abs=0.01)
    for kind, scores in expected["robustness"].items():
        assert metrics["robustness"][kind]["amse"] == pytest.approx(scores["amse"], rel=1e-3)
    with pytest.raises(UgacError, match=r"0\.png: the function returned .* \(31, 32\)"):
        ugac.evaluate(lambda image: image[1:], *folders, **options)


@pytest.mark.parametrize(
    ("name", "request_made"),
    [
        ("hf://lab/t1-t2", ("lab/t1-t2", "model.safetensors", None)),
        ("hf://lab/t1-t2@v2/more/a.safetensors", ("lab/t1-t2", "more/a.safetensors", "v2")),
        ("hf://lab/t1-t2@refs/pr/1", ("lab/t1-t2", "model.safetensors", "refs/pr/1")),
        ("hf://lab/t1-t2@my%2Fbranch/a", ("lab/t1-t2", "a", "my/branch")),
    ],
)
def test_only_a_name_with_the_prefix_goes_to_the_hub(tmp_path, monkeypatch, name, request_made):
    calls = []

    def download(repository, file, revision):
        calls.append((repository, file, revision))
        return tmp_path / "cached" if len(calls) == 1 else open(tmp_path / "absent")  # noqa: PTH123

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    random_translator().save(tmp_path / "cached")
    np.testing.assert_array_equal(
        ugac.load(name, device="cpu")(SCAN).image, random_translator()(SCAN).image
    )
    with pytest.raises(UgacError, match="does not exist"):
        ugac.load("lab/t1-t2")
    assert calls == [request_made]
    with pytest.raises(UgacError, match=r"hf://lab/t1-t2.*cannot fetch"):
        ugac.load(name)


def test_tensorboard_holds_the_log_of_a_resumed_run(data, run, at_step):
    options = {"out": run, "method": "cyclegan", "settings": {"runtime.tensorboard": True}}
    at_step([1], lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train_tiny(data, **options)
    at_step([], None)
    train_tiny(data, **options)
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("cycle")
    expected = {row["step"]: row["cycle"] for row in log_rows(run)}
    assert {event.step: event.value for event in events} == pytest.approx(expected)


def test_a_missing_extra_names_its_install_command(tmp_path, data, run, monkeypatch):
    monkeypatch.setattr("ugac.utils.extras.find_spec", lambda _: None)
    model, folders = random_translator(), (fill(tmp_path / "a"), fill(tmp_path / "b"))
    calls = {
        "onnx": lambda: ugac.export(model, out=tmp_path / "model.onnx"),
        "hub": lambda: ugac.load("hf://lab/t1-t2"),
        "viewer": lambda: ugac.view(model, browser=False),
        "tensorboard": lambda: train_tiny(data, out=run, settings={"runtime.tensorboard": True}),
        "realism": lambda: ugac.evaluate(model, *folders, out=tmp_path / "out", realism=True),
    }
    for extra, call in calls.items():
        with pytest.raises(UgacError, match=rf"pip install 'ugac\[{extra}\]'"):
            call()


@pytest.mark.parametrize("shape", [(8, 8), (1, 8, 8), (1, 8, 8, 1), (1, 3, 8, 8), (0, 1, 8, 8)])
def test_the_module_refuses_a_tensor_of_another_shape(shape):
    with pytest.raises(UgacError, match="Give N×1×H×W"):
        random_translator().module()(torch.ones(shape))


def test_a_picture_is_no_volume_and_rows_of_two_lengths_no_picture():
    with pytest.raises(UgacError, match="as one H×W×C image has"):
        random_translator().volume(np.ones((8, 8, 3), np.uint16))
    with pytest.raises(UgacError, match="differ in shape"):
        random_translator()([[1, 2], [3]])


def test_a_tilde_names_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    random_translator().save("~/model")
    fill(tmp_path / "in", 1)
    ugac.translate("~/model", "~/in", out="~/o")
    assert (tmp_path / "o/images/0.png").exists()
