"""Reach the MLEM inside pipelines and searches."""

from typing import Any

from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from ._features import PairwiseFeatureTransformer
from ._regressor import BaseMLEM, MLEMRegressor, MLEMRegressorCV


def _is_search(estimator: Any) -> bool:
    return hasattr(estimator, "estimator") and hasattr(estimator, "refit")


def _steps(pipeline: Pipeline) -> list[Any]:
    return [
        step for _, step in pipeline.steps[:-1] if step not in (None, "passthrough")
    ]


def final_mlem(estimator: Any) -> BaseMLEM:
    """The MLEM in which an estimator ends. None is the default one."""
    inner = MLEMRegressor() if estimator is None else estimator
    while not isinstance(inner, BaseMLEM):
        if isinstance(inner, Pipeline):
            inner = inner[-1]
        elif _is_search(inner) and inner.refit:
            inner = inner.estimator
        else:
            raise TypeError(
                "estimator must be an MLEM, or a pipeline or a search with refit that "
                f"ends in one; got {inner!r}."
            )
    return inner


def prepare(estimator: Any, seed: int) -> Any:
    """A clone of an MLEM, or of what ends in one, with no seed left to chance."""
    mlem = final_mlem(estimator)
    return seeded(mlem if estimator is None else estimator, seed)


def seeded(estimator: Any, seed: int) -> Any:
    """A clone in which every `random_state` that was None is `seed`."""
    estimator = clone(estimator)
    for value in estimator.get_params().values():
        splitter = hasattr(value, "get_n_splits")  # which `clone` has copied
        if splitter and getattr(value, "random_state", 0) is None:
            value.random_state = seed
    unset = [
        name
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    return estimator.set_params(**dict.fromkeys(unset, seed))


def plain_parts(estimator: Any) -> tuple[list[Any], BaseMLEM] | None:
    """The transformers and the MLEM, if folds can share the transformers' work."""
    if isinstance(estimator, BaseMLEM):
        return [], estimator
    if isinstance(estimator, Pipeline) and isinstance(estimator[-1], BaseMLEM):
        steps = _steps(estimator)
        if all(type(step) is PairwiseFeatureTransformer for step in steps):
            return steps, estimator[-1]
    return None


def unwrap(estimator: Any, X: Any) -> tuple[BaseMLEM, Any]:
    """The MLEM inside a fitted estimator, and X as it arrives there."""
    if isinstance(estimator, BaseMLEM):
        return estimator, X
    if isinstance(estimator, Pipeline):
        for step in _steps(estimator):
            X = step.transform(X)
        return unwrap(estimator[-1], X)
    for name in ("best_estimator_", "estimator_"):
        if hasattr(estimator, name):
            return unwrap(getattr(estimator, name), X)
    raise TypeError(f"Expected a fitted MLEM, or what ends in one; got {estimator!r}.")


def _group_params(estimator: Any, groups: Any) -> dict[str, Any]:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return {f"{name}__{k}": v for k, v in _group_params(last, groups).items()}
    if _is_search(estimator):
        return {**_group_params(estimator.estimator, groups), "groups": groups}
    return {"groups": groups} if isinstance(estimator, MLEMRegressorCV) else {}


def fit_clone(estimator: Any, X: Any, y: Any, groups: Any) -> Any:
    """Fit a clone, and hand the `groups` to every step that splits."""
    params = {} if groups is None else _group_params(estimator, groups)
    with config_context(enable_metadata_routing=False):
        return clone(estimator).fit(X, y, **params)
