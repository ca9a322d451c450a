"""Expand a small feature grammar into labelled sentences."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from string import Formatter

import pandas as pd
from sklearn.utils import Bunch

from ..exceptions import InputError

Labels = Mapping[str, Hashable]
Phrase = tuple[str, Labels]
Grammar = Mapping[str, Sequence[str | Phrase]]

# A template, as runs of literal text that are each followed by a symbol or by None.
_Parts = list[tuple[str, str | None]]
_Rules = dict[str, list[tuple[_Parts, Labels]]]

_START = "sentence"
_MAX_SENTENCES = 500_000


def make_sentences(
    grammar: Grammar,
    *,
    features: Sequence[str] | None = None,
    where: Callable[[Labels], bool] | None = None,
    capitalize: bool = True,
) -> Bunch:
    """Generate every sentence of a grammar, with its features.

    A sentence has the features of all its parts. Parts that give one feature
    different values do not combine, which is how words agree.

    Parameters
    ----------
    grammar : mapping from str to list
        The alternatives for each symbol, starting from ``"sentence"``. An
        alternative is a text, or a tuple of a text and a dict of features. In a
        text, ``{name}`` stands for any alternative of the symbol ``name``. No
        symbol may contain itself. The limit is 500,000 sentences, before `where`.
    features : list of str, default=None
        The features to return, in order. By default all of them, in order of
        first use. Leave out those that only serve agreement.
    where : callable, default=None
        Takes the dict of all a sentence's features, and says whether to keep it.
    capitalize : bool, default=True
        Whether to put each sentence's first character in upper case.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        With these attributes:

        sentences : list of str of length n_stimuli
            Distinct sentences, in the grammar's order.
        features : DataFrame of shape (n_stimuli, n_features)
            A column of categories per feature, missing where no part of the
            sentence gives it.

    Examples
    --------
    >>> from sklearn_mlem.datasets import make_sentences
    >>> singular, plural = {"number": "singular"}, {"number": "plural"}
    >>> data = make_sentences({
    ...     "sentence": ["the {noun} {verb}."],
    ...     "noun": [("owl", singular), ("owls", plural)],
    ...     "verb": [
    ...         ("hoots", {"tense": "present", **singular}),
    ...         ("hoot", {"tense": "present", **plural}),
    ...         ("hooted", {"tense": "past"}),
    ...     ],
    ... })
    >>> data.features.assign(sentence=data.sentences)
         number    tense          sentence
    0  singular  present    The owl hoots.
    1  singular     past   The owl hooted.
    2    plural  present    The owls hoot.
    3    plural     past  The owls hooted.
    """
    rules = _parse(grammar)
    _check_finite(rules)
    _check_features(features, rules)
    rows: dict[str, Labels] = {}
    for count, (text, labels) in enumerate(_expand(rules, [("", _START)], "", {})):
        if count == _MAX_SENTENCES:
            raise InputError(
                f"The grammar gives more than {_MAX_SENTENCES:,} sentences, which is "
                "the limit. Use fewer words, or let agreement pair them up."
            )
        if where is not None and not where(labels):
            continue
        if capitalize:
            text = text[:1].upper() + text[1:]
        if text in rows:
            raise InputError(
                f"The grammar gives {text!r} twice, with the features {rows[text]} "
                f"and {labels}. Remove one reading, or drop it with `where`."
            )
        rows[text] = labels
    if not rows:
        raise InputError(
            "The grammar gives no sentence. Check that parts which must agree spell "
            "their values alike, and that `where` keeps something."
        )
    if features is None:
        features = list(dict.fromkeys(name for row in rows.values() for name in row))
    columns = {
        name: _categories([row.get(name) for row in rows.values()]) for name in features
    }
    return Bunch(
        sentences=list(rows), features=pd.DataFrame(columns, index=range(len(rows)))
    )


def _categories(values: list[Hashable]) -> pd.Categorical:
    """Keep the levels in the grammar's order, which legends then follow."""
    levels = [level for level in dict.fromkeys(values) if not pd.isna(level)]
    return pd.Categorical(values, categories=levels)


def _parse(grammar: Grammar) -> _Rules:
    if not isinstance(grammar, Mapping):
        raise TypeError(
            "grammar must be a dict from symbols to lists of alternatives; got "
            f"{type(grammar).__name__}."
        )
    if _START not in grammar:
        raise InputError(
            f"grammar needs the start symbol {_START!r}; it has {list(grammar)}."
        )
    rules = {}
    for symbol, alternatives in grammar.items():
        if isinstance(alternatives, str) or not isinstance(alternatives, Sequence):
            raise TypeError(
                f"grammar[{symbol!r}] must be a list of alternatives; got "
                f"{alternatives!r}."
            )
        rules[symbol] = [_parse_alternative(each, grammar) for each in alternatives]
    return rules


def _parse_alternative(alternative: object, grammar: Grammar) -> tuple[_Parts, Labels]:
    match alternative:
        case str():
            text, labels = alternative, {}
        case (str() as text, Mapping() as given):
            labels = {name: value for name, value in given.items() if value is not None}
        case _:
            raise TypeError(
                "An alternative in grammar must be a text, or a tuple of a text and "
                f"a dict of features; got {alternative!r}."
            )
    try:
        fields = list(Formatter().parse(text))
    except ValueError as error:
        raise InputError(
            f"{text!r} in grammar has an unmatched brace. Double a literal one."
        ) from error
    for _, symbol, spec, conversion in fields:
        if symbol is not None and (symbol not in grammar or spec or conversion):
            raise InputError(
                f"{text!r} has a symbol that grammar does not define. Put one of "
                f"{list(grammar)} between the braces, and nothing else."
            )
    return [(literal, symbol) for literal, symbol, _, _ in fields], labels


def _check_features(features: Sequence[str] | None, rules: _Rules) -> None:
    if isinstance(features, str):
        raise TypeError(f"features must be a list of names, such as [{features!r}].")
    known = {name for rule in rules.values() for _, labels in rule for name in labels}
    if features is not None and (unknown := [f for f in features if f not in known]):
        raise InputError(
            f"features names {unknown}, which the grammar never gives. Choose among "
            f"{sorted(known)}."
        )


def _check_finite(rules: _Rules) -> None:
    uses = {
        symbol: {used for parts, _ in rule for _, used in parts if used is not None}
        for symbol, rule in rules.items()
    }
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        raise InputError(
            f"grammar has no end, because {error.args[1][0]!r} contains itself. Give "
            "each depth of embedding a symbol of its own."
        ) from None


def _expand(
    rules: _Rules, parts: _Parts, text: str, labels: Labels
) -> Iterator[Phrase]:
    """Complete `text` from left to right, with the alternatives that agree with it."""
    if not parts:
        yield text, labels
        return
    (literal, symbol), rest = parts[0], parts[1:]
    if symbol is None:
        yield from _expand(rules, rest, text + literal, labels)
        return
    for inner, new in rules[symbol]:
        for name, value in new.items():
            if labels.get(name, value) != value:
                break
        else:
            yield from _expand(rules, inner + rest, text + literal, {**labels, **new})
