"""Whether a model uses a feature: edit it at a word, and score minimal pairs again."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import BaseEstimator

from .._checks import check_flag, check_option, held_warnings, warn
from .._engine.evaluator import Evaluator
from .._engine.folds import RandomState
from .._engine.plan import Plan
from .._engine.questions import Asked
from .._engine.result import long_table, verdict_columns
from .._engine.significance import Significance
from .._inputs.layers import Layers
from .._inputs.repeats import groups_or_copies
from .._inputs.tables import as_groups
from .._pairs.design import Categorical, sum_by, values_of
from .._stats.corrections import across_subjects
from .._stats.directions import fit_directions
from ..exceptions import InputError
from ..hf._estimator import Device, DType, Model, TextRuntime, open_runtime
from ..hf._inputs import Query, RowError, Tokens, n_shared, read_words
from ._pairs import finish, mask_pair, read_pairs, rows_of
from ._summaries import TIE, check_table

# A step that is shorter than this share of the responses is their rounding.
_ROUNDING = 1e-5


class _Sentence(NamedTuple):
    """What the model reads, what it is asked, and the tokens of each word."""

    tokens: Tokens
    query: Query
    words: list[list[int]]


def intervention_profile(
    model: Model,
    pairs: pd.DataFrame,
    feature: Hashable,
    at: str | Sequence[str],
    *,
    features: Sequence[Hashable] | None = None,
    kind: str = "swap",
    site: str = "hidden",
    layers: Sequence[int] | None = None,
    groups: str | ArrayLike | None = None,
    estimator: BaseEstimator | None = None,
    n_flips: int = 999,
    random_state: RandomState = None,
    start_token: str | None = None,
    revision: str | None = None,
    device: Device = "auto",
    dtype: DType = "float32",
    batch_size: int | str = "auto",
    trust_remote_code: bool = False,
    verbose: bool = False,
) -> pd.DataFrame:
    """Measure whether a language model uses a feature, at each layer and word.

    The feature's direction is learned from the good sentences of the other folds. A
    step along it is added to each token of the word, in both sentences of a pair. The
    effect is the mean drop in the *margin*, which is the good sentence's
    log-probability less the bad one's. Read more in :ref:`interventions`.

    Parameters
    ----------
    model : str, path or tuple
        A causal or a masked language model, as in :class:`SentenceScorer`. A masked
        one is read, edited and scored with the differing word masked. Pairs that
        :func:`masked_agreement` cannot score are left out, with a warning.
    pairs : DataFrame of shape (n_pairs, n_columns)
        With `sentence_good`, `sentence_bad`, the features and the words.
    feature : str
        The column to edit, which should decide which sentence is the good one.
    at : str or list of str
        The columns that hold a word of both sentences, ``(word, occurrence)`` or
        ``(start, end)``.
    features : list of str, default=None
        Other columns, given which the direction and the importance are measured.
    kind : {"swap", "erase"}, default="swap"
        Whether the step leads from a pair's own level to the other one, or to the
        mean. A feature that is continuous, or has over two levels, is erased.
    site : {"hidden", "attention", "mlp", "neurons", "heads"}, default="hidden"
        Where to edit, as in :class:`~sklearn_mlem.HFActivationExtractor`.
    layers : list of int, default=None
        The layers to edit, one at a time. None is all.
    groups : str or array-like of shape (n_pairs,), default=None
        The column, or the labels, of pairs that are not independent, such as those of
        one item. Folds and tests take whole groups. With None, pairs that give a word
        the same response in the highest of the `layers` are a group.
    estimator : MLEMRegressor, default=None
        The model of the importances. The directions do not depend on it.
    n_flips : int, default=999
        The number of sign flips to draw.
    random_state : int or RandomState, default=None
        Seeds the folds, the controls and the flips.
    start_token, revision, device, dtype, batch_size, trust_remote_code, verbose
        As in :class:`SentenceScorer`.

    Returns
    -------
    profile : DataFrame
        A row for each ``layer``, ``head`` if that is the site, and ``word``.

        - ``importance`` and ``represented`` are the importance and the verdict of
          :func:`~sklearn_mlem.analysis.layer_profile` for the ``feature``.
        - ``effect`` is in nats, with a 95% interval from ``ci_low`` to ``ci_high``.
          ``control`` is the effect of random steps of the same length.
        - ``pvalue`` tests whether the effect exceeds the control. ``pvalue_fdr``,
          ``pvalue_fwer`` and the verdict, ``significant``, allow for the whole table.
        - ``accuracy`` is the share of positive margins after the edit.
          ``accuracy_before`` and ``margin_before`` are those of the model as it is.

        ``attrs["choices"]`` has the ``kind`` that was taken, and ``n_pairs``.

    Examples
    --------
    >>> from sklearn_mlem.behavior import intervention_profile
    >>> from sklearn_mlem.datasets import make_agreement_pairs
    >>> pairs = make_agreement_pairs().dropna(subset="preposition")
    >>> profile = intervention_profile(
    ...     "openai-community/gpt2", pairs, "subject_number", "subject", groups="item"
    ... )  # doctest: +SKIP
    """
    check_option("kind", kind, ("swap", "erase"))
    check_flag("verbose", verbose)
    test, texts = Significance(n_flips=n_flips), read_pairs(pairs)
    words = _columns(pairs, at, "at")
    others = [] if features is None else _columns(pairs, features, "features")
    X = pairs[list(dict.fromkeys(_columns(pairs, [feature], "feature") + others))]
    if isinstance(groups, str):
        groups = pairs[_columns(pairs, groups, "groups")[0]]
    groups = as_groups(groups, pairs.index).names
    settings = revision, device, dtype, batch_size, trust_remote_code
    runtime = open_runtime(model, *settings)
    from ..hf._edits import Edit, edited_scores
    from ..hf._texts import read_tokens

    head = "masked" if runtime.checkpoint.family == "encoder" else "causal"
    kept = _sentences(runtime, head, pairs, texts, words, start_token)
    X, sentences = X.iloc[list(kept)], list(kept.values())
    groups = None if groups is None else groups[list(kept)]
    asked = [(good.tokens, own) for good, _ in sentences for own in good.words]
    read = read_tokens(runtime, site, layers, asked)
    responses = {
        (*place, word): y[w :: len(words)]
        for place, y in read.items()
        for w, word in enumerate(words)
    }
    if copies := groups is None:
        groups = coarsest_copies(responses)
    conditional = Asked(conditional=True)
    plan = Plan(estimator, X, groups, None, random_state, None, conditional)
    if plan.shared is None:
        message = "estimator must be an MLEMRegressor or an MLEMRegressorCV."
        raise InputError(message, parameter="estimator")
    # The steps go between the table's own values, whatever vectors or distances the
    # estimator puts in their place. The folds and the warnings are those of its plan.
    with held_warnings():
        steps = _Steps(Plan(None, X, groups, None, plan.seed, None, conditional), kind)
    result, _ = Evaluator(plan, test).varying(Layers(responses))
    if result is None:
        message = f"No pair differs from another in the responses to {words}."
        raise InputError(f"{message} Choose other words or layers.", parameter="at")

    # At each place, a word has its steps and then their controls.
    made, noise = zip(*map(steps, responses.values()), strict=True)
    by_place = np.reshape(made, (len(read), -1, made[0].shape[1]))
    places = [(place[0], own) for place, own in zip(read, by_place, strict=True)]
    edits = [
        Edit(sentence.query, sentence.words[k // 2], k * len(steps.rows) + number)
        for k in range(2 * len(words))
        for pair, number in zip(sentences, steps.numbers, strict=True)
        for sentence in pair
    ]
    scores = edited_scores(runtime, head, site, edits, places, verbose)
    margins = -np.diff(scores.reshape(len(scores), len(words), 2, -1, 2))[..., 0]

    mlem = result.columns()
    columns = {
        "importance": mlem["importance"][:, 0],
        "represented": mlem["significant"][:, 0],
        **_summarise(margins, np.array(noise), steps.cases, n_flips, plan.flip_seed),
    }
    table = long_table({"feature": [feature] * len(responses)}, columns)
    names = ["layer", "head", "word"] if site == "heads" else ["layer", "word"]
    table = pd.DataFrame(list(responses), columns=names).join(table)
    table = table.astype({"represented": "boolean"})
    table.attrs["confidence"] = 0.95
    table.attrs["choices"] = result.choices | {"kind": steps.kind, "n_pairs": len(X)}
    table.attrs["choices"]["copies_as_groups"] = copies and groups is not None
    return table


def _columns(pairs: pd.DataFrame, names: Any, parameter: str) -> list:
    """One name or several, as a list of the table's columns."""
    names = list(names) if pd.api.types.is_list_like(names) else [names]
    if (not names and parameter == "at") or not all(
        isinstance(name, Hashable) and name in pairs for name in names
    ):
        raise InputError(
            f"{parameter} must name columns of pairs, which has {list(pairs)}; got "
            f"{names}.",
            parameter=parameter,
        )
    check_table(pairs, "pairs", names)
    return list(dict.fromkeys(names))


