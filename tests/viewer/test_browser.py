import re
import shutil
import zipfile

import numpy as np
import pytest
from helpers import GREY8, blobs, identity_translator, random_translator, save, with_card
from playwright.sync_api import expect, sync_playwright
from scans import head, save_nifti

import ugac
from ugac.io.arrays import whole
from ugac.io.files import read_image

CHROMIUM = shutil.which("chromium")
FLAGS = (
    "--no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium is on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS.split())


@pytest.fixture
def page(browser):
    page, errors, addresses = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: addresses.append(request.url))
    yield page
    page.close()
    assert errors == []
    assert all(address.startswith("http://127.0.0.1:") for address in addresses)


def caption(page, slider):
    return page.locator(f"#{slider} + output")


def point(page, pane, x=0.4, y=0.4):
    """Hover over a pane, and return the pixel's row and column."""
    canvas = page.locator(f"#{pane} .pane")
    box = canvas.bounding_box()
    canvas.hover(position={"x": int(x * box["width"]), "y": int(y * box["height"])})
    return tuple(map(int, re.findall(r"\d+", page.inner_text("#position"))))


def readout(page, pane):
    return float(page.inner_text(f"#{pane} .legend output"))


def test_a_png_and_a_nifti_with_both_sliders_and_a_download(page, serve, tmp_path):
    translator, pixels = random_translator(GREY8, GREY8), blobs(0)
    scan = save_nifti(tmp_path / "scan.nii", head(0, top=200)[..., 8:15].clip(0, 255))
    page.goto(serve(translator, save(tmp_path / "a.png", pixels)).single_use_address)
    expect(page.locator("#about")).to_have_text("PNG, 32×32")
    expect(page.locator("#calibration")).to_have_text("uncalibrated")
    expect(page.locator("#z")).to_be_hidden()
    at, result = point(page, "input"), translator(pixels)
    assert readout(page, "input") == pixels[at]
    assert readout(page, "image") == pytest.approx(result.image[at], abs=0.51)
    assert readout(page, "sigma") == pytest.approx(result.sigma[at], rel=1e-3)

    before = point(page, "sigma", 0.8, 0.8)
    point(page, "input")
    page.mouse.wheel(0, -400)
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert point(page, "sigma", 0.8, 0.8) == point(page, "input", 0.8, 0.8) != before

    page.set_input_files("#picker", scan)
    expect(caption(page, "z")).to_have_text("4 of 7")
    page.select_option("#reverse", label="B → A")
    page.fill("#z", "1")
    expect(caption(page, "z")).to_have_text("2 of 7")
    ugac.translate(translator, scan, out=(out := tmp_path / "out"), reverse=True, quiet=True)
    at = point(page, "image")
    sigma = whole(read_image(out / "sigma" / "scan.nii").pixels)[1, *at, 0]
    assert readout(page, "sigma") == pytest.approx(sigma, rel=1e-3)

    clean = readout(page, "input")
    page.fill("#level", "2")
    expect(caption(page, "level")).to_have_text("level 2: deviation 0.2")
    assert readout(page, "input") != clean
    assert float(page.inner_text("dd").partition("%")[0]) == pytest.approx(20, abs=1.5)

    with page.expect_download() as download:
        page.click("#download")
    assert download.value.suggested_filename == "scan-b-to-a.zip"
    with zipfile.ZipFile(download.value.path()) as archive:
        got = {name: archive.read(name) for name in archive.namelist() if name[-1] != "/"}
    assert got.pop("summary.csv").decode().splitlines()[1].startswith("scan.nii,ok,")
    files = out.glob("*/scan.nii")
    assert got == {path.relative_to(out).as_posix(): path.read_bytes() for path in files}


def test_a_slow_answer_does_not_outlast_a_newer_one(page, serve, tmp_path):
    volume = np.arange(7, dtype=np.uint8) * np.full((16, 16, 1), 30, np.uint8)
    page.goto(serve(identity_translator(GREY8), save_nifti(tmp_path / "a.nii", volume)).address)
    expect(caption(page, "z")).to_have_text("4 of 7")
    held = []
    page.route(re.compile("z=0"), lambda route: held.append(route))
    for z in "056":
        page.fill("#z", z)
    held[0].continue_()
    expect(page.locator("#stage")).to_have_attribute("aria-busy", "false")
    assert (caption(page, "z").inner_text(), page.input_value("#z")) == ("7 of 7", "6")


def test_a_bad_drop_and_an_unfinished_model_without_sigma(page, serve, tmp_path):
    translator = with_card(identity_translator(GREY8), heads=False, steps_planned=9)
    page.goto(serve(translator).address)
    expect(page.locator("#empty")).to_contain_text("2 GB")
    expect(page.locator("#cautions")).to_contain_text("unfinished: step 1 of 9")
    drop = """([name, bytes]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }"""
    page.evaluate(drop, ["a&amp;b.png", [1, 2, 3]])
    expect(page.locator("#error")).to_contain_text("a&amp;b.png: ")
    expect(page.locator("#download")).to_be_disabled()
    page.evaluate(drop, ["b.png", list(save(tmp_path / "b.png", blobs(0)).read_bytes())])
    expect(page.locator("#image")).to_be_visible()
    expect(page.locator("#sigma")).to_be_hidden()
    expect(page.locator("#error")).to_be_hidden()
    assert page.locator("option", has_text=".png").all_inner_texts() == ["a&amp;b.png", "b.png"]
