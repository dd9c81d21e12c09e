"""The page in Chromium and in Firefox, on a laptop's screen of 1366×680."""

from pathlib import Path

import browsers
import imagecodecs
import numpy as np
import pydicom
import pytest
from helpers import GREY8, RGB8, blobs, discs, identity_translator, save, with_card
from scans import CT
from viewing import save_pyramid, with_detector

SCANNER_SERIES = Path(pydicom.__file__).parent / "data/test_files/dicomdirtests/98892001/CT5N"


def negative(domain):
    a, b = (domain.model_copy(update={"name": name}) for name in ("plain", "inverted"))
    return identity_translator(a, b, change=lambda x: 1 - x)


@pytest.fixture(scope="module", params=browsers.DRIVERS)
def browser(request, tmp_path_factory):
    if not browsers.is_installed(name := request.param):
        pytest.skip(f"{name} and {browsers.DRIVERS[name]} are not both on PATH")
    downloads = tmp_path_factory.mktemp("downloads")
    with browsers.start(name, downloads) as driver:
        yield browsers.Page(driver, downloads)


@pytest.fixture
def page(browser, serve):
    yield browser
    assert browser.run("return faults") == []
    browser.driver.get("about:blank")


def test_a_large_colour_slide(page, serve, tmp_path):
    rows, columns = np.ogrid[:2500, :3000]
    planes = rows // 10, columns // 12, 100 + (7 * rows + columns) % 50
    pixels = np.dstack(np.broadcast_arrays(*map(np.uint8, planes)))
    page.open(serve(negative(RGB8), save_pyramid(tmp_path / "slide.tif", pixels)).address)
    for pane, expected in {"input": pixels, "image": 255 - pixels}.items():
        overview = page.picture(pane)
        assert overview.shape[1] / overview.shape[0] == pytest.approx(1.2, abs=0.02)
        for y, x in [(0.03, 0.03), (0.5, 0.4), (0.97, 0.97)]:
            shown, own = (
                each[int(y * len(each)), int(x * each.shape[1])] for each in (overview, expected)
            )
            np.testing.assert_allclose(shown[:2], own[:2], atol=4)

    page.zoom("image", 190, 160, 7)
    for _ in range(2):
        page.drag("input", -170, -150)
    at = page.point("sigma", 195, 160)  # which waits for the animation to end
    minimap, mark = (page.find(name).rect for name in (".navigator", ".displayregion"))
    assert 0.8 < (mark["x"] - minimap["x"]) / minimap["width"] < 1
    assert 2480 < at[0] < 2500 and 2980 < at[1] < 3000
    assert page.readout("input") == pixels[at].tolist()
    assert page.readout("image") == (255 - pixels[at]).tolist()
    assert page.readout("sigma") == [pytest.approx(25.5, abs=0.01)]
    np.testing.assert_allclose(page.picture("image")[-9, -9, :2], 255 - pixels[-1, -1, :2], atol=3)


def test_two_subjects_with_one_file_name_and_a_changed_input(page, serve, tmp_path):
    files = [save(tmp_path / f"sub-0{n}" / "T1w.png", blobs(n)) for n in (1, 2)]
    page.open(serve(with_card(negative(GREY8), heads=False), *files).single_use_address)
    assert page.text("#sigma") == ""

    def check(subject, pixels):
        at = page.point("input", 30, -50)
        assert page.readout("image") == [255 - pixels[at]]
        name, result = page.download()
        assert name == f"{subject}_T1w-a-to-b.zip"
        (png,) = (file for name, file in result.items() if name.startswith(f"images/{subject}/"))
        np.testing.assert_array_equal(imagecodecs.png_decode(png), 255 - pixels)

    check("sub-01", blobs(1))
    page.choose("#file", "sub-02/T1w.png")
    check("sub-02", blobs(2))
    save(files[1], blobs(3))
    page.click("#download")
    assert "sub-02/T1w.png: changed on disk" in page.text("#error")
    check("sub-02", blobs(3))


def test_a_flag_and_a_failure_are_in_sight(page, serve, tmp_path):
    known = np.stack([discs(seed) for seed in range(40)])[..., None] / 255
    model = with_card(with_detector(negative(GREY8), known), steps_planned=9)
    noise = np.random.default_rng(0).integers(256, size=(32, 32), dtype=np.uint8)
    photo = save(tmp_path / "a&amp;b.png", blobs(0, channels=3))
    page.open(serve(model, save(tmp_path / "noise.png", noise), photo).address)
    assert "unlike the training images of plain" in page.text("#warnings .bad")
    assert "unfinished" in page.text("#warnings .caution")
    assert page.run("return [innerWidth, innerHeight]") == [1366, 680]
    warning, pane = (page.find(name).rect for name in ("#warnings", "#image .pane"))
    assert warning["y"] < pane["y"] < 680 - pane["height"]
    assert (page.text(".badge.bad"), page.text("#failure")) == ("unreliable here", "")

    page.choose("#file", "a&amp;b.png")
    assert page.text("#error").startswith("a&amp;b.png: is in colour")
    assert (page.text("#stage"), page.find("#download").is_enabled()) == ("", False)
    save(photo, discs(0))
    page.click("#retry")
    assert (page.text("#failure"), page.text("#input span")) == ("", "PNG, 32×32")
    assert "unlike" not in page.text("#warnings")


def test_a_scanner_s_dicom_series_is_dropped_and_the_choices_are_kept(page, serve):
    files = sorted(
        map(pydicom.dcmread, SCANNER_SERIES.iterdir()), key=lambda f: f.ImagePositionPatient[2]
    )
    volume = np.stack([pydicom.pixels.apply_modality_lut(f.pixel_array, f) for f in files])
    page.open(serve(negative(CT)).address)
    assert "2 GB" in page.text("#empty")
    page.add(*SCANNER_SERIES.iterdir())
    assert page.text("#input span") == "DICOM series, 5×16×16"
    for z in (0, 4, 1):
        page.slide("#z", z)
        assert page.text("#z + output") == f"slice {z + 1} of 5"
    page.settle()
    at = page.point("input", 40, 40)
    assert page.readout("input") == [volume[1, *at]]

    page.choose("#reverse", "inverted → plain")
    page.choose("#plane", "coronal")
    page.type("#input [name=width]", 1000)
    page.type("#input [name=centre]", -400)
    page.reload()
    assert page.text("#image span") == "synthetic plain"
    assert (page.text("#z + output"), page.text("#input .low")) == ("slice 9 of 16", "-900")
    picture, section = page.picture("input"), volume[::-1, 8]  # the head is at the top
    assert picture.shape[0] / picture.shape[1] == pytest.approx(12.5 / 7.8125, abs=0.03)
    rows, columns = (
        np.int_((np.arange(n) + 0.5) * m / n)
        for n, m in zip(section.shape, picture.shape, strict=False)
    )
    grey = (255 * (section + 900) / 1000).clip(0, 255)
    np.testing.assert_allclose(picture[rows][:, columns, 0], grey, atol=1)

    page.drag("input", 0, 30, shift=True)
    assert page.text("#input .low") == "-800"
