"""Responses and distances as text, and as MATLAB saves them."""

import io
import struct

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import savemat
from scipy.spatial.distance import pdist, squareform

from sklearn_mlem.datasets import read_distances, read_responses
from sklearn_mlem.datasets._readers import matrix
from sklearn_mlem.exceptions import InputError

Y = np.random.default_rng(0).normal(size=(5, 3))
SQUARE = squareform(pdist(Y))
NAMES = ["owl", "big cat", "dog, old", "7", "car"]
WORDS = list("abcde")


def savetxt(array, **options):
    np.savetxt(buffer := io.StringIO(), array, **options)
    return buffer.getvalue()


FORMS = {
    "plain": lambda x: savetxt(x, delimiter=","),
    "spaces": savetxt,
    "trailing commas": lambda x: savetxt(x, delimiter=",", newline=",\r\n"),
    "pandas": lambda x: pd.DataFrame(x).to_csv(),
    "pandas, no index": lambda x: pd.DataFrame(x).to_csv(index=False),
    "pandas, no header": lambda x: pd.DataFrame(x).to_csv(header=False),
    "header": lambda x: frame(x).to_csv(index=False),
    "row labels": lambda x: frame(x).to_csv(header=False),
    "both": lambda x: frame(x, NAMES).to_csv(),
    "numbers as both": lambda x: frame(x, [30, 10, 50, 20, 40]).to_csv(),
    "a corner": lambda x: frame(x).to_csv(index_label="stimulus"),
    "a corner and counts": lambda x: pd.DataFrame(x).to_csv(index_label="stimulus"),
    "row labels and counts": lambda x: pd.DataFrame(x, WORDS).to_csv(index_label="id"),
    "R's write.table": lambda x: frame(x).to_csv(sep="\t", index_label=False),
    "savetxt's header": lambda x: savetxt(x, header=" ".join(WORDS[: x.shape[1]])),
    "savetxt's remarks": lambda x: savetxt(
        x, delimiter=",", header='Subject 1, "betas\n2 runs', footer="the end"
    ),
    "savetxt's counts": lambda x: savetxt(np.c_[1:6, x], header="trial a b c"),
    "decimal commas": lambda x: "\ufeff" + frame(x).to_csv(sep=";", decimal=","),
}


def frame(array, names=WORDS):
    return pd.DataFrame(array, index=names, columns=names[: array.shape[1]])


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        if isinstance(content, dict):
            savemat(tmp_path / "data.mat", content)
            return tmp_path / "data.mat"
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_text(write, form):
    assert_array_equal(read_responses(write(FORMS[form](Y)))["data"], Y)
    for n_stimuli in None, 5:
        distances = read_distances(write(FORMS[form](SQUARE)), n_stimuli=n_stimuli)
        assert_array_equal(distances["data"].to_numpy(), SQUARE)


@pytest.mark.parametrize("form", ["plain", "header", "both", "row labels", "pandas"])
def test_a_single_unit(write, form):
    assert_array_equal(read_responses(write(FORMS[form](Y[:, :1])))["data"], Y[:, :1])


@pytest.mark.parametrize("shape", [(1, -1), (-1, 1)])
def test_a_condensed_matrix_as_text(write, shape):
    path = write(savetxt(pdist(Y).reshape(shape), delimiter=","))
    assert_array_equal(read_distances(path)["data"].to_numpy(), SQUARE)


@pytest.mark.parametrize("form", ["both", "pandas", "header", "row labels", "plain"])
def test_an_empty_diagonal_and_a_missing_pair(write, form):
    holes = SQUARE + np.diag([np.nan] * 5)
    holes[1, 2] = holes[2, 1] = np.nan
    text = FORMS[form](holes).replace("nan", "")
    expected = np.where(np.eye(5), 0, holes)
    assert_array_equal(read_distances(write(text))["data"].to_numpy(), expected)


