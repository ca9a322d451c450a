"""Read the words of a treebank in the CoNLL-U format."""

import unicodedata
from collections.abc import Iterator
from itertools import groupby
from numbers import Real
from os import PathLike
from os.path import expanduser
from pathlib import Path

import conllu
import numpy as np
import pandas as pd
from conllu.exceptions import ParseException
from sklearn.utils import Bunch

from ..._checks import check_flag
from ...exceptions import InputError
from .formats import decode
from .table import Names, Table

_CONTINUOUS = ("position", "length", "depth")
_GENERAL = ("part_of_speech", "relation", *_CONTINUOUS)
_N_FIELDS = 10


def read_conllu(
    path: str | PathLike[str],
    *,
    features: Names = None,
    ignore: Names = None,
    punctuation: bool = True,
    min_frequency: float = 0.01,
    encoding: str = "utf-8",
) -> Bunch:
    """Read a treebank of Universal Dependencies, with a stimulus for each word.

    Read more in :ref:`treebank_files`.

    Parameters
    ----------
    path : str or path-like
        A file in the CoNLL-U format.
    features : str or list of str, default=None
        The features to return, in order, however rare they are. By default, all
        that vary among the words and that `min_frequency` keeps.
    ignore : str or list of str, default=None
        Features to leave out.
    punctuation : bool, default=True
        Whether punctuation marks are stimuli. They stay in the texts either way.
    min_frequency : float, default=0.01
        A morphological feature is kept if at least this share of the words have a
        value other than its commonest one.
    encoding : str, default="utf-8"
        The encoding of the file.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        With these attributes:

        stimuli : list of tuple of length n_stimuli
            Each word as ``(text, start, end)``, for the extractor. Words that are
            fused in one token, as "de" and "le" are in "du", share its span.
        sentences : list of str of length n_stimuli
            The text of each word's sentence.
        features : DataFrame of shape (n_stimuli, n_features)
            The categories ``part_of_speech`` and ``relation`` (without its subtype);
            the numbers ``position`` (from 1), ``length`` (in characters) and
            ``depth`` (0 for the root); and morphological categories such as
            ``Number``, which are missing for a word that lacks them.
        groups : ndarray of shape (n_stimuli,)
            A number for each distinct sentence, to pass as ``groups``.
        words : dict of ndarray of shape (n_stimuli,)
            The lemmas, under the name of each feature, to pass as ``items``. A word
            without a lemma has its form in lower case.
        rows : list of int of length n_stimuli
            The line of each word in the file, counted from 1.
        columns : dict of list of str
            As in :func:`read_stimuli`. "ignored" lists the features left out.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_mlem.datasets import read_conllu
    >>> lines = [
    ...     "1 Owls owl NOUN _ Number=Plur 2 nsubj _ _",
    ...     "2 hoot hoot VERB _ _ 0 root _ SpaceAfter=No",
    ...     "3 . . PUNCT _ _ 2 punct _ _",
    ... ]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "owls.conllu")
    ...     _ = path.write_text("\\n".join(lines).replace(" ", "\\t"))
    ...     data = read_conllu(path, punctuation=False)
    >>> data.stimuli
    [('Owls hoot.', 0, 4), ('Owls hoot.', 5, 9)]
    >>> data.features
      part_of_speech relation  position  depth
    0           NOUN    nsubj       1.0    1.0
    1           VERB     root       2.0    0.0
    """
    check_flag("punctuation", punctuation)
    if not isinstance(min_frequency, Real) or not 0 <= float(min_frequency) <= 1:
        message = f"min_frequency must be a share from 0 to 1; got {min_frequency!r}."
        raise InputError(message, parameter="min_frequency")
    path = Path(expanduser(path))
    words = [
        word
        for sentence, lines in _sentences(path, encoding)
        for word in _words(path, sentence, lines)
        if punctuation or word.features["part_of_speech"] != "PUNCT"
    ]
    if not words:
        raise InputError(f"{path} holds no words. Give a file in the CoNLL-U format.")

    table = pd.DataFrame([word.features for word in words])
    table = table[[*_GENERAL, *sorted(set(table) - set(_GENERAL))]].apply(_column)
    names = Table(path, {name: [] for name in table}, [])
    chosen = names.resolve(features, "features")
    if features is None:
        chosen = [name for name in table if _varies(name, table[name], min_frequency)]
    ignored = names.resolve(ignore, "ignore")
    if not (chosen := [name for name in chosen if name not in ignored]):
        raise InputError(
            f"{path} gives no feature. Choose among {list(table)} with features=.",
            parameter="features",
        )
    left_out = [name for name in table if name not in chosen]
    sentences = [word.stimulus[0] for word in words]
    lemmas = np.array([word.lemma for word in words], dtype=object)
    return Bunch(
        stimuli=[word.stimulus for word in words],
        sentences=sentences,
        features=table[chosen].copy(),
        groups=pd.factorize(np.array(sentences, dtype=object))[0],
        words=dict.fromkeys(chosen, lemmas),
        rows=[word.line for word in words],
        columns={"text": [], "groups": [], "ignored": left_out},
    )