def _sentences(
    runtime: TextRuntime,
    head: str,
    pairs: pd.DataFrame,
    texts: list[str],
    words: list[str],
    start_token: str | None,
) -> dict[int, list[_Sentence]]:
    """The good and the bad sentence of each row that can be scored."""
    checkpoint, n = runtime.checkpoint, len(pairs)
    checkpoint.require_head(head, "An intervention")
    checkpoint.require_offsets("An intervention")
    if head == "masked" and start_token is not None:
        message = f"start_token is for a causal model, and {checkpoint.name} is masked."
        raise InputError(message, parameter="start_token")
    start = checkpoint.start_ids(start_token) if head == "causal" else ()
    texts = texts if start else list(map(finish, texts))
    if (lacking := pairs[words].isna().to_numpy()).any():
        row, w = np.argwhere(lacking)[0]
        problem = f"has no {words[w]!r} to edit. Keep the rows that have every word."
        raise RowError(row, "pairs", problem, "at")
    with rows_of(pairs):
        spans = read_words(texts, {word: list(pairs[word]) * 2 for word in words})[1]
        tokens = checkpoint.tokenize(
            texts, special_tokens=not start, reserve=len(start)
        )
    checkpoint.check_known(texts, tokens)

    kept = {}
    for row in range(n):
        both = [own.after(start) for own in tokens[row::n]]
        if start:
            # What comes before the first difference adds the same to both scores.
            first = n_shared(*(own.ids[:-1] for own in both))
            read = [Tokens(own.ids[:-1]) for own in both]
            queries = [
                Query(fed, range(first - 1, len(fed.ids)), own.ids[first:])
                for fed, own in zip(read, both, strict=True)
            ]
        else:
            query = mask_pair(texts[row::n], both, checkpoint.tokenizer)
            if isinstance(query, str):
                continue
            mask, at = checkpoint.tokenizer.mask_token_id, query.positions[:1]
            both = [own.masked(at, mask) for own in both]
            queries = [Query(query.tokens, at, [form]) for form in query.targets]
        places = [
            [own.overlapping(span) for span in spans[row + side * n :: 2 * n]]
            for side, own in enumerate(both)
        ]
        for word, *own in zip(words, *places, strict=True):
            if not _same_tokens(both[0], both[1], *own):
                problem = f"has a {word!r} that is not the same tokens in both"
                remedy = "Choose another word."
                raise RowError(row, "pairs", f"{problem} sentences. {remedy}", "at")
        kept[row] = list(map(_Sentence, both, queries, places))
    if len(kept) < n:
        message = (
            f"{n - len(kept):,} of the {n:,} pairs do not differ in one word that is a "
            f"single token of {checkpoint.name}, so they cannot be scored at a mask"
        )
        if not kept:
            raise InputError(f"{message}. Choose a causal model.", parameter="pairs")
        warn(f"{message}, and are left out. masked_agreement names them.", "pairs")
    return kept


