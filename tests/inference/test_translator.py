import json

import numpy as np
import pytest
import torch
from helpers import (
    GREY16,
    RGB8,
    Identity,
    blobs,
    identity_translator,
    random_generator,
    random_translator,
    with_card,
)
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import ugac
from ugac import UgacError
from ugac.data.normalization import Domain
from ugac.inference.tiling import TiledPredictor
from ugac.inference.tta import TestTimeAugmentation
from ugac.inference.uncertainty import Uncertainty
from ugac.nets.cascade import CascadeSettings
from ugac.nets.local import LocalSettings
from ugac.nets.resnet import ResNetSettings, UnitSettings

SCAN = blobs(0, (40, 28), top=65535, dtype=np.uint16)
NORMALIZING = [ResNetSettings(width=4, blocks=1, antialiased=True), UnitSettings(width=4, blocks=1)]
every_generator = pytest.mark.parametrize(
    "settings", [None, CascadeSettings(width=2), *NORMALIZING]
)


@pytest.mark.parametrize("shape", [(1, 1), (17, 19), (355, 32), (894, 1300)])
def test_any_size_comes_back_unshifted(shape):
    pixels = np.random.default_rng(0).integers(0, 65536, shape, np.uint16)
    np.testing.assert_allclose(identity_translator(GREY16)(pixels).image, pixels, atol=0.01)
    for settings in (None, NORMALIZING[0]):
        assert random_translator(settings=settings)(pixels).sigma.shape == shape


def test_results_are_in_the_targets_units():
    hounsfield = Domain(channels=1, dtype="int16", low=-1000, high=1000)
    translator = identity_translator(GREY16, hounsfield)
    result = translator(np.uint16([[0, 65535]]))
    np.testing.assert_allclose(result.image, [[-1000, 1000]])
    np.testing.assert_allclose(result.sigma, 200, rtol=1e-5)
    back = translator(np.int16([[0, 1000]]), reverse=True)
    np.testing.assert_allclose(back.image, [[32767.5, 65535]])
    np.testing.assert_allclose(back.sigma, 6553.5, rtol=1e-5)


def test_shapes_follow_the_targets_channels():
    translator = random_translator(GREY16, RGB8)
    colour = translator(SCAN)
    assert (colour.image.shape, colour.sigma.shape) == ((40, 28, 3), (40, 28))
    assert translator(colour.image, reverse=True).image.shape == (40, 28)
    assert random_translator()(SCAN[..., None]).image.shape == (40, 28, 1)


@given(
    st.tuples(st.integers(1, 4), st.integers(1, 70), st.integers(1, 70)),
    st.sampled_from([1, 4, 8]),
    st.integers(0, 9),
    st.sampled_from([1, 3]),
)
def test_tiling_an_identity_returns_its_input(shape, stride, reach, context):
    def same(tile):
        assert tile.shape[2] % stride == tile.shape[3] % stride == 0
        return tile

    generator = Identity(same, context)
    generator.stride, generator.reach = stride, reach
    pixels = np.random.default_rng(0).random((*shape, 2), np.float32)
    result = TiledPredictor(generator, TestTimeAugmentation((2, 3), slices=context), tile_side=16)(
        pixels
    ).image
    np.testing.assert_allclose(result, pixels, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "shape", "tolerance"),
    [
        (LocalSettings(widths=(8, 8)), (301, 410), 1e-5),
        (CascadeSettings(width=2), (20, 2100), 1 / 255),
        (CascadeSettings(width=2, length=1, levels=2), (20, 2100), 1e-4),
    ],
)
def test_tiles_of_half_blank_half_texture_equal_the_whole(settings, shape, tolerance):
    generator, tiles = random_generator(settings), []
    generator.register_forward_hook(lambda *_: tiles.append(1))
    pixels = np.random.default_rng(0).random((1, *shape, 1), np.float32)
    pixels[:, :, :200] = 0
    tta = TestTimeAugmentation(passes=5, dropout=settings.kind == "cascade")
    uncertainty = Uncertainty((-9, 9), with_cues=settings.kind == "local")
    whole, tiled = (
        TiledPredictor(generator, tta, uncertainty, side)(pixels) for side in (4096, 16)
    )
    assert len(tiles) > 18
    for name, values in whole.present().items():
        np.testing.assert_allclose(
            getattr(tiled, name), values, atol=2e-3 if name == "cues" else tolerance
        )


