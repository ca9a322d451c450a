"""What the commands that fit an MLEM share: its stimuli, its settings and its folds.

The commands reach ``_engine`` and ``_stats`` through this module alone.
"""

import warnings
from argparse import Namespace
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from .. import analysis, datasets
from .._checks import listing, warn, warnings_once
from .._engine.folds import MAX_ROUNDS as N_REPEATS
from .._engine.plan import Plan
from .._engine.questions import group_features
from .._engine.significance import MIN_GROUPS
from .._regressor import MLEMRegressor, MLEMRegressorCV
from .._stats.corrections import false_discovery
from ..datasets._readers.stimuli import select_stimuli, table_of_set
from ..datasets._readers.table import name_key
from ..exceptions import InputError
from ._console import explain, print_rows, shows_progress
from ._options import DATASETS, reads_treebank
from ._results import Results
from ._systems import Layers, System, open_systems, warn_of_dominant_units
from ._wording import count, span

__all__ = ["MIN_GROUPS", "N_REPEATS", "Job", "false_discovery", "find_columns"]

_ROLES = {
    "text": "the texts",
    "word": "the word of each text",
    "span": "an end of the part that is analysed",
    "image": "the images",
    "audio": "the sounds",
    "groups": "the groups",
    "items": "the items",
    "ignored": "left out",
}
_GROUP_NAMES = ("run", "block", "session")
# The options that `read_stimuli` takes under the same name.
_PASSED_ON = (
    *("features", "ignore", "categorical", "groups", "add_length", "missing_values"),
    *("word_column", "span_columns", "image_column", "audio_column"),
)


class Job:
    """One run of a command, which checks all that it can before the long work.

    `options` holds the parameters that all analyses share, whose seed gives them the
    same folds. `tests` holds those of an importance and of its tests.
    """

    def __init__(self, args: Namespace, warned: list[str], names: str) -> None:
        self.args = args
        self.results = Results(args, warned, names)
        self.data = data = _load_stimuli(args)
        self.options = Bunch(
            estimator=_estimator(args, data),
            cv=args.cv,
            groups=data.groups,
            n_jobs=args.n_jobs,
            random_state=args.random_state,
            verbose=shows_progress(),
        )
        self.tests = _tests(args, data)
        self.systems: list[System] = []
        self.notes: dict[str, list[str]] = {}

    def open_systems(self) -> list[System]:
        """Check the folds and every system, without running a model."""
        estimator, features = self.options.estimator, self.data.features
        given = self.data.groups, self.args.cv, self.args.random_state
        # A plan refuses too many features, and too few stimuli.
        self.n_folds = len(Plan(estimator, features, *given).splits.rounds()[0])
        self.systems = open_systems(self.args, self.data)
        self.print_stimuli()
        return self.systems

    def responses(self, system: System) -> Layers:
        """Each layer's responses, for which a model is run."""
        responses = system.responses()
        if not self.args.standardize:
            warn_of_dominant_units(system, responses)
        return responses

    def layer_profile(self, y: Layers, name: str, **params: object) -> pd.DataFrame:
        """The importances and their tests, with any of the parameters changed.

        The advice on stimulus effects belongs beside the results, so it goes to
        `notes`, under the system's name. Without a name, it is dropped.
        """
        with warnings_once() as held:
            options = self.options | self.tests | params
            profile = analysis.layer_profile(self.data.features, y, **options)
            advice = [w for w in held if w.parameter == "stimulus_effects"]
            held[:] = [warning for warning in held if warning not in advice]
        if name:
            self.notes[name] = [*dict.fromkeys(explain(w, self.args) for w in advice)]
        return profile

    def sizes(self) -> list[str]:
        """As in "96 stimuli in 12 groups" and "4 features"."""
        n_stimuli, n_features = self.data.features.shape
        stimuli = count(n_stimuli, "stimulus", "stimuli")
        if self.data.groups is not None:
            stimuli += f" in {count(len(set(self.data.groups)), 'group')}"
        return [stimuli, count(n_features, "feature")]

    def treatments(self) -> list[tuple[str, str]]:
        """Each column with what was made of it."""
        features, columns = self.data.features, self.data.columns
        roles = [(name, v) for k, v in _ROLES.items() for name in columns.get(k, ())]
        return [(name, _describe(x)) for name, x in features.items()] + roles

    def print_stimuli(self) -> None:
        """Say what was read, before the long work."""
        print(f"{self.data.name}: {', '.join(self.sizes())}")
        print_rows(self.treatments())

    def write(self, **facts: object) -> None:
        """Write the results, with what the options left open."""
        facts = {"sources": [system.facts() for system in self.systems]} | facts
        self.results.write(**facts, notes=self.notes, columns=self.treatments())


