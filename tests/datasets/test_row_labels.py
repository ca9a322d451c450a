"""Labelled responses are put in the table's order or refused, never misread."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist, squareform
from sklearn.model_selection import KFold, cross_val_score

from sklearn_mlem import DistanceMatrix, MLEMRegressor
from sklearn_mlem.datasets import (
    make_mlem,
    read_distances,
    read_responses,
    read_stimuli,
)
from sklearn_mlem.exceptions import InputError

DATA = make_mlem(40, 2, 4, random_state=0)
X, Y = DATA.features, DATA.responses
ORDER = np.random.default_rng(0).permutation(40)
NAMES = np.array([f"img{k}" for k in range(1, 41)], dtype=object)
SPELLINGS = {
    "same": NAMES,
    "ending": NAMES + ".png",
    "folder": "stimuli/" + NAMES + ".JPG",
    "one case": np.array(["Img1", *NAMES[1:]]),
    "padded": np.array([f"img_{k:03}" for k in range(1, 41)]),
}
IN_PART = np.where(np.arange(40) < 10, NAMES, "other" + NAMES)


@pytest.fixture
def read(tmp_path):
    def read(table, y, reader=read_responses, index=False):
        table.to_csv(tmp_path / "x.csv", index=index)
        y.to_csv(tmp_path / "y.csv")
        names = read_stimuli(tmp_path / "x.csv", text_column=None).names
        return np.asarray(reader(tmp_path / "y.csv", names=names)["y"])

    return read


def labelled(labels, name=None, order=ORDER):
    return pd.DataFrame(Y, pd.Index(labels, name=name)).iloc[order]


@pytest.mark.parametrize("order", [ORDER, slice(None)])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_files_are_aligned(read, spelling, order):
    table, labels = X.assign(image=NAMES), SPELLINGS[spelling]
    assert_allclose(read(table, labelled(labels, order=order)), Y)
    square = squareform(pdist(Y))
    full = pd.DataFrame(square, labels, labels).iloc[order, order]
    for matrix in full, full.iloc[:, ::-1], full.where(np.tri(40, dtype=bool)):
        assert_allclose(read(table, matrix, read_distances), square)


@pytest.mark.parametrize("labels", [IN_PART, np.array(["typo", *NAMES[1:]])])
def test_labels_that_match_in_part(read, labels):
    table = X.assign(image=NAMES)
    assert_allclose(read(table, labelled(labels, order=slice(None))), Y)
    with pytest.raises(InputError, match="column 'image' has"):
        read(table, labelled(labels))
    with pytest.raises(InputError, match="column 'image' has"):
        read(X.assign(image=labels), labelled(NAMES))


def test_a_shuffled_index_of_pandas(read, tmp_path):
    y = labelled(range(40))
    for table, index in (X, False), (X, True), (X.assign(trial=range(40)), False):
        with pytest.raises(InputError, match="delete the labels"):
            read(table, y, index=index)
    with pytest.raises(InputError, match="out of order"):
        read_responses(tmp_path / "y.csv")
    assert_allclose(read(X.iloc[ORDER], y, index=True), Y[ORDER])
    assert_allclose(read(X[::-1], y, index=True), Y[::-1])


def test_counted_rows_beside_a_shuffled_id(read, tmp_path):
    table = X.iloc[ORDER].assign(trial=range(1, 41), id=ORDER + 1)

    def counted(name, start=1):
        return labelled(range(start, start + 40), name, slice(None))

    assert_allclose(read(table, counted("ID")), Y[ORDER])
    assert_allclose(read(table, counted("trial")), Y)
    assert_allclose(read(table, counted(None, start=0)), Y)
    with pytest.raises(InputError, match="column 'id' has"):
        read(table, counted(None))
    np.savetxt(tmp_path / "y.txt", np.c_[1:41, Y][::-1], header="id a b c d")
    names = {"id": list(map(str, ORDER + 1))}
    assert_allclose(read_responses(tmp_path / "y.txt", names=names)["y"], Y[ORDER])


def test_labels_that_repeat_or_differ_only_in_case(read):
    kinds = np.tile(["face", "house", "cat", "shoe"], 10)
    assert_allclose(read(X.assign(kind=kinds), labelled(kinds, order=slice(None))), Y)
    with pytest.raises(InputError, match="column 'kind' has"):
        read(X.assign(kind=kinds), labelled(kinds))
    words = ["Polish", "polish", *NAMES[2:]]
    swapped = labelled(words, order=[1, 0, *range(2, 40)])
    assert_allclose(read(X.assign(sentence=words), swapped), Y)


def test_a_column_in_order_vouches_for_the_rows(read):
    table = X.assign(prime=NAMES[ORDER], target=NAMES)
    y = labelled(NAMES, order=slice(None))
    assert_allclose(read(table, y), Y)
    with pytest.warns(UserWarning, match="like an identifier"):
        MLEMRegressor().fit(table, y)


@pytest.mark.parametrize("labels", [*SPELLINGS.values(), IN_PART])
def test_python_refuses_another_order(labels):
    expected = MLEMRegressor().fit(X, Y).coef_
    fitted = MLEMRegressor().fit(X.set_axis(NAMES), labelled(labels, order=slice(None)))
    assert_allclose(fitted.coef_, expected)
    distances = DistanceMatrix(pdist(Y[ORDER]), labels[ORDER])
    for y in labelled(labels), distances:
        refusal = pytest.raises(InputError, match="same names in another order")
        with refusal:
            MLEMRegressor().fit(X.set_axis(NAMES), y)
        with pytest.warns(UserWarning, match="like an identifier"), refusal:
            MLEMRegressor().fit(X.assign(image=NAMES), y)


def test_python_refuses_ids_in_another_order():
    ids = np.arange(1, 41)
    for y in pd.DataFrame(Y, ids), DistanceMatrix(pdist(Y), ids):
        refusal = pytest.raises(InputError, match=r"X\['id'\] and of y")
        with pytest.warns(UserWarning, match="like an identifier"), refusal:
            MLEMRegressor().fit(X.assign(id=ORDER + 1), y)
        MLEMRegressor().fit(X.assign(rank=ORDER + 1), y)
    table = X.set_axis(pd.Index([*ids[:-1], 99], name="id"))
    with pytest.raises(InputError, match="same names in another order"):
        MLEMRegressor().fit(table, labelled(ids, "id"))


def test_a_default_index_names_no_stimulus():
    data = make_mlem(200, 2, 4, random_state=0)
    table = data.features.assign(id=np.random.default_rng(0).permutation(200))
    folds = KFold(20, shuffle=True, random_state=0)
    with pytest.warns(UserWarning, match="like an identifier"):
        scores = [
            cross_val_score(MLEMRegressor(), table, y, cv=folds, error_score="raise")
            for y in (data.responses, pd.DataFrame(data.responses))
        ]
    assert_allclose(*scores)
