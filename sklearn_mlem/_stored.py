"""Open what earlier releases stored. ``doc/files.rst`` has the formats.

Pickles of format 1 also name `Power`, `Rank`, `LevelSums` and `ResponsePredictor`, so
those must stay where they are in `_pairs`.
"""

import sys
from typing import Any

import numpy as np

from ._stats.corrections import false_discovery

FORMAT = 3
State = dict[str, Any]


class FeatureEncoder:
    """What format 1 learned from X."""


class ResponseEncoder:
    """What format 1 learned from y."""


# The modules in which pickles look for classes that are now found in these.
_MOVED = {
    "sklearn_mlem._stored": ["sklearn_mlem._encoding"],
    "sklearn_mlem.plot": [
        f"sklearn_mlem.plot._{name}"
        for name in (
            "clusters",
            "correlations",
            "depth",
            "distances",
            "mds",
            "nesting",
            "regions",
            "similarity",
            "time_course",
        )
    ],
}


def answer_for_moved_modules(name: str) -> None:
    """Let the module of this `name` stand in for those whose classes it has."""
    sys.modules.update(dict.fromkeys(_MOVED[name], sys.modules[name]))


answer_for_moved_modules(__name__)


def upgrade_importance(state: State, version: int) -> State:
    """The attributes of an importance. Its p-values stay those that it computed."""
    if version == 1 and (pvalues := state.get("pvalues_")) is not None:
        state["_tests"] = {
            "pvalue": pvalues,
            "pvalue_fdr": false_discovery(pvalues),
            "sign_flips": np.zeros(len(pvalues), dtype=bool),
            "pvalue_fwer": np.minimum(len(pvalues) * pvalues, 1),
        }
    if version < 3 and (tests := state.get("_tests")) is not None:
        tests["significant"] = 1.0 * (tests["pvalue_fwer"] < 0.05)
    if state.get("test", "jackknife") == "jackknife":
        state["test"] = "auto"
    return {"n_flips": 999} | state


def upgrade_mlem(state: State, version: int) -> State:
    """The attributes of an MLEM, with any fit as the plain data of today's format."""
    if version == 1 and "_beta" in state:
        _gather_fit(state)
    state = {"stimulus_effects": False, "feature_vectors": None} | state
    if "_fit" in state:
        state["stimulus_effects_"] = state["_fit"].get("stimulus_effects", False)
    return state


def _gather_fit(state: State) -> None:
    """Format 1 kept a fit in several attributes, and in classes of its own."""
    features, responses = vars(state.pop("_features")), vars(state.pop("_responses"))
    columns, predictor = vars(features["transformer"]), state.pop("_predictor")
    unit_shape = state.pop("_unit_shape", None)
    if predictor is not None:
        predictor = dict(vars(predictor))
        predictor.pop("_effects", None)
        predictor |= vars(predictor.pop("levels"))
    del state["_gram"]
    state["_columns"] = columns["_columns"]
    state["_fit"] = {
        "features": {
            "columns": {
                "names": features["names"],
                "levels": columns["categories_"],
                "lows": columns["data_min_"],
                "spans": columns["data_range_"],
            },
            "matrices": features["matrices"],
            "interactions": features["interactions"],
        },
        "responses": {
            "target": vars(responses["target"]),
            "texts": [(text, *(span or ())) for text, span in responses["texts"]],
            **{k: responses[k] for k in ("transformer", "metric", "metric_params")},
        },
        "beta": state.pop("_beta"),
        "alpha": state.get("alpha_", state.get("alpha")),
        "cv_scores": state.get("cv_scores_"),
        "unit_shape": predictor and unit_shape,
        "predictor": predictor,
    }
