import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ugac import UgacError
from ugac.io import arrays
from ugac.io.arrays import in_file_order, whole

shapes = st.tuples(st.integers(1, 9), st.integers(1, 12), st.integers(1, 12), st.integers(1, 3))


def numbered(shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


@given(shapes, st.data())
def test_an_array_on_disk_reads_like_one_in_memory(all_on_disk, shape, data):
    values, order = numbered(shape), data.draw(st.permutations([0, 1, 2]))
    spans = (sorted(data.draw(st.tuples(st.integers(0, n), st.integers(0, n)))) for n in shape[:3])
    region = tuple(slice(*span, data.draw(st.integers(1, 3))) for span in spans)

    def view(pixels):
        return np.flip(pixels.transpose(*order, 3), 1)

    copy = arrays.stored(values)
    assert isinstance(copy, arrays.DiskArray)
    np.testing.assert_array_equal(copy[region], values[region])
    np.testing.assert_array_equal(whole(arrays.rearranged(copy, view)), view(values))


@given(shapes, st.booleans())
def test_bands_follow_a_files_order(all_on_disk, shape, planar):
    values = numbered(shape)
    planes = list(np.ndindex(shape[0], shape[3])) if planar else None
    flat = np.concatenate([band.ravel() for band in in_file_order(values, planes)])
    np.testing.assert_array_equal(flat, (np.moveaxis(values, 3, 1) if planar else values).ravel())


def test_the_cache_spills_past_its_budget(monkeypatch):
    monkeypatch.setattr(arrays, "_SHARED_FILE_BYTES", 200_000)
    cache, images = (
        arrays.Cache(memory_bytes=9000),
        [numbered((1, 32, 32, 1)) + i for i in range(99)],
    )
    kept = list(map(cache.keep, images))
    assert [isinstance(image, arrays.DiskArray) for image in kept] == [False] * 2 + [True] * 97
    np.testing.assert_array_equal(list(map(whole, kept)), images)


def test_too_little_disk_is_said_at_once():
    with pytest.raises(UgacError, match="point TMPDIR to a larger disk"):
        arrays.allocate((2**20, 2**20, 2**20, 1), np.uint8)
