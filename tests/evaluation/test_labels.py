import imagecodecs
import numpy as np
import pytest
from helpers import pixels_of
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from ugac import UgacError
from ugac.evaluation.labels import class_accuracy, class_iou, confusion, pixel_accuracy
from ugac.evaluation.palette import KNOWN, Palette

FOUR = Palette({"a": (9, 9, 9), "b": (99, 0, 0), "absent": (0, 99, 0), "ignore": (0, 0, 0)})


def test_scores_average_over_present_classes_and_skip_ignored_pixels():
    reference, predicted = np.array([[0, 0, 0, 0, 1, 1, 3, 3], [0, 0, 1, 2, 1, 3, 0, 1]])
    matrix = confusion(reference, predicted, FOUR)
    assert class_accuracy(matrix) == pytest.approx((2 / 4 + 1 / 2) / 2)
    assert class_iou(matrix) == pytest.approx((2 / 4 + 1 / 3) / 2)
    assert pixel_accuracy(matrix) == pytest.approx(3 / 6)


@given(st.sampled_from(list(KNOWN)), st.sampled_from([1, 3]), st.integers(0, 99))
def test_a_pixel_takes_the_nearest_colour(name, channels, seed):
    image = np.random.default_rng(seed).random((5, 7, channels))
    rgb = np.broadcast_to(image * 255, (5, 7, 3)).reshape(-1, 3)
    distances = cdist(rgb, list(KNOWN[name].values()), "cityblock")
    chosen = distances[np.arange(35), Palette.named(name).classes(image).ravel()]
    np.testing.assert_allclose(chosen, distances.min(axis=1), atol=1e-3)


def test_clustering_finds_a_maps_close_colours_through_jpeg():
    colours = np.array([(233, 229, 220), (255, 255, 255), (202, 223, 170), (179, 209, 255)], "u1")
    rng = np.random.default_rng(0)
    maps = [colours[rng.integers(4, size=(5, 5)).repeat(37, 0).repeat(37, 1)] for _ in range(6)]
    saved = [imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(m, level=75)) / 255 for m in maps]
    found = list(Palette.clustered(saved).colours.values())
    assert len(found) == 4
    assert cdist(colours, found, "chebyshev").min(axis=1).max() <= 2


def test_clustering_real_facades_finds_only_their_classes(real_data):
    files = sorted((real_data / "facades" / "val").iterdir())
    found = Palette.clustered(pixels_of(path)[:, 256:] / 255 for path in files).colours
    assert len(found) >= 10
    assert set(found.values()) <= set(KNOWN["facades"].values())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "road: [128, 64, 128]\r\nno: [0, 10, 255]\r\n",
        "road: '#804080'\nsky:\n  - 0\n  - 10\n  - 255",
        "road: 128, 64, 128\nsky: (0, 10, 255)",
        "road: [128, 064, 128]\nsky: [000, 010, 255]",
        '{\n\t"road": [128, 64, 128],\n\t"sky": "#000AFF"\n}',
        "[[128, 64, 128], [0, 10.0, 255]]",
    ],
)
def test_a_palette_file_as_people_write_it(tmp_path, text, encoding):
    file = tmp_path / ("p.json" if text.startswith("{") else "p.yaml")
    file.write_text(text, encoding)
    colours = Palette.named(str(file)).colours
    assert list(colours.values()) == [(128, 64, 128), (0, 10, 255)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("road,128,64,128\nsky,0,0,255", "is not a palette"),
        ("road: #804080\nsky: [0, 0, 255]", "road has no colour.*quotes"),
        ("road: [0.5, 0.25, 0.5]\nsky: [0, 0, 1]", "road has no colour"),
        ("road: [1, 2, 256]\nsky: [0, 0, 1]", "road has no colour"),
        ("road: [1, 2, 3]\nroad: [0, 0, 1]", "road is given twice"),
        ("road: [1, 2, 3]\nsky: [1, 2, 3]", "same colour"),
    ],
)
def test_a_bad_palette_file_is_named(tmp_path, text, cause):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(UgacError, match=f"p.yaml: .*{cause}"):
        Palette.named(str(tmp_path / "p.yaml"))
