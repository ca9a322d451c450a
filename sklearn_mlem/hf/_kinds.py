"""Sending a model, or stimuli, to the extractor that takes them."""

import os
from typing import Any

import numpy as np

from .._inputs.media import kind_of_file
from ..exceptions import InputError

EXTRACTORS = {
    "text": "HFActivationExtractor",
    "images": "HFImageExtractor",
    "sounds": "HFAudioExtractor",
}
# What a configuration states if its model reads each kind. A model of speech has a
# vocabulary too, for what it writes, so text comes last.
_SIGNS = {
    "images": ("vision_config", "num_channels", "image_size"),
    "sounds": ("conv_stride", "num_mel_bins", "feature_projection_input_dim"),
    "text": ("vocab_size",),
}


def kind_of_model(config: Any) -> str | None:
    """What a model seems to read: "images", "sounds" or "text"."""
    parts = (config, getattr(config, "encoder", None))
    for kind, signs in _SIGNS.items():
        if any(getattr(part, sign, None) for part in parts for sign in signs):
            return kind
    return None


def wrong_model(name: str, config: Any, wanted: str) -> InputError:
    """The error for a model that does not read the `wanted` kind of stimuli."""
    remedy = "Pass its activations as responses."
    if (kind := kind_of_model(config)) not in (None, wanted):
        remedy = (
            f"It reads {kind}: use {EXTRACTORS[str(kind)]} for those, or give "
            f"{EXTRACTORS[wanted]} a model of {wanted}."
        )
    message = f"model {name!r} does not read {wanted}. {remedy}"
    return InputError(message, parameter="model")


def refuse_media(texts: Any) -> None:
    """Refuse images or sounds as texts: a model would read their files' names."""
    if kind := _kind_of_stimuli(texts):
        raise InputError(
            f"These stimuli are {kind}, and {EXTRACTORS['text']} reads text. Use "
            f"{EXTRACTORS[kind]}, with a model of {kind}.",
            parameter="texts",
        )


def _kind_of_stimuli(value: Any, depth: int = 0) -> str | None:
    """Judge a table by its first row, and that by its first field."""
    value = np.asarray(value) if hasattr(value, "head") else value
    if hasattr(value, "getbands"):
        return "images"
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    if depth and is_array and value.dtype.kind in "fiu":
        # Pixels are a row, and samples are a field, beside their rate.
        return "sounds" if depth > 1 else "images" if value.ndim > 1 else None
    if is_array or isinstance(value, list | tuple):
        return _kind_of_stimuli(value[0], depth + 1) if len(value) else None
    # A text may well end as a file's name does.
    kind = kind_of_file(value)
    return kind if not isinstance(value, str) or os.path.isfile(value) else None
