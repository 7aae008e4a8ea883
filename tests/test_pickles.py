"""Arrays come out of pickles, and nothing in them is run."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from meshgraph.pickles import read_arrays


def move_first_axis_last(array):
    """With three axes or more, the memory is then in neither C's nor Fortran's order."""
    return np.moveaxis(array, 0, -1) if array.ndim else array


@given(
    array=arrays.arrays(
        dtype=st.sampled_from(["<f8", ">f4", "u4", "i2", "?", "U3"]),
        shape=arrays.array_shapes(min_dims=0, min_side=0),
    ),
    protocol=st.integers(0, 5),
    rearrange=st.sampled_from([np.asarray, np.transpose, move_first_axis_last]),
)
def test_arrays_in_every_protocol(tmp_path_factory, array, protocol, rearrange):
    array = rearrange(array)
    path = tmp_path_factory.mktemp("pickle") / "a.pkl"
    path.write_bytes(pickle.dumps({"a": array, "rest": [np.float32(2), {"b": "é"}]}, protocol))

    found = read_arrays(path, ["a", "rest", "absent"])

    np.testing.assert_equal(found, {"a": array, "rest": [2.0, {"b": "é"}]})
    assert found["a"].shape == array.shape


@pytest.mark.parametrize("kind", ["csc_matrix", "csr_array", "coo_matrix"])
@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_sparse_matrices(tmp_path, kind, protocol):
    dense = np.triu(np.arange(12.0).reshape(3, 4))
    sparse = getattr(scipy.sparse, kind)(dense)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"a": sparse}, protocol))
    np.testing.assert_equal(read_arrays(tmp_path / "a.pkl", ["a"])["a"].toarray(), dense)


def test_python_2_strings_hold_raw_bytes(tmp_path):
    # {"a": np.array([-1.5], np.float32)}, as Python 2 pickles it.
    content = (
        b"}U\x01acnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01\x85cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R"
        b"(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89U\x04\x00\x00\xc0\xbftbs."
    )
    (tmp_path / "a.pkl").write_bytes(content)
    assert read_arrays(tmp_path / "a.pkl", ["a"])["a"].tolist() == [-1.5]


@pytest.mark.parametrize("suffix", ["pkl", "npz"])
def test_nothing_is_run(tmp_path, suffix):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    path = tmp_path / f"a.{suffix}"
    if suffix == "pkl":
        path.write_bytes(pickle.dumps({"a": Touch()}))
    else:
        np.savez(path, a=np.array([Touch()]))
    with pytest.raises(ValueError, match="refers to pathlib"):
        read_arrays(path, ["a"])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [b"", b"hello", b"PK\x03\x04", pickle.dumps([1]), pickle.dumps({"a": np.ones(99)})[:-40]],
    ids=["empty", "text", "the start of a zip", "a list", "cut short"],
)
def test_damaged_files_are_named(tmp_path, content):
    (tmp_path / "a.pkl").write_bytes(content)
    with pytest.raises(ValueError, match=r"a\.pkl is not a readable"):
        read_arrays(tmp_path / "a.pkl", ["a"])
