"""Pickles, workers and warnings: what every estimator and analysis shares."""

import pickle
import pickletools

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_mlem import ConditionalPermutationImportance, MLEMRegressor
from sklearn_mlem.analysis import layer_profile
from sklearn_mlem.datasets import make_mlem
from sklearn_mlem.exceptions import InputError, InputWarning

DATA = make_mlem(n_stimuli=40, n_features=2, n_units=6, random_state=0)
X, Y = DATA.features, DATA.responses
LAYERS = Y.reshape(40, 3, 2)


@pytest.mark.parametrize("target", ["squared", "rank"])
def test_a_pickle_names_no_private_class(target):
    model = ConditionalPermutationImportance(MLEMRegressor(target=target)).fit(X, Y)
    stored = pickle.dumps(model)
    texts = {text for _, text, _ in pickletools.genops(stored) if type(text) is str}
    modules = {text for text in texts if text.startswith("sklearn_mlem")}
    assert modules == {"sklearn_mlem._importance", "sklearn_mlem._regressor"}
    np.testing.assert_array_equal(pickle.loads(stored).predict(X), model.predict(X))


def test_a_pickle_of_a_later_format_is_refused():
    state = MLEMRegressor().fit(X, Y).__getstate__()
    with pytest.raises(InputError, match="Upgrade"):
        MLEMRegressor().__setstate__(state | {"_format": state["_format"] + 1})


def test_workers_keep_the_configuration():
    seen = []

    def spy(table):
        seen.append(sklearn.get_config()["working_memory"])
        return table

    estimator = make_pipeline(FunctionTransformer(spy), MLEMRegressor())
    with sklearn.config_context(working_memory=7):
        layer_profile(X, LAYERS, estimator=estimator, n_jobs=2)
    assert set(seen) == {7}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_multiprocessing_backend():
    with joblib.parallel_config("multiprocessing"):
        profile = layer_profile(X, LAYERS, n_jobs=2, random_state=0)
    pd.testing.assert_frame_equal(profile, layer_profile(X, LAYERS, random_state=0))


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_warning_comes_once_at_the_users_line(n_jobs):
    # Each layer's clone gives it, and so do those of its folds.
    estimator = make_pipeline(FunctionTransformer(), MLEMRegressor())
    with pytest.warns(InputWarning, match="only counts the rows") as caught:
        layer_profile(
            X.assign(row=range(40)), LAYERS, estimator=estimator, n_jobs=n_jobs
        )
    assert [warning.filename for warning in caught] == [__file__]
