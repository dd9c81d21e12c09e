import numpy as np
import pytest
import torch
from helpers import blobs, read_dataset, save
from hypothesis import given
from hypothesis import strategies as st

from ugac.data.augmentation import augment, corrupt, pink_noise
from ugac.data.sampling import CropSampler, ImageSlices


@given(st.lists(st.tuples(st.integers(1, 20), st.integers(1, 20)), min_size=1, max_size=4))
def test_windows_of_any_image_are_square_and_hold_only_its_pixels(shapes):
    images = [
        ImageSlices(np.full((1, *shape, 2), index, np.float32))
        for index, shape in enumerate(shapes)
    ]
    batch = CropSampler(images, 8).random(len(images), np.random.default_rng(0))
    assert batch.shape == (len(images), 2, 8, 8)
    assert sorted(window.unique().item() for window in batch) == list(range(len(images)))


def test_windows_reach_every_position():
    image = ImageSlices(np.arange(25, dtype=np.float32).reshape(1, 5, 5, 1))
    corners = CropSampler([image], 4).random(100, np.random.default_rng(0))[:, 0, 0, 0]
    assert corners.unique().tolist() == [0, 1, 5, 6]


def test_windows_of_a_volume_hold_allowed_slices_between_their_neighbours():
    volume = np.arange(20, dtype=np.float32).reshape(10, 1, 1, 2) + np.eye(4)[..., None] * 100
    windows = CropSampler([ImageSlices(volume, np.array([0, 5]))], 4, context=3)
    drawn = windows.random(40, np.random.default_rng(0))[:, :, 0, 1].unique(dim=0)
    assert drawn.tolist() == [[0, 1, 0, 1, 2, 3], [8, 9, 10, 11, 12, 13]]


def test_calibrated_units_meet_no_gain_and_no_offset():
    torch.manual_seed(0)
    images = torch.full((256, 1, 64, 64), 0.5)
    plain, calibrated = (corrupt(images, free).flatten(1).median(1)[0] - 0.5 for free in (1, 0))
    assert calibrated.abs().median() < 0.005
    assert plain.abs().median() > 0.04


def test_augmentation_keeps_values_and_moves_channels_together():
    torch.manual_seed(0)
    images = torch.arange(256.0).view(16, 16).expand(32, 2, 16, 16)
    result = augment(images, 0.3, True, False)
    assert torch.equal(result[:, 0], result[:, 1])
    assert torch.equal(result, result.round())
    assert (result.diff(dim=2) >= 0).all()  # never upside down
    assert 8 < (result[:, 0, 0, 0] > result[:, 0, 0, -1]).sum() < 24
    assert min(len(image.unique()) for image in result) < 200


def test_corruption_varies_from_slight_to_heavy():
    torch.manual_seed(0)
    images = torch.full((256, 3, 16, 16), 0.5)
    errors = (corrupt(images) - images).square().mean((1, 2, 3)).sqrt()
    assert errors.min() < 0.02
    assert 0.3 < errors.max() < 0.7


def glass_with_tissue(side, tissue, seed=0):
    slide = np.random.default_rng(seed).integers(240, 246, (side, side), np.uint8)
    slide[60 : 60 + tissue, 90 : 90 + tissue] = blobs(seed, (tissue, tissue), top=180)
    return slide


def tissue_shares(sampler):
    windows = sampler.random(200, np.random.default_rng(0))
    return (windows < 0.9).float().mean((1, 2, 3))


def test_windows_of_slides_hold_tissue_and_now_and_then_glass(tmp_path):
    for name, tissue in ("a", 120), ("b", 320):  # 3.5% and 25%
        save(tmp_path / name / "0.png", glass_with_tissue(640, tissue))
    dataset = read_dataset(tmp_path / "a", tmp_path / "b")
    assert not dataset.framing.objects
    for name in "ab":
        shares = tissue_shares(dataset.samplers(0, 1, 32)[name])
        assert shares.mean() > 0.75
        assert 0.02 < (shares == 0).float().mean() < 0.15


def test_tiles_of_glass_are_drawn_seldom(tmp_path, data):
    for index in range(100):
        tile = blobs(index, top=180) if index < 10 else glass_with_tissue(100, 8, index)[:32, :32]
        save(tmp_path / "tiles" / f"{index}.png", tile)
    sampler = read_dataset(tmp_path / "tiles", data / "trainB").samplers(0, 1, 32)["a"]
    assert 0.85 < tissue_shares(sampler).mean() < 0.97


def test_pink_noise_has_unit_variance_and_reaches_as_far_as_its_largest_cell():
    torch.manual_seed(0)
    fine, coarse = (pink_noise(torch.empty(64, 3, 64, 64), cell) for cell in (2, 16))
    assert float(fine.std()) == pytest.approx(1, abs=0.08)
    assert float(coarse.std()) == pytest.approx(1, abs=0.08)
    assert abs((fine[..., 8:] * fine[..., :-8]).mean()) < 0.02
    assert (coarse[..., 8:] * coarse[..., :-8]).mean() > 0.1
