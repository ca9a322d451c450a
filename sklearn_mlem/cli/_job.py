"""What the commands that fit an MLEM share: its stimuli, its settings and its folds.

The commands reach ``_engine`` and ``_stats`` through this module alone.
"""

import warnings
from argparse import Namespace
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances
from sklearn.utils import Bunch

from .. import analysis, datasets
from .._checks import held_warnings, listing, warn
from .._engine.evaluator import Evaluator
from .._engine.plan import Plan
from .._engine.questions import Asked, group_features
from .._engine.result import verdict_columns
from .._inputs import layers as inputs
from .._inputs.tables import as_groups
from .._pairs.design import Categorical, varies
from .._regressor import MLEMRegressor, MLEMRegressorCV
from .._stats.corrections import Tests
from ..behavior._interventions import coarsest_copies
from ..datasets._readers.matrix import read_matrix
from ..datasets._readers.stimuli import table_of_set
from ..datasets._readers.table import Table, name_key
from ..exceptions import InputError
from ._console import print_rows, shows_progress, waiting
from ._options import DATASETS, reads_treebank, recordings
from ._results import Results
from ._systems import Layers, System, open_systems
from ._wording import count, span

_N_DRAWN, _MAX_ASKED = 4, 8  # more lines would tangle
_ROLES = {
    "text": "the texts",
    "word": "the word of each text",
    "span": "an end of the part that is analysed",
    "image": "the images",
    "audio": "the sounds",
    "groups": "the groups",
    "items": "the items",
    "ignored": "left out",
    "labels": "left out, since all the stimuli that are compared differ on it",
}
_GROUP_NAMES = ("run", "block", "session")
# The options that `read_stimuli` takes under the same name.
_PASSED_ON = (
    *("features", "ignore", "categorical", "groups", "add_length", "missing_values"),
    *("span_columns", "image_column", "audio_column"),
)


class Job:
    """One run of a command, which checks all that it can before the long work.

    `options` holds the parameters that all analyses share, whose seed gives them the
    same folds. `tests` holds those of an importance and of its tests. `tables` has the
    stimuli of each subject, or those of all, and `data` is the first of them.
    """

    def __init__(self, args: Namespace, warned: list[str], names: str) -> None:
        self.args = args
        self.results = Results(args, warned, names)
        with waiting("Reading the stimuli"):
            self.tables = [_load_stimuli(args, f) for f in (args.file, *args.tables)]
            self.vectors = _add_vectors(args, self.tables)
        self.data = data = self.tables[0]
        self.copies = bool(vars(args).get("model")) and _group_copies(data)
        _leave_out_labels(args, self.tables)
        if not data.words:  # across subjects, a design's recurring rows stand for items
            data.item = "condition"
        self.options = Bunch(
            estimator=_estimator(args, data).set_params(feature_vectors=self.vectors),
            cv=args.cv,
            groups=data.groups,
            n_jobs=args.n_jobs,
            random_state=args.random_state,
            verbose=shows_progress(),
        )
        self.tests = _tests(args, data)
        self.systems: list[System] = []
        files = [] if args.command == "compare" else recordings(args)
        self.subjects = list(map(str, files)) if files[1:] else []
        self.choices: dict[str, dict] = {}  # what each "auto" became, for each system

    def open_systems(self) -> list[System]:
        """Check the folds and every system, without running a model."""
        if not self.subjects:  # who may have too few stimuli for any fold
            self._plan()  # which refuses too many features, and too few stimuli
        self.systems = open_systems(self.args, self.tables)
        self.print_stimuli()
        return self.systems

    def _plan(self, seen: inputs.Layers | None = None) -> Plan:
        given = self.data.groups, self.args.cv, self.args.random_state
        asked = Asked(None, self.tests.conditional, self.tests.get("feature_groups"))
        return Plan(self.options.estimator, self.data.features, *given, seen, asked)

    def joining(self) -> list[Hashable]:
        """The features that join levels of another, as animacy joins categories."""
        with held_warnings():
            return [q.name for q in self._plan().shared or () if q.levels is not None]

    def layer_profile(self, y: Layers, name: str, **params: object) -> pd.DataFrame:
        """The importances and their tests, with any of the parameters changed."""
        options = self.options | self.tests | params
        if "places" in self.data and options["groups"] is None:
            options["groups"] = coarsest_copies(y)
        with waiting("Fitting"):
            profile = analysis.layer_profile(self.data.features, y, **options)
        if options["groups"] is not self.options.groups:
            profile.attrs["choices"]["copies_as_groups"] = True
        if name:
            self.record(name, profile.attrs["choices"])
        return profile

    def record(self, name: str, choices: dict) -> None:
        """Keep what the library chose for a system, and what was chosen here."""
        self.choices[name] = choices | (
            {"copies_as_groups": True} if self.copies else {}
        )

    def find_choices(self, name: str, y: Layers) -> None:
        """For an analysis whose table does not say what it chose, fit one layer."""
        with held_warnings():  # the analysis gives them itself
            evaluator = Evaluator(self._plan(layers := inputs.Layers(y)))
            fits = (evaluator.varying({k: layers[k]})[0] for k in reversed(list(y)))
            self.record(name, next(filter(None, fits)).choices)

    def of_subjects(self) -> Bunch:
        """The `features` and the options of an analysis across subjects."""
        options = Bunch(**self.options, **self.tests, features=self.data.features)
        for name in "test", "n_flips", "confidence":  # it is subjects that are flipped
            options.pop(name, None)
        own = {"features": "features", "groups": "groups", "items": "words"}
        for name, key in own.items() if self.tables[1:] else ():
            if options[name] is not None:
                tables = zip(self.subjects, self.tables, strict=True)
                options[name] = {subject: data[key] for subject, data in tables}
        return Bunch(**{k: value for k, value in options.items() if value is not None})

    def drawn(self, table: pd.DataFrame) -> Bunch:
        """Which features a figure has: the leaders, and those that an option names."""
        given = vars(self.args)
        names = list(given["features"] or ())
        for option in "items", "feature_group", "feature_vectors":
            names += [name for name, _ in given.get(option) or () if name]
        keys = set(map(name_key, names))
        measure = next(k for k in ("importance", "weight", "difference") if k in table)
        known = table.dropna(subset=measure)["feature"].unique()
        asked = [name for name in known if name_key(name) in keys]
        if given.get("top") or len(asked) > _MAX_ASKED:
            asked = []
        top = min(given.get("top") or _N_DRAWN, len(known) or 1)  # no empty line
        return Bunch(top=top, include=asked)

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
        kinds = {name: _describe(x) for name, x in features.items()}
        for name, vectors in (self.vectors or {}).items():
            kinds[name] = f"vectors of {count(vectors.shape[1], 'dimension')}"
        return [*kinds.items(), *roles]

    def print_stimuli(self) -> None:
        """Say what was read, before the long work."""
        print(f"{self.data.name}: {', '.join(self.sizes())}")
        for data in self.tables[1:]:
            print(f"{data.name}: {count(len(data.features), 'stimulus', 'stimuli')}")
        print_rows(self.treatments())

    def write(self, methods: str, **facts: object) -> None:
        """Write the results, with their methods and what the options left open."""
        text = f"{methods}\n".encode(errors="backslashreplace")
        self.results.files[f"{self.args.command}_methods.txt"] = text
        facts = {"sources": [system.facts() for system in self.systems]} | facts
        self.results.write(**facts, choices=self.choices, columns=self.treatments())


