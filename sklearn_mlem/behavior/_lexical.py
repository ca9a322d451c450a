"""The three tasks of lexical proficiency (Ciaccio et al. 2025)."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from string import Formatter
from types import SimpleNamespace

import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import paired_cosine_distances

from .._checks import check_count
from ..exceptions import InputError
from ..hf import HFActivationExtractor
from ..hf._estimator import Device, DType, Model, TextRuntime, open_runtime, require
from ..hf._inputs import Tokens, letter, read_texts
from ._summaries import check_table

_ROUGE = ["rouge1", "rouge2", "rougeL"]
_EMBEDDING_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def reverse_dictionary(
    model: Model,
    entries: pd.DataFrame,
    *,
    prompt: str = "Which word has this definition: {definition}",
    n_candidates: int = 100,
    max_new_tokens: int = 12,
    embedding_model: Model | None = _EMBEDDING_MODEL,
    revision: str | None = None,
    device: Device = "auto",
    dtype: DType = "float32",
    batch_size: int | str = "auto",
    verbose: bool = False,
) -> pd.DataFrame:
    """Ask an encoder-decoder for the word that fits each definition.

    Words are compared without regard to case, and with regard to accents.

    Parameters
    ----------
    model : str, path or tuple
        A name on the hub, a folder, or a loaded ``(model, tokenizer)``.
    entries : DataFrame of shape (n_entries, n_columns)
        With `word`, and the columns that `prompt` names. Others, such as `setting`,
        are passed through to group by.
    prompt : str, default="Which word has this definition: {definition}"
        The model's input, with names of columns in braces.
    n_candidates : int, default=100
        The width of the beam search.
    max_new_tokens : int, default=12
        The most tokens in an answer.
    embedding_model : str, path, tuple or None, default=a multilingual MiniLM
        The model whose mean-pooled last layer gives `similarity`. None skips it.
    revision, device, dtype, batch_size, verbose
        As in :class:`SentenceScorer`.

    Returns
    -------
    results : DataFrame with n_entries rows
        `entries` with the best `prediction`, the distinct `candidates` in order,
        the word's `rank` among them (from 1; NaN if absent), and `accuracy_at_1`,
        `accuracy_at_10` and `accuracy_at_100` as far as `n_candidates` goes. The
        prediction is scored by `cer` (character error rate), `rouge1`, `rouge2` and
        `rougeL` on the model's sub-word tokens, and `similarity`.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.behavior import reverse_dictionary
    >>> entries = pd.DataFrame({"word": ["puppy"], "definition": ["a young dog"]})
    >>> results = reverse_dictionary("google/flan-t5-small", entries)  # doctest: +SKIP
    """
    check_count("n_candidates", n_candidates)
    prompts = _prompts(prompt, entries, "word")
    words = read_texts(entries["word"], "word")
    require("behavior", "jiwer", "rouge_score")
    from jiwer import cer

    runtime = open_runtime(model, revision, device, dtype, batch_size)
    runtime.checkpoint.require_head("seq2seq", "A lexical task")
    embedder = _embedder(embedding_model, device, words, "word")
    beams = _generate(runtime, prompts, n_candidates, max_new_tokens, verbose)

    predictions = [answers[0] for answers in beams]
    candidates = [list(dict.fromkeys(map(_normalise, answers))) for answers in beams]
    sought = list(zip(map(_normalise, words), candidates, strict=True))
    rank = np.array([c.index(w) + 1.0 if w in c else np.nan for w, c in sought])

    def subwords(text: str) -> list[str]:
        # The bare marks of a word's start are not tokens to be matched.
        tokens = runtime.checkpoint.tokenizer.tokenize(text)
        return [token for token in tokens if token not in ("▁", "Ġ")]

    return entries.assign(
        prediction=predictions,
        candidates=pd.Series(candidates).to_numpy(),
        rank=rank,
        **{f"accuracy_at_{k}": rank <= k for k in (1, 10, 100) if k <= n_candidates},
        cer=[cer(word, found[0]) for word, found in sought],
        **_rouge(words, predictions, subwords),
        **_similarity(words, predictions, embedder),
    )


def definition_modelling(
    model: Model,
    entries: pd.DataFrame,
    *,
    prompt: str = 'Give the definition of the word "{word}".',
    max_new_tokens: int = 64,
    embedding_model: Model | None = _EMBEDDING_MODEL,
    revision: str | None = None,
    device: Device = "auto",
    dtype: DType = "float32",
    batch_size: int | str = "auto",
    verbose: bool = False,
) -> pd.DataFrame:
    """Ask an encoder-decoder to define each word, by greedy decoding.

    Parameters
    ----------
    model : str, path or tuple
        As in :func:`reverse_dictionary`.
    entries : DataFrame of shape (n_entries, n_columns)
        With `definition`, and the columns that `prompt` names. An entry whose
        definition is missing gets a prediction, and NaN for its scores.
    prompt : str, default='Give the definition of the word "{word}".'
        The model's input, with names of columns in braces.
    max_new_tokens : int, default=64
        The most tokens in an answer.
    embedding_model, revision, device, dtype, batch_size, verbose
        As in :func:`reverse_dictionary`.

    Returns
    -------
    results : DataFrame with n_entries rows
        `entries` with the `prediction`, the F-measures `rouge1`, `rouge2` and
        `rougeL` on lower-cased words, and `similarity`.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.behavior import definition_modelling
    >>> entries = pd.DataFrame({"word": ["puppy"], "definition": ["a young dog"]})
    >>> scores = definition_modelling("google/flan-t5-small", entries)  # doctest: +SKIP
    """
    prompts = _prompts(prompt, entries, "definition")
    references = _references(entries, "definition")
    require("behavior", "rouge_score")
    runtime = open_runtime(model, revision, device, dtype, batch_size)
    runtime.checkpoint.require_head("seq2seq", "A lexical task")
    embedder = _embedder(embedding_model, device, references, "definition")
    beams = _generate(runtime, prompts, 1, max_new_tokens, verbose)
    predictions = [answers[0] for answers in beams]
    return entries.assign(
        prediction=predictions,
        # Split as ROUGE usually does, but keep the letters outside ASCII.
        **_rouge(references, predictions, re.compile(f"{letter()}+").findall),
        **_similarity(references, predictions, embedder),
    )


def exemplification(
    model: Model,
    entries: pd.DataFrame,
    *,
    causal_model: Model,
    prompt: str = 'Write a sentence with the word "{word}", which means: {definition}',
    max_new_tokens: int = 64,
    revision: str | None = None,
    device: Device = "auto",
    dtype: DType = "float32",
    batch_size: int | str = "auto",
    verbose: bool = False,
) -> pd.DataFrame:
    """Ask an encoder-decoder to use each word in a sentence, by greedy decoding.

    Parameters
    ----------
    model : str, path or tuple
        As in :func:`reverse_dictionary`.
    entries : DataFrame of shape (n_entries, n_columns)
        With `example`, which may have gaps, and the columns that `prompt` names.
    causal_model : str, path or tuple
        A causal model of the entries' language, to judge the sentences.
    prompt : str, default=a request with the word and its definition
        The model's input, with names of columns in braces.
    max_new_tokens : int, default=64
        The most tokens in an answer.
    revision, device, dtype, batch_size, verbose
        As in :func:`reverse_dictionary`.

    Returns
    -------
    results : DataFrame with n_entries rows
        `entries` with the `prediction`, `perplexity_generated` and
        `perplexity_reference`. Each is the exponential of the mean surprisal per
        token, and NaN where there is no sentence.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.behavior import exemplification
    >>> entries = pd.DataFrame(
    ...     [("puppy", "a young dog", "The puppy slept.")],
    ...     columns=["word", "definition", "example"],
    ... )
    >>> results = exemplification(
    ...     "google/flan-t5-small", entries, causal_model="openai-community/gpt2"
    ... )  # doctest: +SKIP
    """
    prompts = _prompts(prompt, entries, "example")
    references = _references(entries, "example")
    runtime = open_runtime(model, revision, device, dtype, batch_size)
    runtime.checkpoint.require_head("seq2seq", "A lexical task")
    judge = open_runtime(causal_model, device=device, batch_size=batch_size)
    judge.checkpoint.require_head("causal", "Perplexity", "causal_model")
    # A long example or no start token shows now, not after the long generation.
    judge.checkpoint.start_ids()
    _tokenize(judge, references, "example")
    beams = _generate(runtime, prompts, 1, max_new_tokens, verbose)
    predictions = [answers[0] for answers in beams]
    return entries.assign(
        prediction=predictions,
        perplexity_generated=_perplexity(judge, predictions, "prediction", verbose),
        perplexity_reference=_perplexity(judge, references, "example", verbose),
    )


def _prompts(prompt: str, entries: pd.DataFrame, reference: str) -> list[str]:
    check_table(entries, "entries", [reference])
    try:
        fields = [f for _, f, _, _ in Formatter().parse(prompt) if f is not None]
        prompt.format_map(dict.fromkeys(fields, ""))  # "{word:d}" fails here
    except (LookupError, AttributeError, TypeError, ValueError):
        fields = []
    if not fields or not set(fields) <= set(entries.columns):
        raise InputError(
            f"prompt must name columns of entries in braces; got {prompt!r}, and the "
            f"columns are {list(entries.columns)}.",
            parameter="prompt",
        )
    columns = {field: read_texts(entries[field], field) for field in fields}
    rows = pd.DataFrame(columns).to_dict("records")
    return [unicodedata.normalize("NFC", prompt.format_map(row)) for row in rows]


def _references(entries: pd.DataFrame, column: str) -> list[str | None]:
    return [
        None
        if pd.isna(text) or not str(text).strip()
        else unicodedata.normalize("NFC", str(text).strip())
        for text in entries[column]
    ]


def _tokenize(
    runtime: TextRuntime, texts: Sequence[str | None], name: str
) -> list[Tokens]:
    # A stand-in for each gap keeps the row numbers of any error right.
    filled = [text or "." for text in texts]
    causal = runtime.checkpoint.family == "decoder"
    return runtime.checkpoint.tokenize(filled, name=name, special_tokens=not causal)


def _embedder(
    model: Model | None, device: Device, references: Sequence[str | None], name: str
) -> HFActivationExtractor | None:
    if model is None:
        return None
    # A wrong name or a long reference shows now, not after the long generation.
    _tokenize(open_runtime(model, device=device), references, name)
    return HFActivationExtractor(model, pooling="mean", device=device)


def _normalise(text: str) -> str:
    """Drop the differences of case, spacing and encoding. Accents still count."""
    return " ".join(unicodedata.normalize("NFC", text.lower()).split())


def _rouge(
    references: Sequence[str | None],
    predictions: list[str],
    split: Callable[[str], list[str]],
) -> dict[str, np.ndarray]:
    """The F-measures of ROUGE-1, -2 and -L; NaN where there is no reference."""
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(_ROUGE, tokenizer=SimpleNamespace(tokenize=split))
    columns = {name: np.full(len(references), np.nan) for name in _ROUGE}
    for row, reference in enumerate(references):
        if reference is not None:
            scores = scorer.score(_normalise(reference), _normalise(predictions[row]))
            for name in _ROUGE:
                columns[name][row] = scores[name].fmeasure
    return columns


def _similarity(
    references: Sequence[str | None],
    predictions: list[str],
    embedder: HFActivationExtractor | None,
) -> dict[str, np.ndarray]:
    """The cosine of the embeddings; 0 for no prediction, NaN for no reference."""
    if embedder is None:
        return {}
    values = np.array([np.nan if text is None else 0.0 for text in references])
    rows = [i for i, text in enumerate(references) if text and predictions[i]]
    if rows:
        texts = [str(column[i]) for column in (references, predictions) for i in rows]
        # scikit-learn may be set to give tables, of pandas or of polars.
        embeddings = np.asarray(embedder.transform(texts), np.float64)
        values[rows] = 1 - paired_cosine_distances(*np.split(embeddings, 2))
    return {"similarity": values}


def _generate(
    runtime: TextRuntime, prompts: list[str], n_beams: int, n_tokens: int, verbose: bool
) -> list[list[str]]:
    from ..hf._language import generate

    check_count("max_new_tokens", n_tokens)
    tokens = runtime.checkpoint.tokenize(prompts, name="the prompts")
    return generate(
        runtime, tokens, n_beams=n_beams, max_new_tokens=n_tokens, verbose=verbose
    )


def _perplexity(
    judge: TextRuntime, texts: Sequence[str | None], name: str, verbose: bool
) -> np.ndarray:
    from ..hf._language import token_log_probabilities

    tokens = _tokenize(judge, texts, name)
    start = judge.checkpoint.start_ids()
    scores = token_log_probabilities(judge, tokens, "causal", verbose, start)
    perplexity = np.exp([-logp.mean() for logp in scores])
    return np.where([bool(text) for text in texts], perplexity, np.nan)
