"""In whom a feature is stronger, and when it appears, from each subject's values."""

import math

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.utils import Bunch

from .._checks import check_count, check_fraction, check_option, listing
from .._engine.folds import RandomState, draw_seed
from .._engine.result import long_table, verdict_columns
from .._inputs.layers import Adjacency, as_edges
from .._pairs.blocks import blocks
from .._stats.corrections import LEVEL, Tests, across_subjects
from ..exceptions import InputError
from ._tables import check_table, check_unique

_KEYS = ["subject", "layer", "feature"]


def group_contrast(
    a: pd.DataFrame,
    b: pd.DataFrame | None = None,
    *,
    covariate: pd.Series | dict | None = None,
    paired: bool | str = "auto",
    adjacency: Adjacency = None,
    n_permutations: int = 10_000,
    random_state: RandomState = None,
) -> pd.DataFrame:
    """Compare two groups or two tasks, or relate a feature to a trait of the subjects.

    It tests each subject's ``raw_weight``, or ``weight`` in a table without that
    column. Noise does not change it, as it does an importance, or a weight in equalised
    responses. Weights are in the units of the squared distances, so all subjects need
    responses on one scale, and about as many units. The test is two-sided, and permutes
    subjects. Its statistic is studentised, so that one group may vary more.

    Parameters
    ----------
    a, b : DataFrame
        The subjects' tables, from :func:`group_profile` with ``return_subjects=True``.
    covariate : Series or dict, default=None
        In place of `b`, a number under the name of each subject of `a`, such as an age.
    paired : bool or "auto", default="auto"
        Whether `a` and `b` are two tasks of the same subjects. ``"auto"`` takes them so
        if they have the same names, and as two groups if they share none. It refuses
        to guess from some shared names, or from the positions in two equal lists.
    adjacency, n_permutations, random_state
        As in :func:`group_profile`. A cluster has one sign.

    Returns
    -------
    contrast : DataFrame of shape (n_layers * n_features, n_columns)
        ``layer``; ``feature``; the mean ``weight_a`` and ``weight_b`` and their
        ``difference``, or the weight's ``slope`` on the covariate; and the p-values and
        ``significant`` of :func:`group_profile`. A weight that any subject lacks gives
        NaN.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn_mlem.analysis import group_contrast
    >>> a = pd.DataFrame({"subject": range(8), "layer": 0, "feature": "face"})
    >>> a["weight"] = np.linspace(1, 2, 8)
    >>> b = a.assign(subject=range(8, 16), weight=a["weight"] - 1)
    >>> group_contrast(a, b, random_state=0)[["difference", "significant"]]
       difference  significant
    0         1.0         True
    """
    check_count("n_permutations", n_permutations)
    check_option("paired", paired, ("auto", False, True))
    if (b is None) == (covariate is None):
        raise InputError("Give either a second table b, or a covariate.")
    column = "raw_weight" if "raw_weight" in getattr(a, "columns", ()) else "weight"
    y, axes = _read(a, "a", column)
    edges, rng = as_edges(adjacency, y.shape[1]), _generator(random_state)
    if b is None:
        x, paired = _covariate(covariate, axes[0]), False
        columns = {"slope": np.tensordot(x - x.mean(), y, 1) / (len(x) * x.var())}
    else:
        other, (names, *_) = _read(b, "b", column, axes)
        paired = _are_paired(axes[0], names, paired)
        columns = {"weight_a": y.mean(axis=0), "weight_b": other.mean(axis=0)}
        columns["difference"] = columns["weight_a"] - columns["weight_b"]
        x = np.repeat([1.0, 0.0], [len(y), len(other)])
        y = y - other[names.get_indexer(axes[0])] if paired else np.vstack([y, other])

    # Each row of the design is one arrangement of the subjects, the observed one first.
    if paired:
        design = rng.choice([1.0, -1.0], (1 + n_permutations, len(y)))
        design[0], floor = 1, 2.0 ** (1 - len(y))
    else:
        x, y = x - x.mean(), y - y.mean(axis=0)
        design = np.vstack([x, rng.permuted(np.tile(x, (n_permutations, 1)), axis=1)])
        ties = map(math.factorial, np.unique_counts(x).counts)
        mirrored = np.allclose(np.sort(x), np.sort(-x))
        floor = (1 + mirrored) * math.prod(ties) / math.factorial(len(x))
    tests = _two_sided(design, y, len(y) - 2 + bool(paired), floor, edges is not None)
    rises = np.tensordot(design[0], y, 1) > 0
    for name, values in verdict_columns(tests, edges).items():
        columns[name] = np.where(rises, *np.split(values, 2, axis=1))
    table = long_table({"layer": list(axes[1]), "feature": list(axes[2])}, columns)
    table.attrs["choices"] = {"paired": paired}
    return table


