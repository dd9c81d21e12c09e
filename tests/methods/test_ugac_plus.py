"""The stages of the default method, on generated images whose right translation is known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import assert_same_run, cells, read_dataset, save, tiny_config, tiny_method, train_tiny
from scipy.ndimage import binary_erosion, gaussian_filter
from scipy.spatial import KDTree

import ugac
from ugac.data.augmentation import places, random_windows, sample_at
from ugac.data.framing import Framing
from ugac.methods.base import Batch
from ugac.methods.ugac_plus import UgacPlus
from ugac.methods.ugac_plus.correspondence import (
    Coarse,
    block_moments,
    choose_mapping,
    differ_in_texture,
    match_domains,
    patch_distance,
)
from ugac.methods.ugac_plus.matching import edge_features, match_patches, nearest
from ugac.methods.ugac_plus.teacher import TeacherFit, ToneCurves, fit_teachers
from ugac.tools.phantom import phantom
from ugac.utils.threads import torch_threads

BRIGHT, FAINT, DARK = (215, 30), (150, 65), (50, 215)  # the greys of cells and of their background
TEXTURE = Framing(32, 32, objects=False)
OBJECTS = Framing(64, 64, objects=True, flip_vertical=False)


def tensor(pictures, top=255):
    return torch.tensor(np.float32(pictures))[:, None] / top


def cell_images(first, greys, count=40):
    return tensor([cells(seed, *greys) for seed in range(first, first + count)])


def head_images(seed, count=32):
    rng = np.random.default_rng(seed)
    return tensor([phantom(rng, 64) for _ in range(count)], 65535).unbind(2)


def mapping_of(a, b, framing, pairs=None):
    torch.manual_seed(0)
    both = Coarse.of(a, framing), Coarse.of(b, framing)
    return choose_mapping(*both, (block_moments(a), block_moments(b)), framing, pairs)


def correlation(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


@pytest.mark.parametrize(("count", "share"), [(2000, 0.999), (30_000, 0.9)])
def test_the_search_finds_what_a_tree_does(count, share):
    torch.manual_seed(0)
    keys, queries = torch.randn(count, 6), torch.randn(1000, 6)
    assert (nearest(queries, keys).numpy() == KDTree(keys).query(queries)[1]).mean() > share


def test_patches_that_are_matched_by_edges_bring_their_own_contrast():
    torch.manual_seed(0)
    t1, t2 = head_images(0, 4)
    torch.testing.assert_close(edge_features(t1), edge_features(0.9 - 0.5 * t1), atol=1e-3, rtol=0)
    made = match_patches(edge_features(t1), edge_features(1 - t1), t2, torch.ones_like(t1), 8)
    assert correlation(made, t2) > 0.9


@pytest.mark.parametrize(
    ("greys", "mapping"), [(BRIGHT, "same"), (FAINT, "kept"), (DARK, "reversed")]
)
def test_cells_tell_their_mapping(greys, mapping):
    assert mapping_of(cell_images(0, BRIGHT), cell_images(100, greys), TEXTURE) == (mapping, False)


def test_heads_are_matched_by_structure_unless_only_noise_tells_them_apart():
    (t1, _), (other_t1, t2) = head_images(0), head_images(1)
    assert mapping_of(t1, t2, OBJECTS) == ("structure", False)
    assert mapping_of(t1 + 0.02 * torch.randn_like(t1), other_t1, OBJECTS) == ("same", False)


def test_a_texture_that_looks_like_its_negative_is_in_doubt_until_a_pair_tells():
    noise = np.random.default_rng(0).standard_normal((2, 128, 32, 32))
    a, b = (tensor(x, 1) for x in gaussian_filter(noise, 1.5, mode="wrap", axes=(2, 3)))
    a, b = 0.5 + 0.5 * a, 0.6 + 0.1 * b
    assert mapping_of(a, b, TEXTURE)[1]
    assert mapping_of(a, b, TEXTURE, (a[:1], 1 - a[:1])) == ("reversed", False)


def test_glass_stays_glass_where_most_views_are_all_tissue():
    torch.manual_seed(0)
    a, b = cell_images(0, (60, 160)), cell_images(100, (90, 180))
    a[:8], b[:8] = 0.95, 0.95
    matched, _ = match_domains(Coarse.of(a, TEXTURE), Coarse.of(b, TEXTURE), TEXTURE, "kept", None)
    assert matched[:8].mean().item() == pytest.approx(0.95, abs=0.02)
    assert matched[8:].mean().item() == pytest.approx(b[8:].mean().item(), abs=0.03)


def test_only_a_flat_domain_beside_a_textured_one_differs_in_texture():
    torch.manual_seed(0)
    textured, flat = torch.rand(8, 1, 64, 64), torch.full((8, 1, 64, 64), 0.3)
    flat[..., 30:34] = 1
    a, faint, b = (Coarse.of(x, TEXTURE) for x in (textured, 1 - textured / 10, flat))
    assert differ_in_texture(a, b) and differ_in_texture(b, a)
    assert not differ_in_texture(a, faint) and not differ_in_texture(b, b)


def test_the_patch_distance_tells_another_domain_from_another_sample():
    real = cell_images(0, BRIGHT)
    assert patch_distance(real, real) < 0.03
    assert patch_distance(cell_images(100, BRIGHT), real) < 0.1
    assert patch_distance(cell_images(100, FAINT), real) > 0.3


def cell_data(folder, target):
    for index in range(24):
        save(folder / "trainA" / f"{index}.png", cells(index, *BRIGHT))
        save(folder / "trainB" / f"{index}.png", cells(100 + index, *target))
    return folder


@pytest.mark.parametrize(("target", "asked", "sign"), [(DARK, "auto", 1), (FAINT, "reversed", -1)])
def test_a_short_run_has_the_mapping_of_the_data_or_of_the_user(tmp_path, run, target, asked, sign):
    data, settings = cell_data(tmp_path / "data", target), {"loss.mapping": asked}
    translator = train_tiny(data, out=run, steps=60, settings=settings)
    made = [translator(cells(seed, *BRIGHT)).image for seed in range(200, 205)]
    assert sign * correlation(made, [cells(seed, *target) for seed in range(200, 205)]) > 0.8


def test_a_short_run_reverses_the_brain_and_keeps_the_skull_dark(tmp_path, run):
    rng = np.random.default_rng(0)
    for index in range(24):
        save(tmp_path / "data/A" / f"{index}.png", phantom(rng, 64)[0])
        save(tmp_path / "data/B" / f"{index}.png", phantom(rng, 64)[1])
    translator = train_tiny(tmp_path / "data", out=run, steps=100)
    t1, t2 = phantom(rng, 64)
    made, brain = translator(t1).image, binary_erosion(t1 > 3000, iterations=8)
    assert correlation(t1[brain], t2[brain]) < -0.7 < 0.6 < correlation(made[brain], t2[brain])
    assert correlation(made, t2) > 0.8
    assert translator.card.faults == ()


def test_a_denoiser_learns_from_the_noise_of_the_other_domain(tmp_path, run):
    rng = np.random.default_rng(0)
    clean = 128 + 600 * gaussian_filter(
        rng.standard_normal((65, 32, 32)), 4, mode="wrap", axes=(1, 2)
    )
    noisy = clean + rng.normal(0, 25, clean.shape)
    for index in range(32):
        save(tmp_path / "data/A" / f"{index}.png", np.uint8(noisy[index].clip(0, 255)))
        save(tmp_path / "data/B" / f"{index}.png", np.uint8(clean[32 + index].clip(0, 255)))
    made = train_tiny(tmp_path / "data", out=run, steps=200)(noisy[-1]).image
    assert np.sqrt(np.mean((made - clean[-1]) ** 2)) < 0.5 * 25


def test_teachers_fitted_side_by_side_equal_those_fitted_in_turn():
    def fitted(cores):
        torch.manual_seed(0)
        views = torch.rand(6, 1, 32, 32)
        teachers = [ToneCurves(1, 1, 32, False).requires_grad_(False) for _ in range(2)]
        fits = [
            TeacherFit(teacher, [(views, target)], target, TEXTURE, 8, True, torch.float32)
            for teacher, target in zip(teachers, (views, 1 - views), strict=True)
        ]
        before = torch.cat([teacher(views) for teacher in teachers])
        with torch_threads(cores):
            fit_teachers(fits, 8, lambda: None)
            assert torch.get_num_threads() == cores
        after = torch.cat([teacher(views) for teacher in teachers])
        assert not torch.equal(after, before)
        return after

    assert torch.equal(fitted(2), fitted(1))


def test_a_stop_while_preparing_changes_nothing_and_a_later_one_does_not_repeat_it(
    tmp_path, run, monkeypatch, at_step
):
    def interrupt(*_):
        raise KeyboardInterrupt

    data = cell_data(tmp_path / "data", DARK)
    train_tiny(data, out=tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("ugac.methods.ugac_plus.preparation.fit_teachers", interrupt)
        train_tiny(data, out=run)
    at_step([1], interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_tiny(data, out=run)
    at_step([], None)
    monkeypatch.setattr(UgacPlus, "prepare", lambda *_: pytest.fail("prepared again"))
    train_tiny(data, out=run)
    assert_same_run(run, tmp_path / "whole")


def test_the_same_contrast_needs_the_same_channels(tmp_path, run):
    save(tmp_path / "data/A/0.png", cells(0, *BRIGHT))
    save(tmp_path / "data/B/0.png", np.dstack([cells(n, *BRIGHT) for n in range(3)]))
    assert read_dataset(tmp_path / "data").b.domain.channels == 3
    with pytest.raises(ugac.UgacError, match="needs equal channels"):
        train_tiny(tmp_path / "data", out=run, settings={"loss.mapping": "same"})


def test_a_teacher_translates_a_window_as_it_does_the_whole_view():
    torch.manual_seed(0)
    teacher, views = ToneCurves(3, 2, 16, quantitative=False), torch.rand(4, 3, 64, 64)
    window, where, expected = random_windows([views, places(views), teacher(views)], 32)
    torch.testing.assert_close(teacher(views, (window, where)), expected)


def test_warped_windows_of_objects_stay_aligned_with_the_teachers():
    method = tiny_method(tiny_config(**{"loss.spot_share": 0}))
    method.spec = replace(method.spec, framing=OBJECTS)
    method.domains["a"].teacher.forward = lambda views, window: sample_at(
        views, window[1], "bilinear"
    )
    t1, t2 = head_images(0, 4)
    out = method.generate(Batch(t1, t2, torch.ones(())))
    assert correlation(out["real_a"], out["taught_b"]) > 0.98
    assert torch.isin(out["real_a"], t1).float().mean() < 0.5  # few pixels are merely copied
