"""One set of stimuli under an MLEM's settings, and its folds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ._encoding import (
    FeatureEncoder,
    ResponseEncoder,
    check_usable,
    warn_about_responses,
)
from ._pairs.design import Design, digest
from ._pairs.moments import Moments
from ._pairs.pairs import Pairs, Split
from ._validation import Responses, as_rows, check_rows, is_constant
from .exceptions import InputError


class ConstantResponsesError(InputError):
    """No two stimuli are further apart than any others."""


def check_varies(responses: Responses) -> None:
    """Refuse responses that are all the same."""
    if is_constant(responses):
        raise ConstantResponsesError(
            "The responses in y are constant, so their distances are all equal and "
            "there is nothing to explain. (So is [CLS] at layer 0.)"
        )


@dataclass(frozen=True)
class Stimuli:
    """A table of features, encoded once for all the responses that share it."""

    table: pd.DataFrame
    encoder: FeatureEncoder
    design: Design


@dataclass(frozen=True)
class Fold:
    """The moments of a split; `test` leaves out the pairs inside a group."""

    train: Moments
    test: Moments
    train_rows: np.ndarray
    test_rows: np.ndarray
    pairs: Pairs


class Problem:
    """Stimuli with their responses."""

    def __init__(
        self, stimuli: Stimuli, y: Any, make_encoder: Callable[[], ResponseEncoder]
    ) -> None:
        y = as_rows(y)
        check_rows(stimuli.table, y)
        self.stimuli = stimuli
        self.rows = stimuli.design.stimuli
        self._make_encoder = make_encoder
        self.encoder = make_encoder()
        self.responses = self.encoder.fit(y, self.rows)
        check_rows(stimuli.table, self.responses)
        self._y = self.responses if self.encoder.transformer is None else y
        check_varies(self.responses)
        warn_about_responses(self.responses, self.encoder.target_name)
        self.pairs = self.encoder.pairs(stimuli.design, self.responses)
        self._splits: dict[tuple, list[tuple[Moments, Moments]]] = {}

    def _split(
        self, rows: np.ndarray, splits: Sequence[Split]
    ) -> list[tuple[Moments, Moments]]:
        # A refitted MLEMRegressorCV mostly asks for the outer folds again.
        key = tuple(digest(part) for split in splits for part in split)
        if key not in self._splits:
            self._splits[key] = self.pairs.split(rows, splits)
        return self._splits[key]

    def folds(
        self, rows: np.ndarray, splits: Sequence[Split], groups: np.ndarray | None
    ) -> Iterator[Fold]:
        """The moments of each split of `rows`, with nothing learned from its test."""
        shared = None if self.encoder.learns else self._split(rows, splits)
        for k, (train, test) in enumerate(splits):
            if shared is None:
                encoder = self._make_encoder()
                pairs = encoder.pairs(self.stimuli.design, encoder.fit(self._y, train))
                training, held_out = pairs.fitting_moments(train), pairs.moments(test)
            else:
                pairs, (training, held_out) = self.pairs, shared[k]
            held_out = pairs.between(held_out, test, groups)
            check_usable(training.n_pairs, f"Training fold {k}")
            check_usable(held_out.n_pairs, f"Test fold {k}")
            yield Fold(training, held_out, train, test, pairs)