def judge_together(table: pd.DataFrame) -> pd.DataFrame:
    """Correct the p-values of joined contrasts over all of their rows."""
    tests = Tests.alone(table[["pvalue"]].to_numpy())
    columns = {k: v.ravel() for k, v in verdict_columns(tests, None).items()}
    return table.assign(**columns).astype({"significant": "boolean"})


def _load_stimuli(args: Namespace, file: Path | None) -> Bunch:
    """What `read_stimuli` returns, and three words for messages.

    They are the `name` of the file or built-in set, the `kind` of the stimuli, and
    what an `item` is.
    """
    given = vars(args)
    # The paper's model has no term for items, so it has them only on request.
    paper = given.get("paper")
    if reads_treebank(args):
        data = datasets.read_conllu(
            str(file),
            features=args.features,
            ignore=args.ignore,
            punctuation=not args.no_punctuation,
            encoding=args.encoding,
        )
        data.words = None if paper else data.words
        return Bunch(**data, names=None, name=str(file), kind="text", item="lemma")

    kind = next((k for k in ("image", "audio") if given.get(f"{k}_column")), "text")
    options = {name: given[name] for name in _PASSED_ON if name in given}
    default = "sentence" if given.get("model") else None
    options["text_column"] = given.get("text_column") or default
    items = dict(given.get("items") or ())
    options["items"] = items.get(None, items) or None
    if file:
        options |= {"encoding": args.encoding, "sheet": args.sheet}
        data = _read_words(file, given.get("word_column"), options)
        runs = [name for name in data.features if name_key(name) in _GROUP_NAMES]
        if runs and data.groups is None:
            warn(
                f"The column {runs[0]!r} is taken for a feature. If it marks trials "
                "that were recorded together, make it the groups.",
                "groups",
            )
        return Bunch(**data, name=str(file), kind=kind, item="item")

    name = args.dataset or DATASETS[0]
    built_in = getattr(datasets, f"make_{name}")()
    data = _read_words(table_of_set(name, built_in), given.get("word_column"), options)
    words = {
        k: v for k, v in built_in.words.items() if k in data.features and not paper
    }
    data.words = words | (data.words or {}) or None
    return Bunch(**data, name=name, kind=kind, item="word")