def _load_stimuli(args: Namespace) -> Bunch:
    """What `read_stimuli` returns, and three words for messages.

    They are the `name` of the file or built-in set, the `kind` of the stimuli, and
    what an `item` is.
    """
    given = vars(args)
    if reads_treebank(args):
        data = datasets.read_conllu(
            args.file,
            features=args.features,
            ignore=args.ignore,
            punctuation=not args.no_punctuation,
            encoding=args.encoding,
        )
        return Bunch(**data, names=None, name=str(args.file), kind="text", item="lemma")

    kind = next((k for k in ("image", "audio") if given.get(f"{k}_column")), "text")
    options = {name: given[name] for name in _PASSED_ON if name in given}
    default = "sentence" if given.get("model") else None
    options["text_column"] = given.get("text_column") or default
    items = dict(given.get("items") or ())
    options["items"] = items.get(None, items) or None
    if args.file:
        data = datasets.read_stimuli(
            args.file, encoding=args.encoding, sheet=args.sheet, **options
        )
        runs = [name for name in data.features if name_key(name) in _GROUP_NAMES]
        if runs and data.groups is None:
            warn(
                f"The column {runs[0]!r} is taken for a feature. If it marks trials "
                "that were recorded together, make it the groups.",
                "groups",
            )
        return Bunch(**data, name=str(args.file), kind=kind, item="item")

    name = args.dataset or DATASETS[0]
    built_in = getattr(datasets, f"make_{name}")()
    data = select_stimuli(table_of_set(name, built_in), **options)
    words = {k: v for k, v in built_in.words.items() if k in data.features}
    data.words = words | (data.words or {}) or None
    return Bunch(**data, name=name, kind=kind, item="word")


def find_columns(names: Sequence[str], table: Iterable[str], option: str) -> list[str]:
    """The table's spelling of the columns that an option names."""
    known = {name_key(column): column for column in table}
    for name in names:
        if name_key(name) not in known:
            raise InputError(f"{option} has {name!r}, which is not in {list(table)}.")
    return list(dict.fromkeys(known[name_key(name)] for name in names))


def _describe(column: pd.Series) -> str:
    if column.isna().all():
        return "always missing, so it has no weight"
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = map(str, column.cat.categories)
        short = (level if len(level) <= 24 else f"{level[:21]}..." for level in levels)
        text = f"categorical: {listing(short, 5)}"
    else:
        text = f"continuous: {span(column, 'g')}"
    if column.nunique() == 1:
        text += " alone, so it has no weight"
    return text + (f" ({n:,} missing)" if (n := column.isna().sum()) else "")


def _estimator(args: Namespace, data: Bunch) -> MLEMRegressor | MLEMRegressorCV:
    """The MLEM, once it is known to have something to work on."""
    _check_metric(args.metric)
    if data.features.nunique().max() < 2:
        raise InputError(
            f"No feature of {data.name} takes two values, so none can explain a "
            f"distance. The features are {list(data.features)}."
        )
    estimator: MLEMRegressor | MLEMRegressorCV
    estimator = MLEMRegressor(target=args.target or "squared")
    if getattr(args, "paper", False):
        estimator = MLEMRegressorCV(target="minmax", random_state=args.random_state)
    return estimator.set_params(
        metric=args.metric,
        response_transformer=StandardScaler() if args.standardize else None,
        stimulus_effects=args.stimulus_effects,
    )


def _check_metric(metric: str) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            pairwise_distances(np.random.default_rng(0).random((5, 2)), metric=metric)
    except ValueError:
        raise InputError(
            f"--metric {metric} is not a distance between responses. Use euclidean, "
            "cosine, correlation, or another of scikit-learn's pairwise_distances."
        ) from None


def _tests(args: Namespace, data: Bunch) -> Bunch:
    """The parameters of an importance and of its tests, of those that a command has."""
    options = Bunch(conditional=not args.marginal)
    for name in "test", "n_flips", "adjacency", "confidence":
        if name in args:
            options[name] = getattr(args, name)
    if "items" in args:
        options["items"] = data.words
    if "feature_group" in args:
        groups = options.feature_groups = {}
        for name, columns in args.feature_group or ():
            if name in groups:
                raise InputError(f"--feature-group has the name {name!r} twice.")
            groups[name] = find_columns(columns, data.features, "--feature-group")
        group_features(list(data.features), groups)  # refuses a name that is taken
    return options
