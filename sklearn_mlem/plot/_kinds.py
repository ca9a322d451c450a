"""What each analysis's table measures, what its band is, and which test marks it."""

from typing import NamedTuple

import pandas as pd


class Kind(NamedTuple):
    """How to read a table. The defaults are `layer_profile`'s."""

    measure: str = "importance"
    label: str = "Importance (drop in held-out R²)"
    chance: float = 0.0
    series: str = "feature"
    spread: str = "folds"  # what the band is taken over
    pvalues: tuple[str, ...] = ("pvalue_fdr", "pvalue_fwer", "pvalue")
    two_sided: bool = False


_GROUP = Kind(spread="subjects", pvalues=("pvalue_fwer", "pvalue_fdr", "pvalue"))
_WEIGHTS = _GROUP._replace(measure="weight", label="Weight")
_RSA = Kind("correlation", "Correlation with neural distances")
_CONTRAST = Kind("difference", "Difference in importance (a − b)", two_sided=True)
DECODING = Kind("auc", "Decoding AUC", 0.5)
NESTING = Kind("nesting", "Nesting", 0.5)
# A CSV keeps only columns, so a table is of the first kind whose columns it has.
_KINDS = {
    ("importance", "weight"): Kind(),
    ("importance", "sign_flips"): Kind(),
    ("importance", "n_models"): Kind(spread="models"),
    ("importance", "n_subjects"): _GROUP,
    ("importance", "pvalue_fwer"): _GROUP,  # as version 0.1 wrote it
    ("importance",): Kind(),
    ("weight", "n_subjects"): _WEIGHTS,
    ("weight", "subject"): _WEIGHTS,
    ("difference",): _CONTRAST,
    ("auc",): DECODING,
    ("correlation", "method"): _RSA._replace(series="method"),
    ("correlation",): _RSA,
    ("nesting",): NESTING,
}


def kind_of(table: pd.DataFrame) -> Kind:
    """The kind of a table, whole or cut down to some of its columns."""
    return next((_KINDS[key] for key in _KINDS if set(key) <= set(table)), Kind())