def _same_tokens(good: Tokens, bad: Tokens, ours: list[int], theirs: list[int]) -> bool:
    """Whether these positions in the two sentences can take one edit."""
    if not ours or [good.ids[k] for k in ours] != [bad.ids[k] for k in theirs]:
        return False
    # Before the first difference, both sentences must be edited at the same place.
    return ours == theirs or min(ours + theirs) >= n_shared(good.ids, bad.ids)


def coarsest_copies(responses: Mapping) -> np.ndarray | None:
    """The fewest groups of texts that give one of the words the same response.

    A decoder does so for all that begin alike. Each key is a layer, and then a word.
    """
    top = max(place[:-1] for place in responses)
    last = (responses[place] for place in responses if place[:-1] == top)
    # They may well differ in the features of later words, so no feature is compared.
    found = (groups_or_copies(None, pd.DataFrame([0] * len(y)), y).codes for y in last)
    return min((codes for codes in found if codes is not None), key=max, default=None)


class _Steps:
    """The steps for a place's responses. Pairs of one group and level share theirs."""

    def __init__(self, plan: Plan, kind: str) -> None:
        questions = plan.shared
        assert questions is not None
        self.name, self.pool = questions[0].name, questions[0].pool
        self.features = questions.stimuli.design.features
        self.groups = plan.groups.codes
        feature = self.features[0]
        if not feature.present.all():
            message = f"{self.name!r} is missing in some pairs."
            raise InputError(f"{message} Keep those that have it.", parameter="feature")
        values = values_of(feature)
        self.cases = np.arange(len(values)) if self.groups is None else self.groups
        # The first pair that has each step, and the number of each pair's step.
        _, self.rows, self.numbers = np.unique(
            np.c_[self.cases, values], return_index=True, return_inverse=True, axis=0
        )
        self.folds, self.rng = plan.splits.rounds()[0], np.random.default_rng(plan.seed)
        # A step is its row of this matrix times the directions.
        self.kind = kind if len(np.unique(values)) == 2 else "erase"
        mean, values = values.mean(), values[self.rows]
        if isinstance(feature, Categorical):
            own = np.eye(feature.n_levels)[values]
            self.moves = 1 - 2 * own if self.kind == "swap" else -own
        elif self.kind == "swap":  # two numbers, such as 0 and 1
            self.moves = (values.min() + values.max() - 2 * values)[:, None]
        else:
            self.moves = (mean - values)[:, None]

    def __call__(self, y: np.ndarray) -> tuple[np.ndarray, float]:
        """The steps, then their controls; and the share of noise in a step's length."""
        steps = np.zeros((2, len(self.rows), y.shape[1]), np.float32)
        rounding, fitted = _ROUNDING * np.linalg.norm(y, axis=1).mean(), []
        for train, test in self.folds:
            levels, residuals = fit_directions(
                self.features, 0, y, self.groups, train, self.pool
            )
            if np.isnan(levels).any():
                raise InputError(
                    f"{self.name!r} has no direction in some fold: it is constant "
                    "there, lacks a level, or follows from the other features. Give "
                    "each level pairs in more groups, or leave out other features.",
                    parameter="feature",
                )
            fitted.append(self.moves @ levels)
            own = fitted[-1][held_out := np.isin(self.rows, test)]
            lengths = np.linalg.norm(own, axis=1, keepdims=True)
            # Each group draws a direction, which then stands in for the true one.
            cases = np.unique_inverse(self.cases[self.rows[held_out]]).inverse_indices
            random = self.rng.normal(size=(cases.max() + 1, len(train))) @ residuals
            # Where the features leave no residual, any direction serves.
            random += self.rng.normal(size=random.shape) * (rounding / y.shape[1] or 1)
            random = (random / np.linalg.norm(random, axis=1, keepdims=True))[cases]
            random *= np.copysign(lengths, own @ own[lengths.argmax(), :, None])
            steps[:, held_out] = np.where(lengths > rounding, [own, random], 0)
        # This is the jackknife over folds.
        variance = (len(fitted) - 1) * np.var(fitted, axis=0).sum()
        noise = np.sqrt(variance / (np.vdot(steps[0], steps[0]) or 1))
        return np.concatenate(steps), noise


