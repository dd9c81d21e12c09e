"""Folders, patterns and text files of paths."""

from importlib.metadata import version
from pathlib import Path

import PIL.Image
import pytest
from helpers import RGB8, blobs, identity_translator, save
from scans import ct_head, save_series

import ugac
from ugac import UgacError
from ugac.io.files import find_images, read_image, relative_name
from ugac.io.image import Output


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for subject in ("sub-1", "sub-2"):
        Path("study", subject, "anat").mkdir(parents=True)
        for contrast in ("T1w", "T2w"):
            PIL.Image.new("RGB", (16, 16), "red").save(f"study/{subject}/anat/{contrast}.png")


def names(source):
    found = find_images(Path(source))
    return [relative_name(path, found.root).as_posix() for path in found.images]


@pytest.mark.parametrize("pattern", ["study/**/T1w.png", "study/sub-?/*/T[1]*"])
def test_a_pattern_names_its_images_from_its_first_wildcard(pattern):
    Path("study/sub-1/anat/loop").symlink_to("../..")
    assert names(pattern) == ["sub-1/anat/T1w.png", "sub-2/anat/T1w.png"]
    with pytest.raises(UgacError, match="matches no"):
        names("study/*/T1w.png")


def test_a_pattern_takes_whole_folders_and_series():
    for subject in ("sub-1", "sub-2"):
        save_series(Path("study", subject, "ct"), ct_head(2))
    assert names("study/*/ct") == names("study/**/IM*") == ["sub-1/ct", "sub-2/ct"]


def test_a_folder_whose_name_looks_like_a_pattern():
    Path("study").rename("[old]")
    assert len(names("[old]")) == 4
    assert names("[old]/*1/*/T1*") == ["sub-1/anat/T1w.png"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_file_of_paths(encoding):
    lines = "# T1\r\nsub-1/anat/T1w.png \r\n\r\nstudy/sub-2/*/T1w.png\r\n"
    Path("study/t1.txt").write_text(lines, encoding)
    assert names("study/t1.txt") == ["sub-1/anat/T1w.png", "sub-2/anat/T1w.png"]
    Path("study/t1.txt").write_text(lines + "sub-3", encoding)
    with pytest.raises(UgacError, match="line 5: 'sub-3' does not exist"):
        names("study/t1.txt")


@pytest.mark.parametrize("out", ["study", "study/derived"])
def test_results_never_join_the_images_that_they_came_from(out):
    own = names("study")
    ugac.translate(identity_translator(RGB8), "study", out=out, quiet=True)
    Path("all.txt").write_text("\n".join(map(str, Path("study").rglob("*.png"))))
    assert names("study") == names("study/**/*.png") == names("all.txt") == own
    assert len(names(f"{out}/images")) == 4
    assert out == "study" or len(names(out)) == 4


def test_strays_are_skipped_and_a_looping_link_is_named():
    Path("study/sub-1/up").symlink_to("..")
    Path("study/loop.png").symlink_to("loop.png")
    Path("study/round").symlink_to("round")
    for stray in ("._A.png", "notes.txt", "light.hdr", "sub-1/anat/T1w.json"):
        Path("study", stray).write_text("BMI of P1 12")
    found = find_images(Path("study"))
    assert (len(found.images), len(found.skipped)) == (5, 4)
    with pytest.raises(UgacError, match="symbolic links"):
        read_image(Path("study/loop.png"))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.pnm", "PPM"),
        ("a.jfif", "JPEG"),
        ("a", "PNG"),
        ("a.dib", "BMP"),
        ("a.lsm", "TIFF"),
        ("a.webp", "WEBP"),
    ],
)
def test_pictures_are_told_by_their_content_and_outputs_name_their_model(name, kind):
    Path("odd").mkdir()
    PIL.Image.new("RGB", (5, 4), "white").save(Path("odd", name), kind)
    (path,) = find_images(Path("odd")).images
    image = read_image(path)
    image.writer.write(Path("out/a"), image.pixels, Output(model="T1→T2 <1>\n"))
    (written,) = Path("out").iterdir()
    assert f"ugac {version('ugac')}, model T1_T2 _1__".encode() in written.read_bytes()
    assert PIL.Image.open(written).getextrema() == ((255, 255),) * 3


def test_one_image_stands_for_a_folder(tmp_path):
    for name in ("slide.png", "other.png"):
        save(tmp_path / name, blobs(0))
    found = find_images(tmp_path / "slide.png")
    assert (found.images, found.root) == ([tmp_path / "slide.png"], tmp_path)
    (tmp_path / "notes.md").touch()
    with pytest.raises(UgacError, match=r"notes\.md: is no PNG"):
        find_images(tmp_path / "notes.md")