def _column(values: pd.Series) -> pd.Series:
    if values.name in _CONTINUOUS:
        return values.astype(float)
    # The format writes Reflex=Yes, and says "no" by leaving the feature out.
    if set(values.dropna()) == {"Yes"}:
        values = values.fillna("No")
    return values.astype("category")


def _varies(name: str, values: pd.Series, min_frequency: float) -> bool:
    n_others = values.value_counts().to_numpy()[1:].sum()
    is_common = name in _GENERAL or n_others / len(values) >= min_frequency
    return n_others > 0 and is_common


def _sentences(
    path: Path, encoding: str
) -> Iterator[tuple[conllu.TokenList, list[int]]]:
    """Each sentence with the line of each token, which the library does not keep."""
    text = unicodedata.normalize("NFC", decode(path, encoding))
    numbered = enumerate(map(str.strip, text.split("\n")), start=1)
    for _, group in groupby(numbered, lambda item: bool(item[1])):
        block = dict(group)
        lines = [n for n, line in block.items() if line and not line.startswith("#")]
        if not lines:
            continue
        for number in lines:
            if (n_fields := block[number].count("\t") + 1) != _N_FIELDS:
                raise InputError(
                    f"{path}, line {number}: a word of CoNLL-U has {_N_FIELDS} fields "
                    f"between tabs, and this line has {n_fields}."
                )
        try:
            [sentence] = conllu.parse("\n".join(block.values()))
        except (ParseException, ValueError) as error:
            raise InputError(f"{path}, sentence at line {lines[0]}: {error}") from None
        for number, token in zip(lines, sentence, strict=True):
            if len(token) != _N_FIELDS or token["id"] is None:
                raise InputError(f"{path}, line {number}: a field is empty.")
        yield sentence, lines


def _words(path: Path, sentence: conllu.TokenList, lines: list[int]) -> Iterator[Bunch]:
    # The other tokens are ranges, such as 3-4, and empty nodes, such as 8.1.
    words = {
        line: token
        for line, token in zip(lines, sentence, strict=True)
        if isinstance(token["id"], int)
    }
    for expected, (line, word) in enumerate(words.items(), start=1):
        if word["id"] != expected:
            raise InputError(
                f"{path}, line {line}: word {word['id']} stands where word {expected} "
                "should. Number each sentence from 1, after an empty line."
            )
    if len(words) > 1 and all(word["form"] == "_" for word in words.values()):
        raise InputError(
            f"{path}, sentence at line {lines[0]}: every word's form is '_', as in a "
            "treebank that may not publish its text. Restore the words as the "
            "treebank's README says, or delete such sentences."
        )
    text, spans = _align(path, sentence, lines)
    heads = {word["id"]: word["head"] for word in words.values()}
    for line, word in words.items():
        start, end = spans[word["id"]]
        lemma, upos, relation = (
            None if word[field] in (None, "_") else word[field]
            for field in ("lemma", "upos", "deprel")
        )
        yield Bunch(
            stimulus=(text, start, end),
            line=line,
            lemma=lemma or word["form"].lower(),
            features={
                **(word["feats"] or {}),
                "part_of_speech": upos,
                "relation": relation and relation.partition(":")[0],
                "position": word["id"],
                "length": len(word["form"]),
                "depth": _depth(word["id"], heads, f"{path}, line {line}"),
            },
        )


def _align(
    path: Path, sentence: conllu.TokenList, lines: list[int]
) -> tuple[str, dict[int, tuple[int, int]]]:
    """The sentence's text, and the characters of each word in it."""
    forms = {token["id"]: token["form"] for token in sentence}
    written: list[tuple[int, conllu.Token, range]] = []
    for line, token in zip(lines, sentence, strict=True):
        match token["id"]:
            case (first, "-", last):
                written.append((line, token, range(first, last + 1)))
            case int(only) if not written or only not in written[-1][2]:
                written.append((line, token, range(only, only + 1)))
    text = sentence.metadata.get("text") or "".join(
        token["form"] + " " * ((token["misc"] or {}).get("SpaceAfter") != "No")
        for _, token, _ in written
    ).rstrip(" ")

    spans: dict[int, tuple[int, int]] = {}
    end = 0
    for line, token, ids in written:
        form = token["form"]
        start = len(text) - len(text[end:].lstrip())
        if not text.startswith(form, start) or ids[-1] not in forms:
            raise InputError(
                f"{path}, line {line}: the token {form!r} does not match the "
                f"sentence, which goes on with {text[start : start + 20]!r}. Correct "
                "the token or the comment '# text'."
            )
        end = start + len(form)
        # "don't" can be cut into its words, and "du" cannot.
        if "".join(forms[i] for i in ids) != form:
            spans |= dict.fromkeys(ids, (start, end))
            continue
        for i in ids:
            spans[i] = start, (start := start + len(forms[i]))
    return text, spans


def _depth(word: int, heads: dict[int, int | None], place: str) -> int | None:
    for depth in range(len(heads)):
        if (head := heads.get(word, -1)) is None:
            return None
        if head == 0:
            return depth
        word = head
    raise InputError(
        f"{place}: the word's heads never reach the root, 0. Correct the field HEAD."
    )
