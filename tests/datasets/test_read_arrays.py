import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import pdist, squareform

from sklearn_mlem.datasets import read_distances, read_responses

Y = np.random.default_rng(0).normal(size=(5, 3, 4))
CONDENSED = np.array([pdist(Y[:, layer]) for layer in range(3)])
SQUARE = np.array([squareform(row) for row in CONDENSED])


@pytest.fixture
def save(tmp_path):
    def save(array=None, **arrays):
        if array is None:
            np.savez_compressed(tmp_path / "data.npz", **arrays)
            return tmp_path / "data.npz"
        np.save(tmp_path / "data.npy", array)
        return tmp_path / "data.npy"

    return save


@pytest.mark.parametrize("dtype", ["float16", ">f8", "int16", "uint8", "bool"])
@pytest.mark.parametrize("order", "CF")
def test_npy_is_memory_mapped_and_read_only(save, dtype, order):
    y = np.asarray(abs(9 * Y), dtype=dtype, order=order)
    responses = read_responses(save(y))
    assert isinstance(responses, np.memmap)
    assert not responses.flags.writeable
    assert_array_equal(responses, y)


def test_arrays_of_one_layer_keep_their_names_and_order(save):
    assert list(read_responses(save(Y[:, 0]))) == ["data"]
    responses = read_responses(save(s2=Y[:, 0], s10=Y[:, 1, :2], s1=Y[:, 2, 0]))
    assert list(responses) == ["s2", "s10", "s1"]
    assert_array_equal(responses["s10"], Y[:, 1, :2])
    assert_array_equal(read_responses(save(only=Y)), Y)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": Y, "b": Y}, r"'a' has shape \(5, 3, 4\)"),
        ({"a": Y[None]}, r"'a' has shape \(1, 5, 3, 4\)"),
        ({"a": Y[:, 0], "times": np.arange(3)}, "differ in their number of rows"),
        ({"a": np.array(["x", "y"])}, "'a' is of dtype <U1"),
        ({"a": Y * 1j}, "complex"),
        ({"a": np.float64(1)}, r"shape \(\)"),
        ({"a": Y[:0]}, r"shape \(0, 3, 4\)"),
        ({}, "holds no array"),
    ],
)
def test_faults_in_responses_are_named(save, arrays, message):
    with pytest.raises(ValueError, match=message):
        read_responses(save(**arrays))


@pytest.mark.parametrize("read", [read_responses, read_distances])
def test_cut_and_foreign_files(save, tmp_path, read):
    for path in save(SQUARE), save(a=SQUARE):
        for content in path.read_bytes()[:200], b"", b"MATLAB 5.0 MAT-file":
            path.write_bytes(content)
            with pytest.raises(ValueError, match=r"not a whole \.npy or \.npz"):
                read(path)
    with pytest.raises(FileNotFoundError):
        read(tmp_path / "absent.npy")


class Marker:
    """Unpickling it creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("read", [read_responses, read_distances])
def test_no_pickle_is_loaded(save, tmp_path, read):
    marker = tmp_path / "unpickled"
    objects = np.array([Marker(marker)])
    paths = [save(objects), save(a=objects), tmp_path / "a.npy", tmp_path / "a.pkl"]
    for path in paths[2:]:
        path.write_bytes(pickle.dumps(objects))
    for path in paths:
        with pytest.raises(ValueError, match="pickles are never loaded"):
            read(path)
    assert not marker.exists()
    np.load(paths[0], allow_pickle=True)
    assert marker.exists()


@pytest.mark.parametrize("stack", [CONDENSED, SQUARE])
@pytest.mark.parametrize("n_stimuli", [None, 5])
def test_square_and_condensed_stacks(save, stack, n_stimuli):
    lone = read_distances(save(stack), n_stimuli=n_stimuli)
    assert list(lone) == [0, 1, 2]
    assert_array_equal([matrix.to_numpy() for matrix in lone.values()], SQUARE)
    named = read_distances(save(it=stack[2], v1=stack[:2]), n_stimuli=n_stimuli)
    assert list(named) == ["it", "v1[0]", "v1[1]"]
    assert_array_equal(named["v1[1]"].to_numpy(), SQUARE[1])


def test_the_number_of_stimuli_settles_an_ambiguous_shape(save):
    path = save(np.arange(36.0).reshape(6, 6))
    with pytest.raises(ValueError, match=r"ambiguous shape \(6, 6\)"):
        read_distances(path)
    assert [len(m) for m in read_distances(path, n_stimuli=4).values()] == [4] * 6


@pytest.mark.parametrize(
    ("arrays", "n_stimuli", "message"),
    [
        ({"a": SQUARE}, 6, "n = 6 stimuli"),
        ({"a": SQUARE.T}, 5, "axis of the matrices first"),
        ({"a": SQUARE.T}, None, "along the last axis"),
        ({"a": 1 - SQUARE[0]}, 5, "in 'a'.*similarity"),
        ({"a": SQUARE[0] + np.triu(SQUARE[0])}, 5, "in 'a'.*symmetric"),
        ({"a": SQUARE[0], "b": SQUARE[0, :4, :4]}, None, "5 in 'a' and 4 in 'b'"),
    ],
)
def test_faults_in_distances_are_named(save, arrays, n_stimuli, message):
    with pytest.raises(ValueError, match=message):
        read_distances(save(**arrays), n_stimuli=n_stimuli)


def test_real_distance_matrices(reference):
    path = reference / "objects-92" / "rdms.npz"
    distances = read_distances(path, n_stimuli=92)
    assert len(distances) == 4 + 4 * 2
    with np.load(path) as arrays:
        assert_array_equal(distances["human_it"].condensed(), arrays["human_it"])


def test_a_pickled_member_stops_only_its_own_use(save):
    path = save(y=Y, info=np.array({"subject": 1}))
    assert_array_equal(read_responses(path, variables="y"), Y)
    with pytest.raises(ValueError, match=r"'info' holds Python objects.*variables="):
        read_responses(path)


def test_an_unknown_ending_is_named(tmp_path):
    (path := tmp_path / "betas.h5").write_bytes(b"data")
    with pytest.raises(ValueError, match=r"betas\.h5 is not a file of .* known kind"):
        read_responses(path)


def test_a_stack_is_read_one_matrix_at_a_time(save):
    stack = np.random.default_rng(0).random((100, 200 * 199 // 2))
    path = save(stack)
    tracemalloc.start()
    distances = read_distances(path, squared=True)
    sums = [matrix.condensed().sum() for matrix in distances.values()]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < stack.nbytes / 10
    assert sums == pytest.approx(stack.sum(axis=1))
    assert distances.pop(3).squared
    with pytest.raises(ValueError, match=r"in 'data\[0\]'.*similarity"):
        read_distances(save(1 - SQUARE))
