import numpy as np
import pytest
from helpers import blobs, fill, save

from ugac import UgacError
from ugac.data.dataset import Dataset
from ugac.data.layout import find_sources
from ugac.utils.progress import Display


def read(*folders, pairs=None):
    return Dataset.read(find_sources(*folders), pairs and find_sources(*pairs), Display(quiet=True))


@pytest.mark.parametrize(
    "names", [("A", "B"), ("TrainA", "TrainB"), ("train/A", "train/B"), ("A/train", "B/train")]
)
def test_layouts_give_the_same_images_and_never_read_other_splits(tmp_path, data, names):
    root = tmp_path / "other"
    for seed, name in enumerate(names, 1):
        fill(root / name, seed=seed)
    for split in ("valA", "testB", "pairsA", f"{names[0].removesuffix('/train')}/val"):
        (root / split).mkdir()
        (root / split / "broken.png").write_text("not a picture")
    assert read(root).digest() == read(data).digest()
    assert read(data / "trainA", data / "trainB").digest() == read(data).digest()
    assert read(data / "trainB", data / "trainA").digest() != read(data).digest()


def test_side_by_side_has_a_on_the_left(tmp_path, data):
    for index in range(12):
        save(
            tmp_path / f"both/train/{index}.png",
            np.hstack([blobs(s + index) for s in (1000, 2000)]),
        )
    assert read(tmp_path / "both").digest() == read(data).digest()


def test_grey_saved_as_rgb_trains_as_grey(tmp_path, data):
    for index in range(12):
        save(tmp_path / f"rgb/{index}.png", np.dstack([blobs(1000 + index)] * 3))
    dataset = read(tmp_path / "rgb", data / "trainB")
    assert dataset.digest() == read(data).digest()
    assert dataset.a.domain.grey_as_rgb


def test_a_grey_photo_joins_colour_ones(tmp_path, data):
    save(fill(tmp_path / "photos", channels=3) / "grey.png", blobs(0))
    images = read(tmp_path / "photos", data / "trainB").a.images
    assert {image.shape for image in images} == {(1, 32, 32, 3)}


@pytest.mark.parametrize(
    ("name", "pixels", "cause"),
    [
        ("deep.png", blobs(0, dtype=np.uint16), "is uint16"),
        ("colour.png", blobs(0, channels=3), "is 3-channel"),
    ],
)
def test_an_odd_file_is_named(data, name, pixels, cause):
    save(data / "trainA" / name, pixels)
    with pytest.raises(UgacError, match=f"{name}: {cause}"):
        read(data)


def test_mixed_units_are_named(tmp_path, data):
    folder = fill(tmp_path / "floats", suffix=".tif", top=4095, dtype=np.float32)
    save(folder / "normalized.tif", blobs(0, top=1, dtype=np.float32))
    with pytest.raises(UgacError, match=r"normalized\.tif: .*Rescale"):
        read(folder, data / "trainB")


def test_bad_folders_are_named(tmp_path, data):
    (tmp_path / "empty").mkdir()
    eval_set = {
        "empty: holds no PNG": (tmp_path / "empty", data / "trainB"),
        "typo: does not exist": (tmp_path / "typo", data / "trainB"),
        "holds neither": (data / "trainA",),
        "overlap": (data, data / "trainB"),
        "blank: every image is blank": (fill(tmp_path / "blank", top=0), data / "trainB"),
    }
    for message, folders in eval_set.items():
        with pytest.raises(UgacError, match=message):
            read(*folders)


def test_held_out_images_are_not_trained_on(data):
    dataset = read(data)
    training, held_out, indices, _ = dataset.splits(0.25)[0]
    assert indices == [2, 6, 10]
    assert sorted(map(id, training + held_out)) == sorted(map(id, dataset.a.parts))


def test_pairs_match_by_name_without_the_extension(tmp_path, data):
    folders = fill(tmp_path / "pa", 3, seed=5), fill(tmp_path / "pb", 3, seed=6, suffix=".tif")
    pair = read(data, pairs=folders).pairs[2].image[0]
    np.testing.assert_allclose(pair * 255, np.dstack([blobs(5002), blobs(6002)]), atol=1e-4)
    (tmp_path / "pb" / "1.tif").unlink()
    dataset = read(data, pairs=folders)
    assert dataset.notes == ["Found 2 pairs; without a partner: 1 of A (such as 1.png)."]
