"""How close a generated text is to its reference, in any alphabet."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import paired_cosine_distances

from ..hf import HFActivationExtractor
from ..hf._inputs import letter

ROUGE = ["rouge1", "rouge2", "rougeL"]


def normalise(text: str) -> str:
    """Drop the differences of case, spacing and encoding. Accents still count."""
    return " ".join(unicodedata.normalize("NFC", text.lower()).split())


def words(text: str) -> list[str]:
    """Split as ROUGE usually does, but keep the letters outside ASCII."""
    return re.findall(f"{letter()}+", text)


def subwords(tokenizer: Any, text: str) -> list[str]:
    """Split into a model's tokens, without the bare marks of a word's start."""
    return [token for token in tokenizer.tokenize(text) if token not in ("▁", "Ġ")]


def character_error_rate(reference: str, prediction: str) -> float:
    """The edits from one to the other, per character of the reference."""
    import jiwer

    return jiwer.cer(normalise(reference), normalise(prediction))


def rouge(
    references: Sequence[str | None],
    predictions: list[str],
    split: Callable[[str], list[str]],
) -> dict[str, np.ndarray]:
    """The F-measures of ROUGE-1, -2 and -L; NaN where there is no reference."""
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(ROUGE, tokenizer=SimpleNamespace(tokenize=split))
    columns = {name: np.full(len(references), np.nan) for name in ROUGE}
    for row, reference in enumerate(references):
        if reference is not None:
            scores = scorer.score(normalise(reference), normalise(predictions[row]))
            for name in ROUGE:
                columns[name][row] = scores[name].fmeasure
    return columns


def similarity(
    references: Sequence[str | None],
    predictions: list[str],
    embedder: HFActivationExtractor,
) -> np.ndarray:
    """The cosine of the embeddings; 0 for no prediction, NaN for no reference."""
    values = np.array([np.nan if text is None else 0.0 for text in references])
    rows = [i for i, text in enumerate(references) if text and predictions[i]]
    if rows:
        texts = [str(column[i]) for column in (references, predictions) for i in rows]
        # scikit-learn may be set to give tables, of pandas or of polars.
        embeddings = np.asarray(embedder.transform(texts), np.float64)
        values[rows] = 1 - paired_cosine_distances(*np.split(embeddings, 2))
    return values