def test_labels_are_kept_and_order_the_columns(write):
    distances = read_distances(write(frame(SQUARE, NAMES)[NAMES[::-1]].to_csv()))
    assert distances["data"].labels.tolist() == NAMES
    assert_array_equal(distances["data"].to_numpy(), SQUARE)
    distances = read_distances(write(frame(SQUARE, list("aabbb")).to_csv()))
    assert distances["data"].labels is None


def test_numbers_that_could_be_labels(write):
    path = write("code,u\n30,1.5\n10,2\n20,3")
    with pytest.raises(InputError, match="row_labels=True") as caught:
        read_responses(path)
    assert caught.value.parameter == "row_labels"
    assert read_responses(path, row_labels=True)["data"].tolist() == [[1.5], [2], [3]]
    assert read_responses(path, row_labels=False)["data"].shape == (3, 2)
    path = write("0.1,0.2\n5.5,6\n7.5,8")
    assert read_responses(path, header=True)["data"].tolist() == [[5.5, 6], [7.5, 8]]


def test_a_missing_first_response_is_no_corner(write):
    responses = read_responses(write(",0.5,1.5\n2.5,3.5,4\n5.5,6,7"))["data"]
    assert_array_equal(responses, [[np.nan, 0.5, 1.5], [2.5, 3.5, 4], [5.5, 6, 7]])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\n1.5,2\n3.5,n.a.", {}, "row 3, column 2: 'n.a.' is not a number"),
        ("a,b\n1.5,2\nx,4\n2.5,4", {}, "row 3, column 1: 'x'"),
        ("a,b,c\n1.5,2,3\n3.5,4", {}, "row 3 has 2 cells"),
        ("rt\n512,5\n498,5\n460,1", {}, "row 1 has 1 cells"),
        ("a\tb\n1,200\t35\n7\t7", {}, "'1,200' may have a decimal mark"),
        ("a;b\n1,5;2.5", {}, "'1,5' has a comma"),
        ("0.5,#DIV/0!\n1.5,2\n3.5,4", {}, "'#DIV/0!' among numbers.*header=True"),
        ("about 1,0.5\n1.5,2\n3.5,4", {}, "'about 1' among numbers"),
        ("u,id\n1.5,owl\n3.5,cat", {}, "'owl' is not a number. Besides"),
        ("a,b\n1.5,2\n3.5,inf\n1,1", {}, "row 3, column 2: 'inf'"),
        ("a,run\n1.5,1\n3.5,1\n0.5,2", {}, "'run' seems to hold labels"),
        (
            frame(np.r_[Y[:4], [Y[:4].mean(0)]], [*"abcd", "Mean"]).to_csv(),
            {},
            "row 6 is a summary",
        ),
        (savetxt(np.r_[Y, [Y.sum(0)]]), {}, "row 6 is a summary"),
        ("a,b\n", {}, "no numbers"),
        ("", {}, "no numbers"),
        ("1,2", {"variables": "a"}, "variables= does not apply"),
        ({"y": Y}, {"header": True}, "header= does not apply"),
        ({"y": Y}, {"variables": "x"}, r"no array 'x'.*\['y'\]"),
        ({"y": Y, "times": [1, 2, 3]}, {}, "number of rows.*variables="),
        ({"y": Y * 1j}, {}, "complex"),
        ({"note": "text"}, {}, "no array of numbers"),
    ],
)
def test_faults_are_named(write, content, options, message):
    with pytest.raises(InputError, match=message):
        read_responses(write(content), **options)


def test_an_empty_file_of_distances(write):
    with pytest.raises(InputError, match="no numbers"):
        read_distances(write(""))


def test_responses_from_matlab(write):
    content = {"v1": Y, "rt": Y[:, 0], "spikes": sparse.csc_array(Y)}
    notes = {"labels": np.array(NAMES, dtype=object), "rate": 100, "by": "me"}
    responses = read_responses(write(content | notes))
    assert list(responses) == list(content)
    for name, expected in zip(content, [Y, Y[:, 0], Y], strict=True):
        assert_array_equal(responses[name], expected, strict=True)
    path = write({"data": {"trials": np.stack([Y, -Y], 1), "times": [1, 2]}})
    assert_array_equal(read_responses(path, variables="data.trials")[:, 1], -Y)


