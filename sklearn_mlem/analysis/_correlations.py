"""How far the features of a design can be told apart."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._engine.stimuli import learn_stimuli
from .._engine.wrappers import final_settings, seeded, shared_steps
from .._pairs.design import Design
from .._pairs.effects import term_effects
from .._pairs.features import Categorical
from .._pairs.moments import term_covariance


class _PlainDifferences(Design):
    """A design whose terms are Δ, and not Δ²."""

    def z(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return np.sqrt(super().z(i, j))


def feature_correlations(
    features: ArrayLike, *, estimator: BaseEstimator | None = None
) -> pd.DataFrame:
    """Correlate the pair differences Δ of every two features.

    The more two features correlate, the less either can matter given the other.
    Categorical features take a time linear in the stimuli; with a continuous one,
    every pair is visited.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    estimator : estimator, default=None
        An MLEM, alone or behind a :class:`~sklearn_mlem.PairwiseFeatureTransformer`,
        that says how the features are compared.

    Returns
    -------
    correlations : DataFrame of shape (n_features, n_features)
        Pearson's r over all pairs; NaN for a feature whose Δ is the same in all.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.analysis import feature_correlations
    >>> X = pd.DataFrame({"noun": list("aabb"), "verb": list("abab")})
    >>> feature_correlations(X).loc["noun"].round(2).to_dict()
    {'noun': 1.0, 'verb': -0.5}
    """
    if (steps := shared_steps(seeded(estimator, 0))) is None:
        raise TypeError(
            "estimator must be an MLEM, alone or behind a PairwiseFeatureTransformer; "
            f"got {estimator!r}."
        )
    for step in steps:
        features = step.fit_transform(features)
    settings = replace(final_settings(estimator), interactions=False)
    stimuli = learn_stimuli(settings, features)
    design = stimuli.design
    if any(type(feature) is not Categorical for feature in design.features):
        design = _PlainDifferences(design.features, mask=design.mask)
    rows = design.stimuli
    gram = (
        term_effects(design, rows)[1]
        if settings.stimulus_effects
        else design.gram(rows)
    )
    covariance = term_covariance(gram)[1:, 1:]
    spread = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.nan))
    names = stimuli.names
    correlations = np.clip(covariance / np.outer(spread, spread), -1, 1)
    return pd.DataFrame(correlations, pd.Index(names, name="feature"), names)
