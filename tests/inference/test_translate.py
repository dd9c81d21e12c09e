import csv
import tracemalloc

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import GREY16, RGB8, blobs, fill, identity_translator, random_translator, save

import ugac
from ugac import UgacError
from ugac.data.normalization import Domain
from ugac.nets.cascade import CascadeSettings

FLOAT = Domain(channels=1, dtype="float32", low=-1, high=3)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def files(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def summary(out):
    with (out / "summary.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("settings", [None, CascadeSettings(width=2)])
def test_alone_in_a_batch_and_twice_over_give_the_same_files(tmp_path, settings):
    translator, folder = random_translator(settings=settings), fill(tmp_path / "in", 5)
    for name, inputs in (("alone", folder / "3.png"), ("batch", folder), ("again", folder)):
        ugac.translate(translator, inputs, out=tmp_path / name)
    for output in ("images/3.png", "sigma/3.tif"):
        assert len({(tmp_path / n / output).read_bytes() for n in ("alone", "batch", "again")}) == 1


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_sixteen_bit_ramp_survives_an_identity_network(tmp_path, out, suffix, channels):
    ramp = np.arange(65536, dtype=np.uint16).reshape(256, 256)
    ramp = np.dstack([ramp, ramp.T, ramp[::-1]]) if channels == 3 else ramp
    translator = identity_translator(GREY16.model_copy(update={"channels": channels}))
    ugac.translate(translator, save(tmp_path / f"ramp{suffix}", ramp), out=out)
    np.testing.assert_array_equal(
        imagecodecs.imread(out / f"images/ramp{suffix}"), ramp, strict=True
    )
    sigma = tifffile.imread(out / "sigma/ramp.tif")
    assert (sigma.shape, sigma.dtype) == ((256, 256), np.float32)
    assert float(summary(out)[0]["mean_sigma"]) == pytest.approx(6553.5, rel=1e-4)


@pytest.mark.parametrize(
    ("given", "target", "written", "shape"),
    [
        ("a.jpg", RGB8, "a.png", (32, 32, 3)),
        ("a.png", FLOAT, "a.tif", (32, 32)),
        ("a.tiff", GREY16, "a.tiff", (32, 32)),
        ("a.b.png", GREY16.model_copy(update={"grey_as_rgb": True}), "a.b.png", (32, 32, 3)),
    ],
)
def test_the_format_holds_the_target_without_loss(tmp_path, out, given, target, written, shape):
    save(tmp_path / "in" / "deep" / given, blobs(0))
    ugac.translate(random_translator(GREY16, target), tmp_path / "in", out=out)
    pixels = imagecodecs.imread(out / "images" / "deep" / written)
    assert (pixels.shape, pixels.dtype) == (shape, target.dtype)


def test_a_bad_file_is_named_and_the_rest_completes(tmp_path, out):
    folder = fill(tmp_path / "in", 3)
    (folder / "1.png").write_bytes((folder / "1.png").read_bytes()[:60])
    with pytest.raises(UgacError, match=r"1\.png: cannot be read(.|\n)*typo\.png: cannot be read"):
        ugac.translate(random_translator(), [folder, tmp_path / "typo.png"], out=out)
    assert files(out / "images") == ["0.png", "2.png"]
    assert [row["status"][:5] for row in summary(out)] == ["ok", "error", "ok", "error"]


def test_inputs_with_one_name_keep_separate_outputs(tmp_path, out):
    for name in ("x/a.png", "x/a.jpg", "x/b.png", "y/b.png"):
        save(tmp_path / name, blobs(0))
    ugac.translate(random_translator(), [tmp_path / "x", tmp_path / "y"], out=out)
    assert files(out / "sigma") == ["x/a.jpg.tif", "x/a.png.tif", "x/b.tif", "y/b.tif"]
    assert len(files(out / "images")) == 4


def test_nothing_of_the_users_is_overwritten(tmp_path, out):
    translator, folder = random_translator(), fill(tmp_path / "project" / "images", 2)
    before = (folder / "0.png").read_bytes()
    for inputs in (folder, fill(tmp_path / "other", 2, seed=1)):
        with pytest.raises(UgacError, match="Choose another --out"):
            ugac.translate(translator, inputs, out=folder.parent)
    assert (folder / "0.png").read_bytes() == before
    ugac.translate(translator, folder, out=out)
    with pytest.raises(UgacError, match="where the outputs go"):
        ugac.translate(translator, out / "images", out=out, reverse=True)


def test_outputs_inside_the_input_folder_are_not_translated_again(tmp_path):
    folder = fill(tmp_path / "in", 2)
    for name in ("out", "out", "other"):
        outcomes = ugac.translate(random_translator(), folder, out=folder / name)
        assert [outcome.file for outcome in outcomes] == ["0.png", "1.png"]
    back = ugac.translate(random_translator(), folder / "out", out=tmp_path / "back", reverse=True)
    assert [outcome.file for outcome in back] == ["images/0.png", "images/1.png"]


def test_a_second_batch_joins_the_first(tmp_path, out, capsys):
    folder, long = fill(tmp_path / "in", 2), save(tmp_path / f"{'x' * 251}.png", blobs(0))
    ugac.translate(random_translator(), folder, out=out)
    ugac.translate(random_translator(), [folder / "1.png", long], out=out)
    assert [row["file"] for row in summary(out)] == ["0.png", "1.png", long.name]
    assert "1 of them were already there" in capsys.readouterr().err


def test_a_name_like_a_formula_stays_text(tmp_path, out):
    save(tmp_path / "in" / "=1+1, [b]é.png", blobs(0))
    ugac.translate(random_translator(), tmp_path / "in", out=out)
    assert summary(out)[0]["file"] == "./=1+1, [b]é.png"


def test_a_slide_ten_times_as_large_takes_no_more_memory(tmp_path, out, monkeypatch):
    for name in ("io.arrays.MAX_IN_MEMORY", "io.files.MAX_IN_MEMORY"):
        monkeypatch.setattr(f"ugac.{name}", 2**20)
    peaks = []
    for side in (2048, 6500):
        slide = np.resize(np.arange(65521, dtype=np.uint16), (side, side))
        scale = {"resolution": (40000, 40000), "resolutionunit": "centimeter"}
        tifffile.imwrite(tmp_path / "slide.tif", slide, tile=(512, 512), **scale)
        tracemalloc.start()
        ugac.translate(identity_translator(GREY16), tmp_path / "slide.tif", out=out, quiet=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < min(2 * peaks[0], slide.nbytes / 2)
    with tifffile.TiffFile(out / "images" / "slide.tif") as file:
        assert (file.pages[0].resolution, file.pages[0].resolutionunit) == ((40000, 40000), 3)
        assert np.array_equal(file.asarray(), slide)


def test_one_direction_does_not_overwrite_the_other(tmp_path, out):
    translator, folder = random_translator(), fill(tmp_path / "in", 1)
    ugac.translate(translator, folder, out=out, reverse=True)
    assert summary(out)[0]["direction"] == "b_to_a"
    with pytest.raises(UgacError, match="the other direction"):
        ugac.translate(translator, folder, out=out)
