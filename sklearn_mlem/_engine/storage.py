"""A fit as plain data, which is what pickles hold. ``doc/files.rst`` has the format."""

from dataclasses import fields
from typing import Any

from .._inputs.columns import Columns
from .._pairs.predictor import ResponsePredictor
from .._pairs.targets import Power, Rank
from .encoding import ResponseEncoding
from .fit import Fit
from .stimuli import FeatureEncoding

FORMAT = 2
State = dict[str, Any]


def to_plain(fit: Fit) -> State:
    """The fit, with a dict in place of each private class."""
    features, responses = _fields(fit.features), _fields(fit.responses)
    return _fields(fit) | {
        "features": features | {"columns": _fields(fit.features.columns)},
        "responses": responses | {"target": _fields(fit.responses.target)},
        "predictor": fit.predictor and _fields(fit.predictor),
    }


def from_plain(state: State) -> Fit:
    """Undo `to_plain`."""
    features, responses = state["features"], state["responses"]
    columns, target = Columns(**features["columns"]), responses["target"]
    target = (Power if "exponent" in target else Rank)(**target)
    rebuilt: State = {
        "features": FeatureEncoding(**features | {"columns": columns}),
        "responses": ResponseEncoding(**responses | {"target": target}),
        "predictor": state["predictor"] and ResponsePredictor(**state["predictor"]),
    }
    return Fit(**state | rebuilt)


def _fields(instance: Any) -> State:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def migrate(state: State) -> None:
    """Bring the attributes of an MLEM that version 0.1 fitted to format 2."""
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
