"""What an image's own traits change: no data, frames, several inputs, glass, and its size."""

from concurrent.futures import wait
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import tifffile
import torch
from helpers import GREY8, RGB8, blobs, identity_translator, pixels_of, random_translator, save
from scans import ct_head, head, save_nifti, save_series

import ugac
from ugac import UgacError
from ugac.data.normalization import Domain
from ugac.inference.images import translated
from ugac.inference.sharing import SharedDevice
from ugac.io.files import read_image
from ugac.io.summary import read_summary

FLOAT = Domain(channels=1, dtype="float32", low=0, high=500)
MRI = FLOAT.model_copy(update={"scaling": "per_image", "volumes": True})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_no_data_counts_as_background_and_comes_back_marked(tmp_path, out):
    model, scan = random_translator(FLOAT, FLOAT), head(0, (12, 12, 6))
    absent = scan == 0
    expected = model.volume(scan.T)
    for given in (np.where(absent, np.nan, scan), np.ma.array(scan + 99 * absent, mask=absent)):
        result = model.volume(given.T)
        for name in ("image", "sigma"):
            marked = np.where(absent.T, np.nan, getattr(expected, name))
            np.testing.assert_array_equal(getattr(result, name), marked)
    traced = model.module()(torch.tensor(np.where(absent, np.nan, scan).T[:, None]).float())
    np.testing.assert_allclose(traced["image"].detach()[:, 0], result.image, atol=0.01)

    file = save_nifti(tmp_path / "a.nii", np.where(absent, np.nan, scan))
    (outcome,) = ugac.translate(model, file, out=out)
    image, sigma = (nibabel.load(out / name / "a.nii") for name in ("images", "sigma"))
    np.testing.assert_array_equal(np.isnan(image.get_fdata()), absent)
    assert outcome.mean_sigma == pytest.approx(np.nanmean(sigma.get_fdata()))
    assert model.name.encode() in image.header["descrip"].item()


def test_a_series_is_translated_frame_by_frame_with_one_gain(tmp_path, out):
    scan, curve = head(0, (12, 12, 6)), np.float32([0.01, 1.5, 0.5, 2])
    file = save_nifti(tmp_path / "dce.nii", scan[..., None] * curve)
    ugac.translate(identity_translator(MRI), file, out=out)
    image, sigma = (nibabel.load(out / name / "dce.nii") for name in ("images", "sigma"))
    assert image.shape == sigma.shape == (12, 12, 6, 4)
    sums = image.get_fdata().sum(axis=(0, 1, 2))
    np.testing.assert_allclose(sums / sums[3], curve / 2, rtol=1e-4)
    assert sums[3] == pytest.approx(identity_translator(MRI).volume(scan.T).image.sum(), rel=1e-4)


def test_several_inputs_are_one_image_and_each_one_counts_on_resuming(tmp_path, out):
    both = GREY8.model_copy(update={"channels": 2})
    model = identity_translator(both, GREY8, lambda x: x[:, :1] - x[:, 1:])
    for second in (30, 70):
        for name, value in (("t1", 200), ("flair", second)):
            save(tmp_path / name / "a.png", np.full((8, 8), value, np.uint8))
        ugac.translate(model, f"{tmp_path}/t1 + {tmp_path}/flair", out=out)
        assert (pixels_of(out / "images/a.png") == 200 - second).all()


def test_a_shorter_series_replaces_a_longer_one_whole(tmp_path, out):
    model = identity_translator(Domain(channels=1, dtype="int16", low=-1024, high=2048))
    folder = save_series(tmp_path / "ct", ct_head(6))
    ugac.translate(model, folder, out=out)
    for file in folder.iterdir():
        file.unlink()
    ugac.translate(model, save_series(folder, ct_head(3), name="new{}"), out=out)
    assert [len(list((out / name / "ct").iterdir())) for name in ("images", "sigma")] == [3, 3]
    assert read_summary(out)["ct"]["output"] == "images/ct"


def test_glass_is_translated_once_and_a_lone_cell_in_it_is_kept(tmp_path, out):
    glass, calls = (240, 236, 242), []
    noise = np.random.default_rng(0).integers(-3, 4, (1100, 2100, 3))
    slide = np.uint8(glass + noise)
    slide[100:300, 100:300] = blobs(0, (200, 200), 3)
    slide[700:703, 1200:1203] = 120
    scale = {"resolution": (20000, 20000), "resolutionunit": "centimeter"}
    tifffile.imwrite(tmp_path / "slide.tif", slide, tile=(256, 256), **scale)
    domain = RGB8.model_copy(update={"background": glass})
    model = identity_translator(domain, change=lambda x: (calls.append(x[0, 0].numel()), 1 - x)[1])
    ugac.translate(model, tmp_path / "slide.tif", out=out)
    assert sum(calls) < 0.15 * 1100 * 2100
    error = np.abs(255 - slide.astype(int) - tifffile.imread(out / "images/slide.tif"))
    assert (error.max(), error[:512, :512].max(), error[700:703, 1200:1203].max()) == (3, 0, 0)


def test_tissue_among_glass_gets_what_it_would_without_skipping():
    slide = np.full((1, 700, 650, 1), 0.9, np.float32)
    slide[0, 301:430, 333:650, 0] = blobs(0, (129, 317)) / 400
    predictor = replace(random_translator().predictor(reverse=False), tile_side=128)
    whole, skipping = predictor(slide), replace(predictor, glass=np.float32([0.9]))(slide)
    for name in ("image", "sigma"):
        expected, found = (getattr(maps, name)[0, 301:430, 333:] for maps in (whole, skipping))
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert np.ptp(skipping.image[0, 512:640, :128]) == 0


def test_pictures_that_wait_for_a_gpu_go_together_and_a_bad_one_alone():
    sizes = []
    model = identity_translator(FLOAT, change=lambda x: (sizes.append(x.shape[:3:2]), 1 / x)[1])
    predictor, device = model.predictor(reverse=False), SharedDevice(torch.device("cuda"))

    def results(values):
        with device.pool() as pool:
            with device._lock:
                pictures = [np.full((1, side, side, 1), x, np.float32) for x, side in values]
                futures = [pool.submit(device.predict, predictor, x, lambda m: m) for x in pictures]
                while len(device._waiting) < len(values):
                    wait(futures, 0.001)
            return [f.exception() or float(f.result().image.mean()) for f in futures]

    assert results([(1, 8), (2, 8), (4, 16), (8, 8)]) == [1, 0.5, 0.25, 0.125]
    assert sorted(sizes) == [(8, 8), (8, 16)]
    good, bad = results([(2, 8), (0, 8)])
    assert (good, type(bad)) == (0.5, UgacError)


def test_float32_is_true_float32_and_the_callers_switches_come_back(tmp_path, out):
    def switches():
        backends = torch.backends
        return backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision

    seen, before, threads = [], switches(), torch.get_num_threads()
    model = identity_translator(GREY8, change=lambda x: (seen.append(switches()), x)[1])
    model(blobs(0))
    ugac.translate(model, save(tmp_path / "a.png", blobs(0)), out=out)
    assert seen == [("ieee", "ieee")] * 2
    assert (switches(), torch.get_num_threads()) == (before, threads)


def test_progress_moves_with_each_tile(tmp_path):
    shares, image = [], read_image(save(tmp_path / "a.png", blobs(0, (1100, 700))))
    translated(identity_translator(GREY8), image, between_tiles=shares.append)
    assert len(shares) > 1
    assert sum(shares) == pytest.approx(1)
