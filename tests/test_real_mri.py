import nibabel
import numpy as np
import pytest
from helpers import pixels_of

import ugac
from ugac.metrics.quality import psnr


def stack(folder):
    return np.stack([pixels_of(path) for path in sorted(folder.glob("*.png"))])


def test_a_short_run_on_real_mri_beats_the_mean_image_and_calibrates(real_data, tmp_path):
    ixi = real_data / "ixi64"
    translator = ugac.train(ixi, out=tmp_path / "run", size="small", steps=600, seed=2, quiet=True)
    ugac.translate(translator, ixi / "valA", out=tmp_path / "out", quiet=True)
    truth = stack(ixi / "valB")
    trivial = psnr(stack(ixi / "trainB").mean(axis=0), truth, 65535).mean()
    assert psnr(stack(tmp_path / "out" / "images"), truth, 65535).mean() > trivial + 1.5

    calibrated = ugac.calibrate(translator, ixi / "pairsA", ixi / "pairsB", quiet=True)
    metrics = ugac.evaluate(calibrated, ixi, out=tmp_path / "report", quiet=True)
    clean, noisy, _ = metrics["uncertainty"]["levels"]
    assert 0.88 < clean["model"]["coverage"] < 0.97
    assert noisy["model"]["coverage"] > 0.85
    assert clean["model"]["spearman"] > clean["brightness"]["spearman"] + 0.05
    assert metrics["flagged"]["clean"] <= 0.1 < 0.95 <= metrics["flagged"]["other_domain"]
    with pytest.raises(ugac.UgacError, match="are unlike those"):
        ugac.calibrate(translator, ixi / "pairsB", ixi / "pairsA", quiet=True)


def test_a_real_volume_comes_back_over_its_t2_in_its_units_and_contrast(real_data, tmp_path):
    t1, t2 = (real_data / "ms3d" / name for name in ("t1", "t2"))
    options = {"size": "small", "steps": 400, "settings": {"data.crop": 48}, "quiet": True}
    translator = ugac.train(t1, t2, out=tmp_path / "run", **options)
    ugac.translate(translator, t1, out=tmp_path / "out", quiet=True)
    real, made = (nibabel.load(f / "patient07.nii.gz") for f in (t2, tmp_path / "out/images"))
    np.testing.assert_array_equal(made.affine, real.affine)
    inside, result = real.get_fdata() > 50, made.get_fdata()
    assert (inside & (result > 50)).sum() > 0.85 * (inside | (result > 50)).sum()
    assert np.median(result[inside]) == pytest.approx(np.median(real.get_fdata()[inside]), rel=0.25)
    assert np.corrcoef(result[inside], real.get_fdata()[inside])[0, 1] > 0.4
    jumps = [np.abs(np.diff(file.get_fdata(), axis=2)).mean() for file in (made, real)]
    assert jumps[0] < 2 * jumps[1]
