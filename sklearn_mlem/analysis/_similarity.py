"""How alike the geometries of two systems are, and which features make them so."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator
from tqdm.auto import tqdm

from .._checks import check_fraction, warnings_once
from .._engine.encoding import (
    Encoded,
    Settings,
    check_usable,
    learn_encoding,
    learn_stimuli,
)
from .._engine.layers import attempt, report_empty
from .._engine.questions import (
    Asked,
    FeatureGroups,
    Questions,
)
from .._engine.wrappers import final_settings, seeded, shared_steps
from .._inputs.layers import Layers, LayersLike
from .._inputs.repeats import check_repeats, groups_or_copies
from .._inputs.responses import ConstantResponsesError, Responses
from .._inputs.subjects import Axes, check_sides, two_axes
from .._inputs.tables import as_table, check_enough
from .._pairs.design import Categorical, Design, Mask, sum_by
from .._pairs.distances import Euclidean
from .._pairs.effects import remove_effects, solve_effects, term_effects
from .._pairs.moments import NEGLIGIBLE, term_covariance
from .._pairs.pairs import Pairs
from .._pairs.products import Centred, stimulus_products
from .._pairs.routes import make_design, on_design
from .._stats.importance import TermSet, residual_maps
from .._stats.intervals import used_cases
from .._stats.jackknife import TOLERANCE
from ..exceptions import InputError

# The layers of one side that are held at once: their count, and the numbers of
# those that take memory only while they are held.
_MAX_LAYERS = 64
_MAX_NUMBERS = 2**27
_WHAT = "The comparison of a with b"

Held = dict[Hashable, Encoded]
# Without one of fewer cases than this, centring leaves nothing to correlate.
MIN_CASES = 5


def layer_similarity(
    a: LayersLike,
    b: LayersLike,
    features: ArrayLike | None = None,
    *,
    confidence: float = 0.95,
    estimator: BaseEstimator | None = None,
    groups: ArrayLike | None = None,
    axis: Axes = 1,
    labels_a: ArrayLike | None = None,
    labels_b: ArrayLike | None = None,
    feature_groups: FeatureGroups = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Correlate the distances of each layer of `a` with those of each layer of `b`.

    Each side's target first loses its stimulus effects, by U-centring (Székely and
    Rizzo 2014). For squared Euclidean distances, the default, the correlation is then
    the debiased linear centred kernel alignment (CKA). It is 1 for responses that
    differ by a rotation and a scale, and about 0 for independent ones.

    A feature's share is how far the covariance of the two sides' residuals falls when
    that feature joins the others as a regressor, on the scale of the similarity. A
    feature takes a share only if both sides encode it.

    Parameters
    ----------
    a, b : array-like of shape (n_stimuli, [n_layers,] n_units), or mapping
        Responses to the same stimuli in the same order, or distances, as in
        :func:`layer_profile`. The two may differ in their layers and units. Only pairs
        with a distance on both sides count. Labels of stimuli that disagree are
        refused.
    features : array-like of shape (n_stimuli, n_features), default=None
        The features among which to share out the similarity.
    confidence : float, default=0.95
        The level of the intervals, from the jackknife over stimuli or groups. They are
        NaN with fewer than 5 of those.
    estimator : estimator, default=None
        An MLEM, alone or behind a :class:`~sklearn_mlem.PairwiseFeatureTransformer`.
        It lends both sides its ``metric``, ``target`` and ``response_transformer``,
        and says how features differ. It is not fitted, and nothing is held out.
    groups : array-like of shape (n_stimuli,), default=None
        Stimuli that are not independent. Pairs inside a group take no part.
    axis : int or pair of int, default=1
        The axis of the layers in an array, for both sides or for each.
    labels_a, labels_b : array-like of shape (n_layers,), default=None
        The names of each side's layers. None is their positions, or the mapping's keys.
    feature_groups : dict of list, default=None
        Columns that get one share together, under a name.
    n_jobs : int, default=None
        The number of threads that share the products.
    verbose : int, default=0
        Whether to show a progress bar.

    Returns
    -------
    similarity : DataFrame of shape (n_layers_a * n_layers_b [* n_features], 5 or 8)
        ``layer_a``; ``layer_b``; ``similarity``; ``ci_low``; and ``ci_high``. With
        ``features``, these repeat for each ``feature``, beside its ``share`` and what
        all features together have ``explained``. A constant layer gives NaN, with a
        warning. ``attrs["confidence"]`` holds the level.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.analysis import layer_similarity
    >>> rng = np.random.default_rng(0)
    >>> X = rng.integers(2, size=(400, 2))
    >>> a = X * [4, 4] + rng.normal(size=(400, 2))
    >>> b = X * [4, 0] + rng.normal(size=(400, 2))
    >>> table = layer_similarity(a, b, X)
    >>> table.query("share > 0.05")["feature"].tolist()
    ['x0']
    """
    check_fraction("confidence", confidence)
    axes = two_axes(axis)
    left, right = Layers(a, axes[0], labels_a), Layers(b, axes[1], labels_b)
    first = left[next(iter(left))]
    check_sides(first, right[next(iter(right))])
    same = a is b and axes[0] == axes[1] and list(left) == list(right)
    with warnings_once():
        task = _Task.of(first, features, estimator, groups, feature_groups)
        check_usable(task.design.gram(task.design.stimuli)[0, 0], _WHAT)
        found: dict[tuple[Hashable, Hashable], np.ndarray] = {}
        progress = tqdm(
            total=len(left) * len(right), desc="Layers", disable=not verbose
        )
        with progress:
            for ours in task.batches(left, "a"):
                shared = same and len(ours) == len(left)
                for theirs in [ours] if shared else task.batches(right, "b"):
                    values = task.compare(ours, theirs, confidence, n_jobs)
                    rows = values.reshape(-1, values.shape[-1])
                    found |= zip(product(ours, theirs), rows, strict=True)
                    progress.update(len(rows))
    table = _table(found, list(product(left, right)), list(task.columns))
    table.attrs["confidence"] = confidence
    return table


