"""Check parameters, and warn at the user's own line."""

import inspect
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from typing import TypeGuard

import numpy as np

from .exceptions import InputError, InputWarning

# What stands between the user's call and a warning.
_LIBRARIES = {"sklearn_mlem", "sklearn", "joblib", "tqdm", "contextlib", "functools"}
_held: ContextVar[list[InputWarning] | None] = ContextVar("held", default=None)


def warn(message: str, parameter: str | None = None) -> None:
    """Warn about the input, at the nearest line that is not a library's."""
    warning = InputWarning(message, parameter=parameter)
    if (held := _held.get()) is not None:
        held.append(warning)
        return
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


@contextmanager
def held_warnings() -> Iterator[list[InputWarning]]:
    """Collect what `warn` is given in this thread, which `catch_warnings` cannot do.

    A worker has no line of the user's to point at, so it hands its warnings back.
    """
    held: list[InputWarning] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


@contextmanager
def warnings_once() -> Iterator[list[InputWarning]]:
    """Hold the warnings, with any that are added, and give each once at the end."""
    try:
        with held_warnings() as held:
            yield held
    finally:
        for message, parameter in {str(w): w.parameter for w in held}.items():
            warn(message, parameter)


def is_integer(value: object) -> TypeGuard[int]:
    """Whether `value` is an integer other than True or False."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def check_option(name: str, value: object, options: Sequence[object]) -> None:
    """Refuse a parameter that is not one of its `options`."""
    if not isinstance(value, str | bool | np.bool_) or value not in options:
        listed = ", ".join(map(repr, options))
        message = f"{name} must be one of {listed}; got {value!r}."
        raise InputError(message, parameter=name)


def check_flag(name: str, value: object) -> None:
    """Refuse anything but a boolean: the string "False" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}.")


def check_count(name: str, value: object, minimum: int = 1) -> None:
    """Refuse a parameter that is not an integer of at least `minimum`."""
    if not is_integer(value) or value < minimum:
        message = f"{name} must be an integer from {minimum} up; got {value!r}."
        raise InputError(message, parameter=name)


def check_fraction(name: str, value: object) -> None:
    """Refuse a parameter that is not strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        message = f"{name} must lie between 0 and 1; got {value!r}."
        raise InputError(message, parameter=name)


def listing(items: Iterable[object], limit: int = 6) -> str:
    """As in "a, b and c", or "a, b and 5 more"."""
    words = [str(item) for item in items]
    if len(words) > limit:
        words[limit - 1 :] = [f"{len(words) - limit + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
