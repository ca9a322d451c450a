"""Open what earlier releases stored. ``doc/files.rst`` has the formats.

Pickles of format 1 also name `Power`, `Rank`, `LevelSums` and `ResponsePredictor`, so
those must stay where they are in `_pairs`.

Cached activations that a release may have computed wrongly are left where they are,
and new ones go under the same key with "corrected" added.
"""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ._stats.corrections import false_discovery

FORMAT = 3
State = dict[str, Any]
Cache = Any  # an ActivationCache, whose package imports this one

# The architectures whose activations the tests of version 0.1 showed to be right. The
# list only spares their users a loading of weights, and need never grow.
_TESTED = frozenset(
    {"bert", "camembert", "distilbert", "electra", "mpnet", "roberta", "xlm-roberta"}
    | {"bloom", "gemma", "gemma2", "gpt2", "gpt_neo", "gpt_neox", "llama", "mistral"}
    | {"olmo2", "opt", "phi3", "qwen2", "qwen3", "bart", "mbart", "mt5", "t5"}
)
# The settings of the processors that can cut an image into tiles.
_TILING = re.compile(r"max_patches|to_patches|pan_and_scan|splitting|tiles|pinpoints")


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


def upgrade_extractor(state: State) -> State:
    """The attributes of an extractor of texts, with the parameters that it lacked."""
    # One that was fitted before "auto" followed a checkpoint's pooling must go on
    # giving the responses that a stored MLEM was fitted to.
    if "pooling_" in state and "prepend_bos_" not in state:
        state["_follows_checkpoint"] = False
    return {"site": "hidden", "head": None, "prepend_bos": False} | state


def text_cache(
    under: Callable[[dict], Cache], key: dict, model_type: str, fits: Callable[[], bool]
) -> Cache:
    """The cache under `key` if 0.1 computed this model rightly, or else a new one.

    That version padded every batch and took a model's hidden states at their word.
    `fits` runs the model, to tell whether both were right.
    """
    old, new = under(key), under(key | {"corrected": True})
    if new.folder.exists():
        return new
    verdict = old.folder / "checked"
    if model_type in _TESTED or verdict.exists():
        return old
    if not fits():
        return new
    with suppress(OSError):  # a cache that cannot be written can still be read
        old.folder.mkdir(parents=True, exist_ok=True)
        verdict.touch()
    return old


def media_cache(
    under: Callable[[dict], Cache], key: dict, checkpoint: Any, device: str
) -> Cache:
    """The cache of images or sounds under `key`, unless its entries may be wrong."""
    new = under(key | {"corrected": True})
    # What a GPU stored under the plain key may have been rounded to TF32.
    rounded = device == "cuda" and key["dtype"] == "float32"
    if rounded or _was_misread(key, checkpoint) or new.folder.exists():
        return new
    return under(key)


def _was_misread(key: dict, checkpoint: Any) -> bool:
    if "sounds" in key:  # The last layer may have been read after the final norm.
        return checkpoint.ends_in_norm
    # An entry may hold one tile for a whole image, or a patch for the class token.
    settings = key["images"]["settings"]
    tiles = any(value and _TILING.search(name) for name, value in settings.items())
    return tiles or (checkpoint.class_comes_last and key["pooling"] != "flatten")
