import io
import os
import signal
import subprocess
import sys
import zipfile

import httpx
import imagecodecs
import nibabel
import numpy as np
import pytest
import tifffile
from helpers import GREY8, GREY16, RGB8, blobs, discs, identity_translator, random_translator, save
from scans import ct_head, head, save_nifti, save_series
from viewing import save_pyramid, with_detector

import ugac
from ugac.data.normalization import Domain
from ugac.data.perturbations import perturb
from ugac.io.files import read_image
from ugac.viewer.launch import view

MRI = Domain(channels=1, dtype="int16", low=0, high=900, scaling="per_image", volumes=True)
CT = Domain(channels=1, dtype="int16", low=-1024, high=2048, scaling="hounsfield")
PENDING = "not translated yet"


def ask(address, method="GET", **options):
    return httpx.request(method, address, trust_env=False, verify=False, timeout=60, **options)


def look(keys, index=0, **query):
    """Ask for a view until all of it is translated, as the page does."""
    while True:
        response = ask(f"{keys.address}files/{index}/view", params=query)
        assert response.is_success, response.text
        if not (view := response.json())["missing"] or view["paused"]:
            return view


def _of_view(keys, view, what, **query):
    place = {"plane": view["plane"], "z": view["z"]}
    return ask(f"{keys.address}pictures/{view['key']}/{what}", params=place | query)


def values(keys, view, row, column):
    return _of_view(keys, view, "values", row=row, column=column).json()


def tile(keys, view, layer, shrink=1, x=0, y=0, **window):
    response = _of_view(keys, view, "tile", layer=layer, shrink=shrink, x=x, y=y, **window)
    return imagecodecs.png_decode(response.content).astype(int)


def names(keys):
    return ask(f"{keys.address}files").json()["names"]


def drop(keys, files):
    address = f"{keys.address}drops/{ask(f'{keys.address}drops', 'POST').json()['drop']}"
    for path in files:
        ask(address, "PUT", params={"name": path.name}, content=path.read_bytes())
    return ask(address, "POST").json()["first"]


def test_three_planes_are_those_of_the_file_that_translate_writes(serve, tmp_path):
    translator = random_translator(MRI, MRI, slices=3)
    scan = save_nifti(tmp_path / "scan.nii", head(0, (20, 24, 11)), np.diag([1, 1, 3, 1]))
    ugac.translate(translator, scan, out=tmp_path / "out", quiet=True)
    keys, written = serve(translator, scan), nibabel.load(tmp_path / "out/images/scan.nii")
    # The axes run to the right, the front and the head. Radiologists have the right on the left.
    ras = written.get_fdata()
    sections = {
        "axial": (1, ras[::-1, ::-1, 4].T),
        "coronal": (3, ras[::-1, -5, ::-1].T),
        "sagittal": (3, ras[-5, ::-1, ::-1].T),
    }
    sigma_ranges = set()
    for plane, (aspect, expected) in sections.items():
        view = look(keys, plane=plane, z=4)
        assert (view["aspect"], view["planes"]) == (aspect, list(sections))
        grey = tile(keys, view, "image", low=-1, high=1)[..., 0]
        np.testing.assert_allclose(grey, (255 * (expected / 900 + 1) / 2).clip(0, 255), atol=1)
        assert values(keys, view, 5, 7)["image"] == pytest.approx([expected[5, 7]], abs=1)
        sigma_ranges.add(tuple(view["ranges"]["sigma"]))
    assert len(sigma_ranges | {tuple(look(keys, z=0)["ranges"]["sigma"])}) == 1
    assert (look(keys)["z"], look(keys, z=99)["z"]) == (5, 10)


def test_a_slide_is_translated_at_its_own_scale_and_only_where_it_is_looked_at(
    serve, tmp_path, monkeypatch
):
    # Stripes of one pixel, which any shrinking wipes out, become white; flat grey becomes black.
    pixels = np.full((1100, 2100, 3), 128, np.uint8)
    pixels[:, 1024::2], pixels[:, 1025::2] = 0, 255
    edges = identity_translator(RGB8, change=lambda x: (x - x.roll(1, 3)).abs())
    keys = serve(edges, save_pyramid(tmp_path / "slide.tif", pixels))

    monkeypatch.setattr("ugac.viewer.scene.MAX_UNASKED_BLOCKS", 4)
    view = look(keys)
    assert (view["paused"], view["in_view"], view["translated"]) == (True, 15, 1)
    assert values(keys, view, 1099, 0) == dict.fromkeys(["image", "sigma"], PENDING) | {
        "input": [128] * 3
    }
    assert np.ptp(tile(keys, view, "input", 16)) <= 1
    view = look(keys, top=0.99, right=0.01)
    assert (view["translated"], values(keys, view, 1099, 9)["image"]) == (2, [0] * 3)

    overview = tile(keys, look(keys, unlimited=True), "image", 16)
    assert overview.shape == (69, 132, 3)
    assert (overview[:, 1:64].max(), overview[:, 65:].min()) == (0, 255)