def _read_words(source: Path | Table, words: list[str] | None, options: dict) -> Bunch:
    """The stimuli and, if there are several columns of words, those as `places`."""
    if not words or len(words) == 1:
        word = words[0] if words else None
        return datasets.read_stimuli(source, word_column=word, **options)
    options = options | {"ignore": [*(options["ignore"] or ()), *words]}
    each = [datasets.read_stimuli(source, word_column=w, **options) for w in words]
    data = each[0]
    data.places = {d.columns["word"][0]: [row[1:] for row in d.stimuli] for d in each}
    data.columns["word"] = list(data.places)
    data.columns["ignored"] = [
        c for c in data.columns["ignored"] if c not in data.places
    ]
    return data


def unused_columns(job: Job) -> pd.DataFrame:
    """The columns of the table that were left out, and could have been features."""
    found, plain = {}, {"ignore": None, "items": None, "add_length": False}
    for name in job.data.columns.get("ignored", ()):
        args = Namespace(**vars(job.args) | plain | {"features": [name]})
        # Nobody has vouched for these, so one that cannot be read is passed over.
        with suppress(InputError), held_warnings():
            found[name] = _load_stimuli(args, args.file).features[name]
    return pd.DataFrame(found, job.data.features.index)


def _group_copies(data: Bunch) -> bool:
    """Make the repeats of a stimulus groups, since a model answers them alike."""
    codes, distinct = pd.Series(data.stimuli).factorize()
    if grouped := data.groups is None and len(distinct) < len(codes):
        data.groups = codes
    return grouped


def _leave_out_labels(args: Namespace, tables: list[Bunch]) -> None:
    """Drop the columns that only name stimuli, unless an option asks for them."""

    def is_label(data: Bunch, name: str) -> bool:
        column = data.features.get(name)
        if column is None or column.dtype != "category" or column.nunique() < 2:
            return False
        feature = Categorical(
            column.cat.codes.to_numpy(int), len(column.cat.categories)
        )
        return not varies(feature, as_groups(data.groups, column.index).codes)

    given = vars(args)
    named = [*(given["features"] or ()), *dict(args.feature_vectors or ())]
    named += chain(*dict(given.get("feature_group") or ()).values())
    labels = [
        name
        for name in tables[0].features
        if name_key(name) not in map(name_key, named)
        and all(is_label(data, name) for data in tables)
    ]
    for data in tables if len(labels) < tables[0].features.shape[1] else ():
        data.features = data.features.drop(columns=labels)
        data.columns["labels"] = labels
        if data.words:
            data.words = {k: v for k, v in data.words.items() if k not in labels}


def _add_vectors(args: Namespace, tables: list[Bunch]) -> dict | None:
    """Make features of the columns that have vectors, and return those vectors."""
    found, rows = {}, np.arange(len(tables[0].features))
    for name, path in args.feature_vectors or ():
        if labelled := path.suffix.lower() in (".csv", ".tsv", ".txt"):
            values, labels, *_ = read_matrix(path, None, True, args.encoding, False)
        else:
            arrays = inputs.split_layers(datasets.read_responses(path))
            values, labels = next(iter(arrays.values())), None
            if len(arrays) > 1 or len(values) != len(rows) or tables[1:]:
                raise InputError(
                    f"{path} must hold one vector for each of the {len(rows):,} rows "
                    "of one table. Or give a CSV file whose first column has the "
                    f"values of {name!r}."
                )
        for data in tables:
            cells = dict(data.features.items()) | (data.names or {})
            if labelled or name_key(name) in map(name_key, cells):
                [name] = find_columns([name], cells, "--feature-vectors")
            column = pd.Series(cells[name] if labelled else rows)
            missing = column.isin(["", *args.missing_values])
            data.features[name] = pd.Categorical(column.mask(missing))
            if name in (ignored := data.columns.get("ignored", [])):
                ignored.remove(name)
            if None in dict(args.items or ()):  # one column has all features' items
                data.words[name] = next(iter(data.words.values()))
        found[name] = pd.DataFrame(values, labels)
    return found or None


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
        estimator = MLEMRegressorCV(
            target="minmax", stimulus_effects=False, random_state=args.random_state
        )
    if args.stimulus_effects is not None:
        estimator.set_params(stimulus_effects=args.stimulus_effects)
    return estimator.set_params(metric=args.metric)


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
    options = Bunch(conditional=not args.marginal, items=data.words)
    for name in "test", "n_flips", "adjacency", "confidence":
        if name in args:
            options[name] = getattr(args, name)
    if "feature_group" in args:
        groups = options.feature_groups = {}
        for name, columns in args.feature_group or ():
            if name in groups:
                raise InputError(f"--feature-group has the name {name!r} twice.")
            groups[name] = find_columns(columns, data.features, "--feature-group")
        group_features(list(data.features), groups)  # refuses a name that is taken
    return options