def _are_paired(a: pd.Index, b: pd.Index, paired: bool | str) -> bool:
    """Whether these are the same subjects, by the user's word or by their names."""
    odd = a.symmetric_difference(b, sort=False).tolist()
    numbered = all(set(names) == set(range(len(names))) for names in (a, b))
    if paired == "auto":
        if a.intersection(b).empty or (numbered and odd):
            return False
        if numbered or odd:
            raise InputError(
                f"a and b both have a subject {a.intersection(b).tolist()[0]!r}, but "
                + ("lists number all subjects alike" if numbered else "others differ")
                + ". Set paired=True for two tasks of the same subjects, or "
                "paired=False for two groups.",
                parameter="paired",
            )
    if paired and odd:
        message = f"Only one of a and b has the subject {odd[0]!r}."
        raise InputError(f"{message} Paired tables need the same subjects.")
    return bool(paired)


def _two_sided(
    design: np.ndarray, y: np.ndarray, df: int, floor: float, clusters: bool
) -> Tests:
    """Tests of Σ xy / √Σ x²y², first for a rise of each feature and then for a fall."""
    threshold, parts = stats.t.isf(LEVEL / 2, df), []
    floor = max(floor, 1 / len(design))
    for layers in blocks(y.shape[1], 4 * y.shape[2] * len(design)):
        own = np.moveaxis(y[:, layers], 0, -1)
        spread = np.sqrt(own**2 @ design.T**2)
        r = own @ design.T / np.where(spread > 0, spread, np.inf)
        pvalues = (abs(r) >= abs(r[..., :1]) - 1e-9).mean(axis=-1) + 0 * r[..., 0]
        pvalues = np.tile(np.maximum(pvalues, floor), 2)
        t = r * np.sqrt(df / np.maximum(len(y) - r**2, 1e-12))
        both = np.concatenate([t, -t], axis=1)
        parts.append(Tests.of(pvalues, 0 * pvalues + floor, both, clusters, threshold))
    return Tests.join(parts, np.arange(y.shape[1]))


def _covariate(covariate: pd.Series | dict | None, subjects: pd.Index) -> np.ndarray:
    if not isinstance(covariate, pd.Series | dict):
        raise TypeError(
            "covariate must be a Series or a dict, with a number under the name of "
            f"each subject; got {type(covariate).__name__}."
        )
    if not (known := pd.Series(covariate)).index.is_unique:
        raise InputError("covariate names a subject twice.", parameter="covariate")
    x = pd.to_numeric(known.reindex(subjects), errors="coerce").astype(float)
    if (lacking := subjects[~np.isfinite(x.to_numpy())]).size:
        raise InputError(
            f"covariate has no number for the subjects {listing(map(repr, lacking))}. "
            f"Its keys are {listing(map(repr, known.index))}.",
            parameter="covariate",
        )
    if x.nunique() < 2 or len(x) < 3:
        message = "covariate must vary, over at least 3 subjects."
        raise InputError(message, parameter="covariate")
    return x.to_numpy()


