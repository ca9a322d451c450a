"""The extractor as a scikit-learn transformer."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import sklearn
import transformers
from joblib import Parallel, delayed
from language_models import BERT, MINI, tiny
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from sklearn_mlem import HFActivationExtractor, MLEMRegressorCV
from sklearn_mlem.datasets import make_short_sentences

TEXTS = ["Mary sings.", "Who left?"]


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_mixin_order,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_set_params,
        estimator_checks.check_valid_tag_types,
    ],
)
def test_the_checks_that_need_no_numeric_input(check):
    check("HFActivationExtractor", HFActivationExtractor())


def test_fit_records_the_model_and_a_clone_forgets_it():
    extractor = HFActivationExtractor(BERT, layer=5, device="cpu").fit(TEXTS)
    assert (extractor.n_layers_, extractor.n_units_) == (12, 768)
    assert (extractor.device_, extractor.cache_folder_) == ("cpu", None)
    assert re.fullmatch("[0-9a-f]{40}", extractor.revision_)
    assert vars(clone(extractor)) == extractor.get_params()


def test_the_recorded_commit_can_be_pinned():
    extractor = HFActivationExtractor(MINI, pooling="cls").fit(TEXTS)
    pinned = HFActivationExtractor(
        MINI, pooling="cls", revision=extractor.revision_
    ).fit(TEXTS)
    assert pinned.revision_ == extractor.revision_
    np.testing.assert_array_equal(pinned.transform(TEXTS), extractor.transform(TEXTS))


def test_weights_are_shared_by_clones_and_stay_out_of_pickles(monkeypatch):
    extractor = HFActivationExtractor(MINI, pooling="cls", layer=2)
    result = extractor.fit_transform(TEXTS)
    pickled = pickle.dumps(extractor)
    assert len(pickled) < 2_000
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", None)
    for other in (clone(extractor), pickle.loads(pickled)):
        np.testing.assert_array_equal(other.transform(TEXTS), result)


def test_a_clone_does_not_copy_a_loaded_model():
    extractor = HFActivationExtractor(tiny(), layer=1)
    twin = clone(make_pipeline(extractor))[0]
    assert twin is not extractor
    assert twin.model is extractor.model
    assert twin.layer == 1


@pytest.mark.parametrize("routing", [False, True])
def test_a_pipeline_decodes_tense(routing):
    data = make_short_sentences()
    rows = np.random.default_rng(0).choice(len(data.sentences), 80, replace=False)
    texts, tense = np.array(data.sentences)[rows], data.features["tense"].iloc[rows]
    extractor = HFActivationExtractor(MINI, layer=2, pooling="mean")
    pipeline = make_pipeline(extractor, RidgeClassifier())
    with sklearn.config_context(enable_metadata_routing=routing):
        # With routing, scikit-learn 1.6.0 needs params.
        scores = cross_val_score(
            pipeline, texts, tense, cv=StratifiedKFold(2), params={}
        )
    assert scores.mean() > 0.8


def test_texts_are_not_taken_for_metadata():
    assert not [
        name
        for name in dir(HFActivationExtractor)
        if name.endswith("_request") and name.startswith("set_")
    ]


def test_containers_and_pandas_output():
    extractor = HFActivationExtractor(tiny())
    expected = extractor.transform(TEXTS)
    series = pd.Series(TEXTS, index=["b", "a"])
    for texts in (tuple(TEXTS), np.array(TEXTS), series, series.to_frame()):
        np.testing.assert_array_equal(extractor.transform(texts), expected)
    # scikit-learn 1.6 keeps the index of a frame, but not of a Series.
    table = clone(extractor.set_output(transform="pandas")).fit_transform(
        series.to_frame()
    )
    assert list(table.index) == ["b", "a"]
    assert list(table.columns[:2]) == ["unit0", "unit1"]
    np.testing.assert_array_equal(table, expected)


def test_threads_do_not_disturb_each_other():
    model, texts = tiny(), [f"{i} " + "word " * i for i in range(20)]
    extractors = [
        HFActivationExtractor(model, layer=i % 4, truncate=i % 3 == 0) for i in range(8)
    ]
    together = Parallel(4, prefer="threads")(
        delayed(extractor.transform)(texts) for extractor in extractors
    )
    np.testing.assert_allclose(
        together, [extractor.transform(texts) for extractor in extractors], atol=1e-6
    )


@pytest.mark.parametrize("verbose", [False, True])
def test_only_the_progress_bar_is_printed(capsys, verbose):
    HFActivationExtractor(BERT, layer=0, verbose=verbose).transform(TEXTS)
    out, err = capsys.readouterr()
    assert not out
    assert "2/2" in err if verbose else not err


def test_repeats_are_groups_and_get_one_warning_if_the_users_groups_part_them():
    texts = [*TEXTS, TEXTS[0], *(f"Take {k}." for k in range(9))]
    X, extractor = [["a"], ["b"]] * 6, HFActivationExtractor(tiny())
    model = MLEMRegressorCV(response_transformer=extractor, random_state=0)
    grouped = clone(model).fit(X, texts, groups=[0, 1, 0, *range(2, 11)])
    np.testing.assert_array_equal(model.fit(X, texts).cv_scores_, grouped.cv_scores_)
    message = r"row 2, 'Mary sings.', repeats row 0.*as groups"
    with pytest.warns(UserWarning, match=message) as caught:
        model.fit(X, texts, groups=range(12))
    assert len(caught) == 1
    assert caught[0].filename == __file__
