"""Photos and label maps: recognizing classes, learning them without pairs, and their σ."""

import json
import signal
from dataclasses import replace

import imagecodecs
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import assert_same_run, blobs, pixels_of, save, train_tiny
from scipy.ndimage import gaussian_filter

import ugac
from ugac import UgacError
from ugac.data.label_maps import label_colours
from ugac.inference.tiling import TiledPredictor
from ugac.inference.translator import Translator
from ugac.methods.ugac_plus import features
from ugac.methods.ugac_plus.labelling import Moments
from ugac.nets import dinov2
from ugac.utils.errors import Stopped
from ugac.utils.progress import Display

# Sky, ground and things. A mean of the first two is the third, which regression would write.
COLOURS = np.uint8([(0, 0, 200), (200, 0, 0), (100, 0, 100)])
LOOKS = np.array([(200, 210, 230), (60, 110, 50), (170, 60, 40)])
PLAIN = {"loss.backbone": "none"}


def scene(seed, side=32):
    """Return a photo and its classes."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((side, side)) * 32 / side
    classes = np.uint8(y > rng.uniform(8, 20))
    for row, column in rng.uniform(3, 29, (2, 2)):
        classes[np.hypot(y - row, x - column) < 5] = 2
    photo = LOOKS[classes] * rng.uniform(0.85, 1.05) + rng.normal(0, 6, (side, side, 3))
    return np.uint8(photo.clip(0, 255)), classes


def scenes(root, seeds, shift=0, colours=COLOURS):
    """Write photos and labels; of other scenes, unless `shift` is zero."""
    for seed in seeds:
        save(root / "photos" / f"{seed}.png", scene(seed)[0])
        save(root / "labels" / f"{seed}.png", colours[scene(seed + shift)[1]])
    return root / "photos", root / "labels"


@pytest.fixture
def unpaired(tmp_path):
    return scenes(tmp_path, range(6), 100)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root = tmp_path_factory.mktemp("labels")
    settings = PLAIN | {"optimizer.rate": 0.01, "data.batch": 2}
    return train_tiny(*scenes(root, range(24), 100), out=root / "run", steps=60, settings=settings)


def test_a_thin_class_is_found_in_jpeg_files():
    colours = np.uint8([*COLOURS, (120, 250, 140)])
    images = []
    for seed in range(6):
        classes = scene(seed, 96)[1]
        classes[50 + seed : 59 + seed, 21:40] = 3
        images.append(
            np.int16(imagecodecs.jpeg_decode(imagecodecs.jpeg_encode(colours[classes], 85)))
        )
    found = np.array(label_colours(images))
    assert np.abs(found - sorted(colours.tolist())).max() < 20


@pytest.mark.parametrize("kind", ["photo", "smooth", "glass", "blocks"])
def test_other_pictures_are_no_label_maps(kind):
    def picture(seed):
        photo, classes = scene(seed, 64)
        return {
            "photo": photo,
            "smooth": gaussian_filter(photo, (4, 4, 0)),
            "glass": np.where(classes[..., None] == 2, photo, 255),
            "blocks": blobs(seed, (64, 64), 3),
        }[kind]

    assert label_colours([np.int16(picture(seed)) for seed in range(8)]) is None


def test_moments_count_neighbours_and_places():
    classes = np.stack([scene(seed, 8)[1] for seed in range(3)])
    shares = torch.eye(3)[classes.astype(int)].permute(0, 3, 1, 2)
    moments = Moments.of(shares, torch.zeros(3, 1, 8, 8))
    below = np.zeros((3, 3))
    np.add.at(below, (classes[:, :-1], classes[:, 1:]), 1)
    np.testing.assert_allclose(moments.neighbours[4], below / below.sum(), atol=1e-6)
    np.testing.assert_allclose(moments.places.sum(1), shares.mean((0, 2, 3)), atol=1e-6)


def test_classes_are_learned_without_pairs_and_sigma_tells_the_wrong_ones(model):
    photos, classes = zip(*map(scene, range(200, 208)), strict=True)
    results = [model(photo) for photo in photos]
    images, sigma = np.stack([x.image for x in results]), np.stack([x.sigma for x in results])
    assert set(map(tuple, images.reshape(-1, 3))) == set(map(tuple, COLOURS))
    wrong = (images != COLOURS[np.stack(classes)]).any(axis=3)
    assert wrong.mean() < 0.15
    assert 0 <= sigma.min() < sigma.max() <= 1
    assert sigma[wrong].mean() > 2 * sigma[~wrong].mean()
    assert results[0].alpha is None


def test_photos_are_painted_by_class(model):
    photo, classes = scene(200)
    painted = model(COLOURS[classes], reverse=True).image
    assert np.abs(painted - photo).mean() < 0.6 * np.abs(photo.mean((0, 1)) - photo).mean()
    np.testing.assert_array_equal(model(COLOURS[classes] + 9, reverse=True).image, painted)


@pytest.mark.parametrize("direction", ["a_to_b", "b_to_a"])
def test_tiles_equal_the_whole(model, direction):
    photo, classes = scene(0, 400)
    image = np.float32(photo if direction == "a_to_b" else COLOURS[classes])[None, :, :37] / 255
    generator = model.model.generators[direction]
    tiled, whole = (TiledPredictor(generator, tile_side=side) for side in (16, 512))
    assert len(tiled.tiling.tiles(400, 37)) > 1
    np.testing.assert_allclose(tiled(image).image, whole(image).image, atol=1e-5)


def test_files_and_exports_hold_the_same_classes(model, tmp_path):
    photo, expected = scene(200)[0], model(scene(200)[0])
    model.save(tmp_path / "model.safetensors")
    path = save(tmp_path / "in" / "photo.png", photo)
    ugac.translate(tmp_path / "model.safetensors", path, out=tmp_path / "out", quiet=True)
    np.testing.assert_array_equal(pixels_of(tmp_path / "out/images" / path.name), expected.image)
    ugac.export(model, out=tmp_path / "model.onnx", quiet=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    image, sigma = session.run(None, {"input": np.float32(photo).transpose(2, 0, 1)[None]})
    np.testing.assert_array_equal(image[0].transpose(1, 2, 0), expected.image)
    np.testing.assert_allclose(sigma[0, 0], expected.sigma, atol=1e-4)


def test_calibrated_sigma_averages_to_the_share_of_wrong_classes(model, tmp_path):
    folders = scenes(tmp_path, range(300, 312))
    unknown = Translator(replace(model.model, fingerprints={}))  # the scenes look much alike
    calibrated = ugac.calibrate(unknown, *folders, coverage=0.8, unchecked=True, quiet=True)
    photos, classes = zip(*map(scene, range(300, 312)), strict=True)
    results = [calibrated(photo) for photo in photos]
    wrong = (np.stack([x.image for x in results]) != COLOURS[np.stack(classes)]).any(axis=3)
    assert np.mean([x.sigma for x in results]) == pytest.approx(wrong.mean(), rel=0.2)
    assert results[0].lower is None
    assert calibrated(COLOURS[classes[0]], reverse=True).calibrated


def test_evaluate_scores_sigma_against_wrong_classes(model, tmp_path):
    folders = scenes(tmp_path, range(200, 204))
    ugac.evaluate(model, *folders, out=tmp_path / "out", damage="none", quiet=True)
    scores = json.loads((tmp_path / "out" / "metrics.json").read_text())["uncertainty"]
    told, found = np.square(scores["levels"][0]["model"]["reliability"]).mean(axis=0)
    results = [(model(photo), classes) for photo, classes in map(scene, range(200, 204))]
    wrong = [(x.image != COLOURS[classes]).any(axis=2) for x, classes in results]
    assert told == pytest.approx(np.mean([x.sigma for x, _ in results]), abs=0.02)
    assert found == pytest.approx(np.mean(wrong), abs=0.02)


def test_grey_class_numbers_in_a_train_with_pairs(tmp_path, run):
    photos, labels = scenes(tmp_path, range(4), colours=np.uint8([1, 4, 9]))
    model = train_tiny(labels, photos, out=run, pairs=(labels, photos), settings=PLAIN)
    assert model.card.a.palette == ((1,), (4,), (9,))
    assert set(np.unique(model(scene(9)[0], reverse=True).image)) <= {1, 4, 9}


def test_fitted_scaling_and_other_methods_read_colours_as_colours(unpaired, tmp_path):
    for method, settings in (("ugac-plus", {"data.scaling_b": "fitted"}), ("cyclegan", {})):
        model = train_tiny(
            *unpaired, out=tmp_path / method, method=method, steps=1, settings=settings
        )
        assert model.card.b.palette is None


def test_a_model_starts_a_run_only_on_its_own_classes(model, unpaired, tmp_path):
    again = train_tiny(*unpaired, out=tmp_path / "again", init=model, steps=1, settings=PLAIN)
    assert again.card.b.palette == model.card.b.palette
    others = scenes(tmp_path / "others", range(4), colours=255 - COLOURS)
    with pytest.raises(UgacError, match="other classes than the images of B"):
        train_tiny(*others, out=tmp_path / "run", init=model)


def test_a_run_resumes_without_its_backbone(unpaired, tmp_path, at_step):
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, patch_size=4)
    Dinov2Model(config).save_pretrained(tmp_path / "backbone")
    settings = {"loss.backbone": str(tmp_path / "backbone")}
    train_tiny(*unpaired, out=tmp_path / "whole", settings=settings)
    at_step([2], lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(Stopped):
        train_tiny(*unpaired, out=tmp_path / "resumed", settings=settings)
    at_step([], None)
    (tmp_path / "backbone" / "model.safetensors").unlink()
    train_tiny(*unpaired, out=tmp_path / "resumed", settings=settings)
    assert_same_run(tmp_path / "whole", tmp_path / "resumed")
    with pytest.raises(UgacError, match="backbone holds no DINOv2 model"):
        train_tiny(*unpaired, out=tmp_path / "broken", settings=settings)


def test_training_says_what_it_downloads_and_goes_on_without_it(monkeypatch, capsys):
    def unreachable(name, local):
        raise OSError

    monkeypatch.setattr(dinov2, "_load", unreachable)
    assert features.load_backbone(dinov2.DINOV2_SMALL, Display()) is None
    printed = " ".join("".join(capsys.readouterr()).split())
    assert "Downloading facebook/dinov2-small (88 MB)" in printed
    assert "Training without pretrained features" in printed


def test_a_mistyped_folder_is_not_taken_for_a_repository():
    with pytest.raises(UgacError, match="models/dino is no folder"):
        features.load_backbone("models/dino", Display())
