import json
import os
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from nearkin.files import archive
from nearkin.files.archive import ModelFileError, read_archive, write_archive

STATE = {"k": 5, "rows": np.arange(60.0).reshape(20, 3), "parts": [{"codes": np.int32([1, 2])}]}
LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    arrays.arrays(
        st.sampled_from(["u1", "i4", "f4", "f8", "?", "M8[us]", "U3"]),
        arrays.array_shapes(min_dims=0, min_side=0),
    ),
)
TREES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("archive") / "model.nearkin"


@pytest.fixture(scope="module")
def whole(path):
    write_archive(path, STATE)
    return path.read_bytes()


@given(st.dictionaries(st.text(), TREES, max_size=3))
def test_what_is_read_equals_what_was_written(path, state):
    write_archive(path, state)
    np.testing.assert_equal(read_archive(path), state)


def test_views_objects_and_repeats(path):
    rows = np.arange(12).reshape(3, 4)
    labels = np.array([["a", None], [1, 2.5]], object)
    state = {"t": rows.T, "s": rows[::2, ::2], "twice": (rows, rows), "o": labels, "n": rows[0, 1]}
    write_archive(path, state)
    back = read_archive(path)
    np.testing.assert_equal(back, state)
    assert back["twice"][0] is back["twice"][1]
    assert back["o"].dtype == object


@pytest.mark.parametrize("mapped", [False, True])
def test_arrays_are_aligned_and_damage_is_found_mapped_or_not(path, mapped):
    state = {str(size): np.arange(size, dtype=np.uint8) for size in range(1, 200, 13)} | STATE
    write_archive(path, state)
    back = read_archive(path, mapped)
    write_archive(path, back)
    np.testing.assert_equal(back, state)
    for array in (value for value in back.values() if isinstance(value, np.ndarray)):
        assert array.ctypes.data % 64 == 0
        assert array.flags.writeable != mapped
    path.write_bytes(path.read_bytes().replace(np.float64(59).tobytes(), bytes(8)))
    with pytest.raises(ModelFileError, match="damaged"):
        read_archive(path, mapped)


def test_numpy_reads_the_arrays_without_us(path):
    write_archive(path, STATE)
    with np.load(path, allow_pickle=False) as members:
        np.testing.assert_equal(members["0"], STATE["rows"])


@given(st.data())
def test_a_truncated_file_is_refused(path, whole, data):
    path.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    with pytest.raises(ModelFileError, match=r"model\.nearkin"):
        read_archive(path)


@settings(max_examples=400)
@given(st.data())
def test_an_altered_file_is_refused_or_reads_the_same(path, whole, data):
    altered = bytearray(whole)
    for place in data.draw(st.lists(st.integers(0, len(whole) - 1), min_size=1, max_size=3)):
        altered[place] ^= data.draw(st.integers(1, 255))
    path.write_bytes(altered)
    try:
        back = read_archive(path)
    except ModelFileError:
        return
    np.testing.assert_equal(back, STATE)


def test_foreign_files_are_named_as_such(tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    np.savez(tmp_path / "arrays.npz", a=[1])
    for name in os.listdir(tmp_path):
        with pytest.raises(ModelFileError, match="not a nearkin model file"):
            read_archive(tmp_path / name)


def test_a_newer_file_asks_for_an_upgrade(path):
    with zipfile.ZipFile(path, "w") as newer:
        newer.writestr("nearkin.json", json.dumps({"marker": "nearkin model", "version": 99}))
    with pytest.raises(ModelFileError, match=r"version 99.*Upgrade"):
        read_archive(path)


def test_a_packed_member_is_never_unpacked(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("nearkin.json", " " * 10**6)
    with pytest.raises(ModelFileError, match="more bytes than it has"):
        read_archive(path)


def test_the_manifest_has_a_limit(path, monkeypatch):
    write_archive(path, STATE)
    monkeypatch.setattr(archive, "MOST_MANIFEST_BYTES", 10)
    with pytest.raises(ModelFileError, match="limit is 10"):
        read_archive(path)


@pytest.mark.parametrize("value", [len, {1: 2}, np.array([len], object)])
def test_what_would_need_a_pickle_is_refused_by_name(tmp_path, value):
    with pytest.raises(TypeError, match=r"settings\.weights"):
        write_archive(tmp_path / "model", {"settings": {"weights": value}})
    assert not os.listdir(tmp_path)
