"""The names under which pickles of version 0.1 hold their state.

`_engine.storage` reads their attributes. Those pickles also name `Power`, `Rank`,
`LevelSums` and `ResponsePredictor`, so these must stay where they are in `_pairs`.
"""


class FeatureEncoder:
    """What version 0.1 learned from X."""


class ResponseEncoder:
    """What version 0.1 learned from y."""
