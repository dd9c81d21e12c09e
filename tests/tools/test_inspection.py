import numpy as np
import pytest
import tifffile
from helpers import blobs, fill, save, train_tiny
from scans import OBLIQUE, ct_head, head, save_nifti, save_series

import ugac
from ugac import UgacError


def test_a_folder_shows_what_is_found_skipped_and_scaled(tmp_path):
    fill(tmp_path, 3, top=4095, dtype=np.uint16)
    save(tmp_path / "wide.TIF", blobs(0, (32, 50), top=4000, dtype=np.uint16))
    for stray in (".DS_Store", "Thumbs.db", "notes.txt", "broken.png"):
        (tmp_path / stray).write_text("x")
    text = " ".join(ugac.inspect(tmp_path).split())
    for expected in (
        "4 image(s): PNG (3); TIFF (1)",
        "32×32 (3); 32×50 (1)",
        "uint16, 1 channel(s) Values 0 to 4095",
        "scaled from 0 to 4095",
        "1 hidden file(s) (such as .DS_Store); 2 file(s) of another format (such as Thumbs.db)",
        "broken.png: is not a PNG",
    ):
        assert expected in text


def test_scans_show_their_geometry_and_scaling(tmp_path):
    series = ugac.inspect(save_series(tmp_path / "ct", ct_head()))
    for expected in (
        "DICOM series",
        "6 slices of 32×36",
        "0.7×0.8 mm, 2.5 mm apart",
        "-1000 to 1200",
        "HU",
    ):
        assert expected in series
    volume = ugac.inspect(save_nifti(tmp_path / "t1.nii.gz", head(0), OBLIQUE))
    assert "24 slices of 40×36" in volume
    assert "each scaled by its own brightness" in volume


def test_what_files_hold_is_named(tmp_path):
    for index in range(2):
        save(tmp_path / f"masks/{index}.png", np.uint8(blobs(index) > 99))
        rgba = np.dstack([blobs(index, channels=3), np.uint8(blobs(9) > 20) * 255])
        save(tmp_path / f"clear/{index}.png", rgba)
    save_nifti(tmp_path / "offset/ct.nii", np.uint16(ct_head().T + 1024))
    scale = {"resolution": (40000, 40000), "resolutionunit": "centimeter"}
    tifffile.imwrite(tmp_path / "slide.tif", blobs(0, channels=3), **scale)
    for name, expected in {
        "masks": "Holds labels",
        "clear": "No data 2 image(s) have transparent",
        "offset": "Holds CT, as HU + 1024",
        "slide.tif": "Pixels 0.25×0.25 µm",
    }.items():
        assert expected in " ".join(ugac.inspect(tmp_path / name).split())


def test_a_data_set_and_a_run(data, run):
    save(data / "trainB" / "deep.png", blobs(0, dtype=np.uint16))
    text = ugac.inspect(data)
    assert text.index("train A") < text.index("train B") < text.index("deep.png: is uint16")
    (data / "trainB" / "deep.png").unlink()
    train_tiny(data, out=run, method="cut")
    assert "cut, without σ" in ugac.inspect(run)
    assert "4 of 4 steps" in ugac.inspect(run / "model.safetensors")
    with pytest.raises(UgacError, match=r"typo\.png: does not exist"):
        ugac.inspect(data / "typo.png")