def test_a_slide_of_finer_pixels_than_the_model_s_equals_its_download(serve, tmp_path):
    domain = GREY16.model_copy(update={"pixel_size_um": (0.41, 0.41)})
    translator, pixels = (
        random_translator(domain, domain),
        blobs(0, (40, 1400), 1, 65535, np.uint16),
    )
    slide = save_pyramid(tmp_path / "slide.tif", pixels, microns=0.25)
    ugac.translate(translator, slide, out=tmp_path / "out", quiet=True)
    view = look(keys := serve(translator, slide))
    shown = np.hstack([tile(keys, view, "image", x=x)[..., 0] for x in range(6)])
    assert view["in_view"] == 2
    written = tifffile.imread(tmp_path / "out/images/slide.tif")
    np.testing.assert_allclose(shown, written / 257, atol=0.52)


def test_tissue_on_glass_equals_its_download(serve, tmp_path):
    domain = RGB8.model_copy(update={"background": (240, 240, 240)})
    translator, pixels = random_translator(domain, domain), np.full((256, 1100, 3), 240, np.uint8)
    pixels[90:130, 490:530] = blobs(0, (40, 40), 3)
    slide = save_pyramid(tmp_path / "slide.tif", pixels)
    ugac.translate(translator, slide, out=tmp_path / "out", quiet=True)
    view = look(keys := serve(translator, slide))
    shown = np.hstack([tile(keys, view, "image", x=x) for x in range(5)])
    np.testing.assert_allclose(shown, tifffile.imread(tmp_path / "out/images/slide.tif"), atol=1)


def test_damage_is_shown_in_the_units_of_the_file(serve, tmp_path):
    pixels = blobs(0)[..., None]
    translator = identity_translator(GREY16, change=lambda x: 0.25 + x / 4)
    keys = serve(translator, save(tmp_path / "a.png", pixels[..., 0]))
    view, damaged = look(keys, kind="blur", level=2), perturb(pixels / 255, "blur", 2)
    assert view["ranges"]["input"] == [0, 255]
    np.testing.assert_allclose(tile(keys, view, "input")[..., :1], 255 * damaged, atol=0.51)
    at = values(keys, view, 3, 4)
    assert at["input"] == pytest.approx(255 * damaged[3, 4], abs=1e-2)
    assert at["image"] == pytest.approx(65535 * (0.25 + damaged[3, 4] / 4), abs=1)
    moved = np.sqrt(np.square(damaged - pixels / 255).mean())
    expected = {"input": moved, "image": moved / 4}
    assert view["measures"]["moved"] == pytest.approx(expected, rel=1e-3)


def test_damage_to_an_empty_slice_raises_no_flag(serve, tmp_path):
    volume = np.dstack([discs(seed) for seed in range(40)] + [np.zeros((32, 32), np.uint8)] * 3)
    scan = save_nifti(tmp_path / "a.nii", volume)
    keys = serve(with_detector(identity_translator(GREY8), read_image(scan).pixels / 255), scan)
    view = look(keys, z=42, kind="bias", level=1)
    assert (view["flagged"], view["measures"]["empty"]) == (False, True)
    view = look(keys, z=9, kind="impulse", level=3)
    assert (view["flagged"], view["flagged_undamaged"]) == (True, False)
    assert not view["measures"]["empty"]


def test_a_real_target_lies_on_the_grid_of_its_input(serve, tmp_path):
    volume = head(0, (20, 24, 8))
    for name in "ab":
        save_nifti(tmp_path / "t1" / f"{name}.nii", volume)
    # Stored the other way round, at another gain, and short of two slices.
    mirrored = nibabel.affines.from_matvec(np.diag([-1, 1, 1]), [19, 0, 0])
    save_nifti(tmp_path / "t2" / "b.nii.gz", 3 * volume[::-1, :, :6], mirrored)
    keys = serve(identity_translator(MRI), tmp_path / "t1", targets=[tmp_path / "t2"])
    assert look(keys, 0)["target"] is look(keys, 1, reverse=True)["target"] is None
    view = look(keys, 1)
    at = values(keys, view, 9, 7)
    assert (view["target"], at["target"]) == ("b.nii.gz", pytest.approx(at["image"], rel=0.02))
    assert values(keys, look(keys, 1, z=7), 9, 7)["target"] == "no data"

    with pytest.raises(ugac.UgacError, match="no partner for any input"):
        files = [save_nifti(tmp_path / name / "a.nii", volume) for name in ("sub-1", "sub-2")]
        serve(identity_translator(MRI), files[0], targets=files[1:])


