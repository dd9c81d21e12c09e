import io
import json
import os
import signal
import subprocess
import sys
import zipfile

import httpx
import numpy as np
import pytest
from helpers import GREY8, GREY16, blobs, identity_translator, random_translator, save
from scans import ct_head, head, save_nifti, save_series

import ugac
from ugac.data.normalization import Domain
from ugac.data.perturbations import perturb
from ugac.io.arrays import whole
from ugac.io.files import read_image
from ugac.viewer.launch import view

MRI = Domain(channels=1, dtype="int16", low=0, high=900, scaling="per_image", volumes=True)
CT = Domain(channels=1, dtype="int16", low=-1024, high=2048, scaling="hounsfield")


def ask(address, method="GET", **options):
    return httpx.request(method, address, trust_env=False, verify=False, timeout=60, **options)


def frame(keys, index=0, **query):
    response = ask(f"{keys.address}files/{index}/frame", params=query)
    assert response.is_success, response.text
    stream = io.BytesIO(response.content)
    header = json.loads(stream.read(int.from_bytes(stream.read(4), "little")))
    for name, channels in header["channels"].items():
        shape = *header["window"], channels
        header[name] = np.frombuffer(stream.read(4 * np.prod(shape)), "<f4").reshape(shape)
    return header


def names(keys):
    return ask(f"{keys.address}files").json()["names"]


@pytest.mark.parametrize("spacing_mm", [None, (1.5, 1.5)])
def test_slices_are_those_that_translate_writes(serve, tmp_path, spacing_mm):
    domain = MRI.model_copy(update={"spacing_mm": spacing_mm})
    translator = random_translator(domain, domain, slices=3)
    scan = save_nifti(tmp_path / "scan.nii.gz", head(0)[..., 8:15], np.eye(4))
    ugac.translate(translator, scan, out=tmp_path / "out", reverse=True, quiet=True)
    given, image, sigma = (
        whole(read_image(tmp_path / folder / scan.name).pixels)
        for folder in ("", "out/images", "out/sigma")
    )
    keys = serve(translator, scan)
    for z in (0, 1, 3, 6):
        shown = frame(keys, z=z, reverse=True)
        np.testing.assert_array_equal(shown["input"], given[z])
        np.testing.assert_allclose(shown["image"], image[z], atol=1)
        np.testing.assert_allclose(shown["sigma"], sigma[z], rtol=1e-3)
    assert (frame(keys)["z"], frame(keys, z=99)["z"]) == (3, 6)


def test_damage_is_shown_in_the_units_of_the_file(serve, tmp_path):
    pixels = blobs(0)[..., None]
    translator = identity_translator(GREY16, change=lambda x: 0.25 + x / 4)
    keys = serve(translator, save(tmp_path / "a.png", pixels[..., 0]))
    shown = frame(keys, kind="blur", level=2)
    damaged = perturb(pixels / 255, "blur", 2)
    np.testing.assert_allclose(shown["input"], 255 * damaged, atol=1e-3)
    np.testing.assert_allclose(shown["image"], 65535 * (0.25 + damaged / 4), atol=1)
    moved = np.sqrt(np.square(damaged - pixels / 255).mean())
    assert shown["moved"] == pytest.approx({"input": moved, "image": moved / 4}, rel=1e-3)


def test_a_large_image_is_shown_through_a_window(serve, tmp_path, monkeypatch):
    monkeypatch.setattr("ugac.viewer.scene.WINDOW_SIDE", 40)
    translator, pixels = random_translator(GREY8, GREY8), blobs(0, (32, 480))
    shown = frame(serve(translator, save(tmp_path / "a.png", pixels)), top=9, left=333)
    assert (shown["window"], shown["top"]) == ([32, 40], 0)
    np.testing.assert_array_equal(shown["input"][..., 0], pixels[:, 333:373])
    np.testing.assert_allclose(shown["image"][..., 0], translator(pixels).image[:, 333:373], atol=1)


def test_a_dicom_series_is_one_volume_whether_given_or_dropped(serve, tmp_path):
    save_series(tmp_path / "ct", ct_head())
    keys = serve(identity_translator(CT), tmp_path / "ct")
    for path in (tmp_path / "ct").iterdir():
        ask(f"{keys.address}drops/5", "PUT", params={"name": path.name}, content=path.read_bytes())
    assert ask(f"{keys.address}drops/5", "POST").json() == {"first": 1}
    assert names(keys) == ["ct", "dropped"]
    assert frame(keys, 1)["shape"][0] == 6
    np.testing.assert_array_equal(frame(keys, 0)["image"], frame(keys, 1)["image"])
    archive = zipfile.ZipFile(io.BytesIO(ask(f"{keys.address}files/0/result").content))
    assert sum(n.startswith("images/ct/") and n[-1] != "/" for n in archive.namelist()) == 6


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
        "files/-1/frame",
        "files/1/frame",
    ):
        assert ask(keys.address + path).status_code in (400, 404)
    assert "default-src 'none'" in ask(keys.address).headers["Content-Security-Policy"]
    assert ask(keys.single_use_address).headers["Location"] == f"/{keys.token}/"
    assert ask(keys.single_use_address).status_code == 403


def test_uploads_are_limited_and_stay_in_their_folder(serve, tmp_path, monkeypatch):
    monkeypatch.setattr("ugac.viewer.session.MAX_UPLOADED_BYTES", 100)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    keys = serve(identity_translator(GREY8))

    def put(name, content):
        return ask(f"{keys.address}drops/1", "PUT", params={"name": name}, content=content)

    assert put("announced.png", bytes(101)).status_code == 413
    assert put("streamed.png", iter([bytes(60), bytes(60)])).status_code == 413
    assert put("../../a.png", bytes(60)).is_success
    assert "past the limit" in put("b.png", bytes(60)).json()["error"]
    assert [(p.parent.name, p.name) for p in tmp_path.rglob("*.png")] == [
        ("dropped", "_._.._a.png")
    ]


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