@pytest.mark.parametrize("settings", NORMALIZING)
@pytest.mark.parametrize(
    ("width", "mean_error"), [(1200, 1e-5), (33_000, 0.03)]
)  # the last is sampled
def test_tiles_share_the_statistics_of_the_whole_image(settings, width, mean_error):
    pixels = np.random.default_rng(0).integers(0, 65536, (32, width), np.uint16)
    pixels[:, : width // 2] = 0
    translator = random_translator(settings=settings)
    before = translator(SCAN).image
    tiled = translator(pixels).image / 65535
    with torch.no_grad():
        whole = random_generator(settings)(torch.tensor(pixels / 65535).float()[None, None]).mean
    assert np.abs(tiled - whole[0, 0].numpy()).mean() < mean_error
    # Blank stretches in a tile that is all blank, and in one that also holds texture.
    np.testing.assert_allclose(tiled[:, 100:108], tiled[:, width // 2 - 72 :][:, :8], atol=1e-5)
    np.testing.assert_array_equal(translator(SCAN).image, before)


def test_the_turned_view_is_averaged_in_place():
    unclipped = Domain(channels=1, dtype="float32", low=0, high=1)
    single = random_translator(GREY16, unclipped)
    double = with_card(single, flip_axes=(2, 3))
    turned = np.flip(single(np.flip(SCAN)).image)
    np.testing.assert_allclose(double(SCAN).image, (single(SCAN).image + turned) / 2, atol=1e-5)


def test_later_views_gain_and_lose_one_noise_and_leave_the_image_alone():
    seen = []
    translator = identity_translator(GREY16, change=lambda x: seen.append(x) or x.abs())
    assert not ugac.load(with_card(translator, flip_axes=(2,)), passes=4)(0 * SCAN).image.any()
    assert torch.equal(seen[2], -seen[3].flip(2))
    assert seen[2].std().item() == pytest.approx(0.02, rel=0.1)


@every_generator
def test_the_model_file_alone_translates_the_same(tmp_path, settings):
    translator = random_translator(GREY16, RGB8, settings)
    translator.save(tmp_path / "elsewhere" / "copy.safetensors")
    loaded = ugac.load(tmp_path / "elsewhere" / "copy.safetensors", device="cpu")
    for pixels, reverse in ((SCAN, False), (blobs(1, channels=3), True)):
        ours, theirs = (t(pixels, reverse=reverse) for t in (translator, loaded))
        np.testing.assert_array_equal(ours.image, theirs.image)
        np.testing.assert_array_equal(ours.sigma, theirs.sigma)


def test_bad_model_files_are_named(tmp_path):
    good = tmp_path / "good"
    random_translator().save(good)
    with safe_open(good, "pt") as file:
        assert file.metadata()["format_version"] == "3"
        header = json.loads(file.metadata()["ugac"])
    weights = load_file(good)
    (tmp_path / "cut").write_bytes(good.read_bytes()[:-9])
    save_file(weights, tmp_path / "foreign")
    save_file(weights, tmp_path / "newer", {"ugac": json.dumps(header | {"format_version": 4})})
    save_file({}, tmp_path / "hollow", {"ugac": json.dumps(header)})
    causes = {
        "absent": "does not exist",
        "cut": "is damaged",
        "foreign": "not written by ugac",
        "newer": "Upgrade ugac",
        "hollow": "is not a model",
    }
    for name, cause in causes.items():
        with pytest.raises(UgacError, match=f"{name}: .*{cause}"):
            ugac.load(tmp_path / name)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros(5), "H×W"),
        (np.zeros((0, 5)), "H×W"),
        (np.zeros((2, 8, 8, 1)), "H×W"),
        (np.zeros((3, 100, 100)), "channels last"),
        (np.full((8, 8), np.inf), "infinite"),
        (SCAN / 65535, "the input holds .* Rescale"),
        (np.zeros((5, 9, 9)), "translator.volume"),
        ("scan.png", "ugac.translate"),
    ],
)
def test_bad_arrays_are_refused(array, cause):
    with pytest.raises(UgacError, match=cause):
        random_translator()(array)