def _summarise(
    margins: np.ndarray, noise: np.ndarray, cases: np.ndarray, n_flips: int, seed: int
) -> dict[str, np.ndarray]:
    """The columns, from margins by place, word, step or control, and pair.

    The first place is the model as it is.
    """
    n_pairs, sizes, before = len(cases), np.bincount(cases), margins[0, 0, 0]
    drops, n_cases = (margins[0] - margins[1:]).reshape(-1, 2, n_pairs), len(sizes)
    effect, control = drops.mean(axis=2).T
    own, random = (sum_by(cases, part.T) for part in drops.swapaxes(0, 1))
    # The noise in a direction has the same effect in all groups, so their spread misses
    # it. The controls show what such noise does. Scaled to its length, they join as
    # further cases, which add up to nothing and bring the variance that is missing.
    scale = noise * n_cases / np.sqrt(n_cases - 1)
    shared = scale * (random - np.outer(sizes, control))
    spread = n_cases * (own - np.outer(sizes, effect)).var(axis=0, ddof=1)
    error = np.sqrt(spread + (shared**2).sum(axis=0)) / n_pairs
    half = stats.t.isf(0.025, n_cases - 1) * error
    values, rng = np.r_[own - random, shared], np.random.default_rng(seed)
    tests = across_subjects(values[..., None], n_flips, rng, False)
    # The further cases are no evidence, so the flips of the real ones bound a p-value.
    floors = np.fmax(tests.floors, 0.5**n_cases)
    tests = tests._replace(pvalues=np.maximum(tests.pvalues, floors), floors=floors)
    return {
        "effect": effect,
        "ci_low": effect - half,
        "ci_high": effect + half,
        "control": control,
        **verdict_columns(tests, None),
        "accuracy": (margins[1:, :, 0] > TIE).mean(axis=2),
        "accuracy_before": np.full(len(effect), (before > TIE).mean()),
        "margin_before": np.full(len(effect), before.mean()),
    }
