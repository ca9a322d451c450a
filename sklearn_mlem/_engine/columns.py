"""The columns of tests in a table, corrected over all its rows."""

from collections.abc import Sequence

import numpy as np

from .._stats.corrections import Edges, false_discovery, over_table
from .significance import Verdict


def verdict_columns(
    verdicts: Sequence[Verdict | None], edges: Edges | None = None
) -> dict[str, np.ndarray]:
    """An entry for each layer and feature. A layer that is None was not tested."""
    found = [verdict for verdict in verdicts if verdict is not None]
    shape = len(verdicts), len(found[0].pvalues)
    pvalues, by_items, n_items = np.full((3, *shape), np.nan)
    n_flips = max(verdict.statistics.shape[1] for verdict in found)
    statistics = np.full((*shape, n_flips), np.nan)
    for k, verdict in enumerate(verdicts):
        if verdict is not None:
            pvalues[k], statistics[k], by_items[k], n_items[k] = verdict
    columns = {
        "pvalue": pvalues,
        "pvalue_fdr": false_discovery(pvalues.ravel()),
        "sign_flips": ~np.isnan(statistics[..., 0]),
        "pvalue_fwer": over_table(pvalues, statistics),
    }
    if edges is not None:
        columns["pvalue_cluster"] = over_table(pvalues, statistics, edges)
    if found[0].n_items is not None:
        columns["pvalue_items"] = by_items
        columns["pvalue_items_fdr"] = false_discovery(by_items.ravel())
        columns["n_items"] = n_items
    return {name: values.ravel() for name, values in columns.items()}