@dataclass(frozen=True)
class _Task:
    """All that the layers share. Without features, the design has a constant one."""

    settings: Settings
    table: pd.DataFrame
    design: Design
    columns: dict[Hashable, list[int]]
    blanks: list[bool]

    @classmethod
    def of(
        cls,
        y: Responses,
        X: ArrayLike | None,
        estimator: BaseEstimator | None,
        groups: ArrayLike | None,
        feature_groups: FeatureGroups,
    ) -> "_Task":
        final_settings(estimator)  # refuses what ends in no MLEM, before it is cloned
        settings = final_settings(estimator := seeded(estimator, 0))
        if X is None:
            if feature_groups is not None:
                message = "feature_groups names columns of features, which is None."
                raise InputError(message, parameter="feature_groups")
            check_enough(len(y))
            index = next((own for own, *_ in y.labels()), pd.RangeIndex(len(y)))
            mask = Mask(
                groups_or_copies(groups, pd.DataFrame({0: 0}, index), y.data).codes
            )
            design = make_design([Categorical(np.zeros(len(y), int), 1)], mask=mask)
            return cls(settings, pd.DataFrame(index=index), design, {}, [])
        if (steps := shared_steps(estimator)) is None:
            raise TypeError(
                "layer_similarity fits no estimator, so it takes an MLEM alone or "
                f"behind a PairwiseFeatureTransformer; got {estimator!r}."
            )
        table = as_table(X)
        for step in steps:
            X = step.fit_transform(X)
        stimuli = learn_stimuli(settings, X, groups_or_copies(groups, table, y.data))
        questions = Questions(stimuli, Asked(feature_groups=feature_groups))
        columns = {question.name: list(question.members) for question in questions}
        return cls(
            settings, table, stimuli.design, columns, [q.blank for q in questions]
        )

    def batches(self, layers: Layers, side: str) -> Iterator[Held]:
        """The layers that vary, in runs that fit in memory and mask the same pairs."""
        batch: Held = {}
        empty, size = {}, 0
        for label in layers:
            place = f"{side}'s layer {label!r}" if len(layers) > 1 else side
            encoded = attempt(self._encode, f"In {place}: ", layers[label])
            if isinstance(encoded, ConstantResponsesError):
                empty[label] = encoded
                continue
            source = encoded.distances
            is_free = isinstance(source, Euclidean) and layers.keeps(label, source.y)
            own = len(self.table) * source.width * (not is_free)
            if batch and (size + own > _MAX_NUMBERS or not _fits(batch, encoded)):
                yield batch
                batch, size = {}, 0
            batch[label], size = encoded, size + own
        name = f"{side}'s layer" if batch else f"layer of {side}"
        report_empty(empty, len(layers), name)
        yield batch

    def _encode(self, y: Responses) -> Encoded:
        y.check_rows(self.table)
        check_repeats(y.data, self.design.mask.groups)
        if self.settings.response_transformer is None:
            y.check_varies()
        return learn_encoding(self.settings, y, mask=self.design.mask)

    def compare(
        self, a: Held, b: Held, confidence: float, n_jobs: int | None
    ) -> np.ndarray:
        """For each two layers: similarity, interval, what is explained, and shares."""
        design, mask, rows = self.design, self.design.mask, self.design.stimuli
        for batch in (a, b):
            mask = mask.within(next(iter(batch.values())).distances.usable)
        if mask is not design.mask:
            design = make_design(design.features, design.interactions, mask)
        check_usable(n_pairs := design.gram(rows)[0, 0], _WHAT)
        left = _centre(design, a, n_jobs)
        right = left if b is a else _centre(design, b, n_jobs)
        products = stimulus_products(left[0], right[0], mask, len(rows), n_jobs)

        spreads = []
        for squares in (products.a, products.b):
            # A target of stimulus effects alone leaves rounding error.
            variances = squares.sum(axis=0) / 2 / n_pairs
            squares[:, variances < NEGLIGIBLE] = np.nan
            spreads.append(np.sqrt(squares.sum(axis=0) / 2 / n_pairs)[:, None])
        cases, used = rows if mask.groups is None else mask.groups, used_cases(design)
        sums = (sum_by(cases, own)[used] for own in vars(products).values())
        between, own_a, own_b = sums
        values = np.stack(correlations(between, own_a, own_b, confidence), axis=-1)
        if not self.columns:
            return values
        every = list(range(len(design.features)))
        term_sets = design.term_sets([every, *self.columns.values()])
        gram, cross = term_effects(design, rows)[1], (left[1], right[1])
        falls = shares(gram, cross[0] / spreads[0], cross[1] / spreads[1], term_sets)
        falls[np.isnan(values[..., 0])] = falls[..., [False, *self.blanks]] = np.nan
        return np.concatenate([values, falls], axis=-1)