def test_the_volumes_of_a_series_share_a_gain(serve, tmp_path):
    volume = head(0, (20, 24, 8))
    scan = save_nifti(tmp_path / "a.nii", np.stack([volume / 2, volume], 3))
    keys = serve(identity_translator(MRI), scan)
    first, second = (values(keys, look(keys, frame=n), 9, 9)["image"][0] for n in (0, 1))
    assert (look(keys)["frames"], first) == (2, pytest.approx(second / 2, abs=1))


def test_dropped_series_are_volumes_with_names_of_their_own(serve, tmp_path):
    files = list(save_series(tmp_path / "ct", ct_head()).iterdir())
    keys = serve(identity_translator(CT), tmp_path / "ct")
    assert (drop(keys, files), drop(keys, files)) == (1, 2)
    assert names(keys) == ["ct", "drop-1", "drop-2"]
    given = tile(keys, look(keys, 0), "image")
    np.testing.assert_array_equal(given, tile(keys, view := look(keys, 2), "image"))
    result = ask(f"{keys.address}files/2/result", params={"stamp": view["stamp"]})
    assert "drop-2-a-to-b.zip" in result.headers["Content-Disposition"]
    archive = zipfile.ZipFile(io.BytesIO(result.content))
    assert sum(n.startswith("images/drop-2/") and n[-1] != "/" for n in archive.namelist()) == 6


def test_only_the_printed_address_gets_in(serve, tmp_path):
    keys = serve(identity_translator(GREY8), save(tmp_path / "a.png", blobs(0)))
    root = f"http://127.0.0.1:{keys.port}"
    for path in ("/", "/files", "/docs", f"/{keys.token[:-1]}/files", "/σ/"):
        assert ask(root + path).status_code == 403
    assert ask(keys.address, headers={"Host": "localhost.example"}).status_code == 403
    for path in (
        "docs",
        "openapi.json",
        "static/..%2Froutes.py",
        "files/-1/view",
        "files/1/view",
    ):
        assert ask(keys.address + path).status_code in (400, 404)
    assert "default-src 'none'" in ask(keys.address).headers["Content-Security-Policy"]
    assert ask(keys.single_use_address).headers["Location"] == f"/{keys.token}/"
    assert ask(keys.single_use_address).status_code == 403


def test_uploads_are_limited_and_stay_in_their_folder(serve, tmp_path, monkeypatch):
    monkeypatch.setattr("ugac.viewer.file_list.MAX_UPLOADED_BYTES", 100)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    keys = serve(identity_translator(GREY8))

    def put(name, content):
        return ask(f"{keys.address}drops/1", "PUT", params={"name": name}, content=content)

    assert put("announced.png", bytes(101)).status_code == 413
    assert put("streamed.png", iter([bytes(60), bytes(60)])).status_code == 413
    assert put("../../a.png", bytes(60)).is_success
    assert "past the limit" in put("b.png", bytes(60)).json()["error"]
    assert [(p.parent.name, p.name) for p in tmp_path.rglob("*.png")] == [("drop-1", "_._.._a.png")]


def test_mistakes_at_the_start_are_explained(serve, tmp_path):
    translator = identity_translator(GREY8)
    with pytest.raises(ugac.UgacError, match="missing: does not exist"):
        view(translator, tmp_path / "missing", browser=False)
    with pytest.raises(ugac.UgacError, match="Choose another --port"):
        view(translator, port=serve(translator).port, browser=False)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_it_prints_its_address_and_leaves_nothing_behind(tmp_path):
    random_translator().save(model := tmp_path / "model.safetensors")
    code = f"from ugac.viewer.launch import view; view({str(model)!r}, browser=False, quiet=True)"
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **options) as process:
        try:
            address = process.stdout.readline().strip()
            ask(f"{address}drops/1?name=a.png", "PUT", content=b"pixels")
            assert list(tmp_path.glob("ugac-view-*/**/a.png"))
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
    assert not list(tmp_path.glob("ugac-view-*"))