@pytest.mark.parametrize("n_stimuli", [None, 5])
@pytest.mark.parametrize("n_matrices", [2, 3, 5])
@pytest.mark.parametrize("axis", [0, 2])
def test_stacks_from_matlab(write, n_stimuli, n_matrices, axis):
    stack = [k * SQUARE for k in range(1, n_matrices + 1)]
    path = write({"rdms": np.stack(stack, axis)})
    distances = read_distances(path, n_stimuli=n_stimuli)
    assert_array_equal([each.to_numpy() for each in distances.values()], stack)


def test_a_struct_array_of_distances(write):
    fields = [("RDM", object), ("name", object), ("color", object)]
    rdms = np.array([(SQUARE, "IT", [0, 1, 1]), (pdist(Y), "V1", [1, 1, 0])], fields)
    with pytest.raises(InputError, match=r"color.*variables="):
        read_distances(write({"RDMs": rdms}), n_stimuli=5)
    distances = read_distances(write({"RDMs": rdms}), variables="RDMs.RDM")
    assert list(distances) == ["RDMs[0].RDM", "RDMs[1].RDM"]
    assert_array_equal([m.to_numpy() for m in distances.values()], [SQUARE] * 2)


def test_broken_and_newer_matlab_files(write):
    path = write({"y": Y})
    whole = path.read_bytes()
    for content in b"", b"text", whole[:100], whole[:200], whole[:124] + b"\0\2IM":
        path.write_bytes(content)
        with pytest.raises(InputError, match="'-v7'"):
            read_responses(path)


@pytest.mark.parametrize("form", FORMS)
def test_numpy_parses_plain_files_as_the_slow_route_does(write, form, monkeypatch):
    y = np.random.default_rng(1).normal(size=(5, 3)) * [1e-9, 1, 1e9]
    path = write(FORMS[form](y))
    is_plain = form not in ("trailing commas", "decimal commas")
    assert (matrix._plain_grid(path, "utf-8") is not None) == is_plain
    values, *labels = matrix.read_matrix(path, None, None, "utf-8", False)
    monkeypatch.setattr(matrix, "_plain_grid", lambda *_: None)
    expected, *expected_labels = matrix.read_matrix(path, None, None, "utf-8", False)
    assert_array_equal(values, expected)
    assert labels == expected_labels


def matlab_string(name):
    """The bytes of an object of MATLAB's class string, which savemat cannot write."""

    def element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    def array(kind, *parts):
        return element(14, element(6, struct.pack("<II", kind, 0)) + b"".join(parts))

    reference = element(6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    handle = array(13, element(5, struct.pack("<2i", 6, 1)), element(1, b""), reference)
    return array(17, *(element(1, text) for text in (name, b"MCOS", b"string")), handle)


def test_a_matlab_string_is_no_layer(write):
    y = np.r_[Y, Y[:1]]  # as many rows as the reference has numbers
    path = write({"y": y})
    path.write_bytes(path.read_bytes() + matlab_string(b"subject"))
    responses = read_responses(path)
    assert list(responses) == ["y"]
    assert_array_equal(responses["y"], y)


@pytest.mark.parametrize("variables", [None, "modelmd"])
def test_glmsingles_betas(write, variables):
    betas = np.random.default_rng(0).normal(size=(2, 3, 4, 5))
    betas[0, 0, 0] = np.nan
    path = write({"R2": betas[..., 0], "modelmd": betas, "xvaltrend": [1, 2, 3]})
    responses = read_responses(path, variables=variables)
    assert list(responses) == ["modelmd"]
    assert_array_equal(responses["modelmd"], betas.reshape(24, 5)[1:].T)