def _fits(batch: Held, new: Encoded) -> bool:
    """Whether the batch has room for one more layer, and masks the same pairs."""
    ours, theirs = next(iter(batch.values())).distances.usable, new.distances.usable
    alike = ours is theirs or np.array_equal(np.asarray(ours), np.asarray(theirs))
    return alike and len(batch) < _MAX_LAYERS


def _centre(
    design: Design, batch: Held, n_jobs: int | None
) -> tuple[list[Centred], np.ndarray]:
    """Each layer's centred target, and its covariance with the centred terms."""
    rows, targets, cross = design.stimuli, [], []
    for encoded in batch.values():
        given = Pairs(design, encoded.distances, encoded.encoding.target, n_jobs)
        pairs = on_design(given, design)
        sums = pairs.stimulus_cross  # whose first column holds the margins
        moments = remove_effects(design, rows, pairs.fitting_moments(rows), sums[:, 0])
        effects = solve_effects(design.mask, rows, sums[:, :1])[0][:, 0]
        targets.append(Centred(pairs, sums[:, 0], effects))
        cross.append(moments.cross_covariance / targets[-1].unit)
    return targets, np.array(cross)


def _table(
    found: dict[tuple[Hashable, Hashable], np.ndarray],
    cells: list[tuple[Hashable, Hashable]],
    names: list[Hashable],
) -> pd.DataFrame:
    blank = next(iter(found.values())) * np.nan
    values = np.array([found.get(cell, blank) for cell in cells])
    table = pd.DataFrame(values[:, :3], columns=["similarity", "ci_low", "ci_high"])
    for k, name in enumerate(("layer_a", "layer_b")):
        table.insert(k, name, [cell[k] for cell in cells])
    if not names:
        return table
    return (
        table.loc[table.index.repeat(len(names))]
        .reset_index(drop=True)
        .assign(
            feature=names * len(cells),
            share=values[:, 4:].ravel(),
            explained=values[:, 3].repeat(len(names)),
        )
    )


