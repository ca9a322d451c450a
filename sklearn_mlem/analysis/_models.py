"""Controls: the same profile for other checkpoints, and for untrained weights."""

import os
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import BaseEstimator, clone
from tqdm.auto import tqdm

from .._checks import check_fraction
from .._engine.evaluator import Evaluator
from .._engine.folds import CV, RandomState
from .._engine.plan import Plan
from .._engine.questions import Asked, FeatureGroups, ItemsLike
from .._engine.significance import Significance
from .._inputs.layers import Adjacency, Layers, as_edges
from .._inputs.repeats import check_repeats
from .._inputs.responses import as_responses
from ..exceptions import InputError
from ..hf import HFActivationExtractor, HFAudioExtractor, HFImageExtractor
from ._tables import check_table, check_unique

_Extractor = HFActivationExtractor | HFAudioExtractor | HFImageExtractor


def model_profile(
    features: ArrayLike,
    sentences: ArrayLike,
    models: Sequence[Any] | Mapping[Any, Any],
    *,
    layers: Sequence[int] | None = None,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    conditional: bool = True,
    feature_groups: FeatureGroups = None,
    test: str = "auto",
    n_flips: int = 999,
    items: ItemsLike = None,
    adjacency: Adjacency = None,
    confidence: float | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Compute the layer profile of several language models, on the same folds.

    This gives both of the paper's controls: a model beside its untrained self, and
    checkpoints that differ in their seed, for :func:`average_models`. Every model is
    checked before any is run, and one model's activations are held at a time.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    sentences : array-like of shape (n_stimuli,) or (n_stimuli, n_fields)
        The texts, as :class:`~sklearn_mlem.HFActivationExtractor` takes them, or the
        images or sounds.
    models : list or mapping of length n_models
        Each is a name on the hub, a folder, or an
        :class:`~sklearn_mlem.HFActivationExtractor`, which can set ``untrained``,
        ``revision``, ``pooling`` and ``cache``. A mapping gives their labels. For
        images or sounds, each is an :class:`~sklearn_mlem.HFImageExtractor` or an
        :class:`~sklearn_mlem.HFAudioExtractor`.
    layers : sequence of int, default=None
        The layers. None is all of each model's, but for the embeddings. With
        ``site="heads"``, the table has a ``(layer, head)`` for each of their heads.
    estimator, cv, groups, conditional, feature_groups, test, n_flips, items
        As in :func:`layer_profile`.
    adjacency, confidence, n_jobs, random_state, verbose
        As in :func:`layer_profile`.

    Returns
    -------
    profile : DataFrame of shape (n_models * n_layers * n_features, n_columns)
        ``model``, then the columns of :func:`layer_profile`. P-values are
        corrected within each model.

    Examples
    --------
    >>> from sklearn_mlem import HFActivationExtractor
    >>> from sklearn_mlem.analysis import model_profile
    >>> from sklearn_mlem.datasets import make_short_sentences
    >>> data = make_short_sentences()
    >>> models = {
    ...     "trained": HFActivationExtractor(cache=True),
    ...     "untrained": HFActivationExtractor(cache=True, untrained=True),
    ... }
    >>> model_profile(data.features, data.sentences, models).shape  # doctest: +SKIP
    (216, 13)
    """
    extractors = _extractors(models)
    if layers is not None and (np.ndim(layers) != 1 or not len(layers)):
        raise InputError(f"layers must be a list of layers; got {layers!r}.")
    asked = Asked(items, conditional, feature_groups)
    texts = {0: as_responses(sentences)}
    plan = Plan(estimator, features, groups, cv, random_state, texts, asked)
    how = Significance(test, n_flips, adjacency is not None)
    evaluator = Evaluator(plan, how, confidence)
    texts[0].check_rows(plan.table)
    check_repeats(sentences, plan.groups.codes)
    chosen = {
        label: _layers(extractor.fit(sentences), layers, label)
        for label, extractor in extractors.items()
    }
    tables = []
    for label in tqdm(extractors, desc="Models", disable=not verbose):
        responses = extractors[label].transform_layers(sentences, chosen[label])
        # Heads, and layers of several widths, come under their own labels.
        labels = None if isinstance(responses, Mapping) else chosen[label]
        own = Layers(responses, 1, labels)
        edges = as_edges(adjacency, len(own))
        table = evaluator.layers(own, n_jobs).table(list(own), edges)
        del responses, own
        table.insert(0, "model", [label] * len(table))
        if confidence is not None:
            table.attrs["confidence"] = confidence
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def average_models(profile: pd.DataFrame, *, confidence: float = 0.95) -> pd.DataFrame:
    """Average the importances over models, with a confidence interval for the mean.

    The interval is Student's, and takes the models for independent draws, such as
    training runs with different seeds. It says nothing about other stimuli.

    Parameters
    ----------
    profile : DataFrame of shape (n_models * n_layers * n_features, n_columns)
        From :func:`model_profile`, or tables from :func:`layer_profile` that were
        stacked with a ``model`` column. All need the same layers and features.
    confidence : float, default=0.95
        The level of the intervals.

    Returns
    -------
    average : DataFrame of shape (n_layers * n_features, 7)
        ``layer``; ``feature``; the mean ``importance``; ``ci_low``; ``ci_high``; the
        mean ``score``; and ``n_models``, without those whose layer is constant.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.analysis import average_models
    >>> profile = pd.DataFrame({"model": list("abc"), "importance": [0.4, 0.5, 0.6]})
    >>> average_models(profile.assign(layer=1, feature="tense", score=0.3)).round(2)
       layer feature  importance  ci_low  ci_high  score  n_models
    0      1   tense         0.5    0.25     0.75    0.3         3
    """
    keys = ["model", "layer", "feature"]
    check_table(profile, "profile", [*keys, "importance", "score"], "model_profile")
    check_unique(profile, "profile", keys)
    check_fraction("confidence", confidence)
    if (n_models := profile["model"].nunique()) < 2:
        raise InputError(f"It takes at least 2 models; got {n_models}.")
    cells = profile.groupby(keys[1:], sort=False, observed=True)
    if len(rare := cells.size().loc[lambda sizes: sizes < n_models]):
        layer, feature = rare.index.tolist()[0]
        raise InputError(
            f"Only {rare.iloc[0]} of the {n_models} models have layer {layer!r} with "
            f"the feature {feature!r}. Average models of one depth, or keep the rows "
            "that all share."
        )
    mean, count = cells["importance"].mean(), cells["importance"].count()
    radius = cells["importance"].sem() * stats.t.ppf((1 + confidence) / 2, count - 1)
    columns = {"importance": mean, "ci_low": mean - radius, "ci_high": mean + radius}
    average = pd.DataFrame(columns).assign(score=cells["score"].mean(), n_models=count)
    average = average.reset_index()
    average.attrs["confidence"] = confidence
    return average


def _extractors(
    models: Sequence[Any] | Mapping[Any, Any],
) -> dict[Hashable, _Extractor]:
    """A fresh extractor for each model, under its label."""
    if not isinstance(models, Mapping | list | tuple):
        raise TypeError(f"models must be a list or a mapping; got {models!r}.")
    if not models:
        raise InputError("models is empty.")
    extractors = [
        clone(model) if isinstance(model, _Extractor) else HFActivationExtractor(model)
        for model in (models.values() if isinstance(models, Mapping) else models)
    ]
    labels = list(models if isinstance(models, Mapping) else map(_label, extractors))
    if len(set(labels)) < len(labels):
        raise InputError(
            f"Two models have the label {max(labels, key=labels.count)!r}. Name them "
            "with a mapping, {label: model}."
        )
    return dict(zip(labels, extractors, strict=True))


def _label(extractor: _Extractor) -> str:
    if not isinstance(extractor.model, str | os.PathLike):
        raise TypeError(
            "A list of models holds names, folders or extractors of them; got a "
            f"{type(extractor.model).__name__}. Give loaded models as a mapping, "
            "{label: (model, tokenizer)}."
        )
    label = os.fspath(extractor.model)
    if extractor.revision is not None:
        label += f"@{extractor.revision}"
    if extractor.untrained:
        label += f" (untrained, seed {extractor.random_state})"
    return label


def _layers(
    extractor: _Extractor, layers: Sequence[int] | None, label: Hashable
) -> list[int]:
    every, first = range(extractor.n_layers_ + 1), extractor.layers_[0]
    if layers is None:
        return list(every[1:])
    with suppress(IndexError, TypeError):
        chosen = list(dict.fromkeys(every[layer] for layer in layers))
        if min(chosen) >= first:
            return chosen
    raise InputError(
        f"The model {label!r} has the layers {first} to {every[-1]}; got {layers!r}."
    )