def latencies(
    each: pd.DataFrame,
    *,
    statistic: str = "importance",
    confidence: float = 0.95,
    n_resamples: int = 2000,
    random_state: RandomState = None,
) -> Bunch:
    """Find when each feature sets in and when it peaks, with intervals over subjects.

    The peak is that of the subjects' mean curve. The onset is where that curve last
    rises through half of its peak, interpolated between times. Unlike the first
    significant time, it does not come earlier with more subjects.

    Parameters
    ----------
    each : DataFrame
        From :func:`group_profile` with ``return_subjects=True``. Its layers are times.
    statistic : {"importance", "weight"}, default="importance"
        The curve to read.
    confidence : float, default=0.95
        The level of the intervals, which are not corrected for their number.
    n_resamples : int, default=2000
        How many times to draw subjects with replacement.
    random_state : int or RandomState, default=None
        Seeds the draws.

    Returns
    -------
    result : Bunch
        ``features`` has the ``onset`` and the ``peak`` of each ``feature``, with
        ``onset_low``, ``onset_high``, ``peak_low`` and ``peak_high``. ``differences``
        has the same for each feature ``a`` less each later one, ``b``. A feature whose
        weights are significant at no time, although the subjects are enough for that,
        has NaN. So has an onset before the first
        time, and a bound of an interval that may lie there.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn_mlem.analysis import latencies
    >>> each = pd.DataFrame({"subject": np.repeat(range(8), 4), "feature": "face"})
    >>> each["layer"], each["weight"] = [0, 100, 200, 300] * 8, [0, 0, 2, 1] * 8
    >>> latencies(each, statistic="weight").features[["feature", "onset", "peak"]]
      feature  onset   peak
    0    face  150.0  200.0
    """
    check_option("statistic", statistic, ("importance", "weight"))
    check_fraction("confidence", confidence)
    check_count("n_resamples", n_resamples, 19)
    y, (_, layers, features) = _read(each, "each", statistic)
    if not pd.api.types.is_numeric_dtype(layers) or len(layers) < 3:
        raise InputError(
            f"The layers of each must be 3 times or more; got {listing(layers)}. Give "
            "group_profile the times as labels."
        )
    rng, order = _generator(random_state), layers.argsort()
    tests = across_subjects(_read(each, "each", "weight")[0], 10_000, rng, False)
    y[..., np.fmax.reduce(tests.verdicts(tests.corrected())) == 0] = np.nan
    y, times = y[:, order].swapaxes(1, 2), layers[order].to_numpy(float)
    even = np.full(len(y), 1 / len(y))
    draws = np.vstack([even, rng.multinomial(len(y), even, n_resamples) / len(y)])
    curves = (np.tensordot(draws[k], y, 1) for k in blocks(len(draws), y[0].size))
    found = np.concatenate([_onset_and_peak(own, times) for own in curves], axis=1)

    def table(values: np.ndarray, **keys: pd.Index) -> pd.DataFrame:
        columns: dict[str, np.ndarray] = {}
        tail = (1 - confidence) / 2
        for name, own in zip(("onset", "peak"), values, strict=True):
            # A draw without an onset could lie on either side of a bound.
            low, high = (
                np.quantile(np.where(np.isnan(own), far, own), q, 0, method="nearest")
                for far, q in ((-np.inf, tail), (np.inf, 1 - tail))
            )
            columns |= {name: own[0], f"{name}_low": low, f"{name}_high": high}
        return pd.DataFrame(keys | columns).replace([-np.inf, np.inf], np.nan)

    a, b = np.triu_indices(len(features), 1)
    differences = table(found[..., a] - found[..., b], a=features[a], b=features[b])
    return Bunch(features=table(found, feature=features), differences=differences)


def _onset_and_peak(curves: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Both, on a first axis, for curves that have the times on their last."""
    peak = np.nan_to_num(curves, nan=-np.inf).argmax(axis=-1, keepdims=True)
    half, steps = np.take_along_axis(curves, peak, -1) / 2, np.arange(len(times))
    below = (curves < half) & (steps < peak)
    last = np.where(below, steps, 0).max(axis=-1, keepdims=True)
    low, high = (np.take_along_axis(curves, last + k, -1) for k in (0, 1))
    rise = np.where(below.any(axis=-1, keepdims=True), high - low, np.nan)
    onset = times[last] + (half - low) / rise * (times[last + 1] - times[last])
    return np.where(half > 0, [onset, times[peak]], np.nan)[..., 0]


def _generator(random_state: RandomState) -> np.random.Generator:
    """Without a seed, results must still not change from one call to the next."""
    return np.random.default_rng(0 if random_state is None else draw_seed(random_state))


def _read(
    each: pd.DataFrame, name: str, column: str, like: list[pd.Index] | None = None
) -> tuple[np.ndarray, list[pd.Index]]:
    """A column by subject, layer and feature, and those three, `like` any others."""
    check_table(each, name, [*_KEYS, column], "group_profile(return_subjects=True)")
    check_unique(each, name, _KEYS)
    axes = [pd.Index(each[key].unique(), tupleize_cols=False) for key in _KEYS]
    for k in (1, 2) if like else ():
        assert like is not None
        if (odd := axes[k].symmetric_difference(like[k], sort=False)).size:
            message = f"Only one of a and b has the {_KEYS[k]} {odd.tolist()[0]!r}."
            raise InputError(f"{message} Give both analyses the same ones.")
        axes[k] = like[k]
    if len(axes[0]) < 2:
        raise InputError(f"It takes at least 2 subjects, but {name} has one.")
    values = np.full([len(axis) for axis in axes], np.nan)
    places = (own.get_indexer(each[key]) for own, key in zip(axes, _KEYS, strict=True))
    values[*places] = each[column].to_numpy(float, na_value=np.nan)
    return values, axes