def correlations(
    between: np.ndarray, a: np.ndarray, b: np.ndarray, confidence: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The correlation of each two layers, and the ends of its interval.

    The arguments hold the sums of products over each case's pairs, with shapes
    (n_cases, n_a, n_b), (n_cases, n_a) and (n_cases, n_b). The interval is the
    jackknife's, on Fisher's scale.
    """
    sums, n_cases = (between, a[:, :, None], b[:, None]), len(between)
    totals = [own.sum(axis=0) / 2 for own in sums]
    centre = _correlate(*totals)
    if n_cases < MIN_CASES:
        return centre, centre * np.nan, centre * np.nan
    # Centring the others anew takes another 1 / (n - 3) of a stimulus's sum with it.
    factor = (n_cases - 2) / (n_cases - 3)
    rest = (total - factor * own for total, own in zip(totals, sums, strict=True))
    error = np.sqrt((n_cases - 1) * _fisher(_correlate(*rest)).var(axis=0))
    margin = special.stdtrit(n_cases - 1, (1 + confidence) / 2) * error
    low, high = np.tanh(_fisher(centre) - margin), np.tanh(_fisher(centre) + margin)
    return centre, np.minimum(low, centre), np.maximum(high, centre)


def _correlate(between: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = (np.sqrt(np.where(own > 0, own, np.nan)) for own in (a, b))
    return np.clip(between / a / b, -1, 1)


def _fisher(correlation: np.ndarray) -> np.ndarray:
    return np.arctanh(np.clip(correlation, -1 + 1e-12, 1 - 1e-12))


def shares(
    gram: np.ndarray, a: np.ndarray, b: np.ndarray, term_sets: Sequence[np.ndarray]
) -> np.ndarray:
    """How far the residuals' covariance falls when each set of terms joins the others.

    `a` and `b` hold Cov(z, t) for each layer. The result has the shape
    (n_a, n_b, n_sets). By Frisch and Waugh's theorem, the fall is the covariance of the
    two targets' regressions on the set's own residual.
    """
    covariance, falls = term_covariance(gram), []
    spread = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
    every = np.arange(1, len(gram))
    maps = residual_maps(gram, [TermSet(s, np.setdiff1d(every, s)) for s in term_sets])
    for terms, residual in zip(term_sets, maps, strict=True):
        residual = residual / spread[terms, None]
        values, vectors = np.linalg.eigh(residual @ covariance @ residual.T)
        kept = values > TOLERANCE
        whiten = residual.T @ vectors[:, kept] / np.sqrt(values[kept])
        falls.append((a @ whiten) @ (b @ whiten).T)
    return np.stack(falls, axis=-1)
