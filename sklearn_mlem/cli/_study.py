"""``sklearn-mlem study``: every analysis of the paper, as one report."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from .. import analysis, plot
from .._checks import warn
from .._regressor import MLEMRegressor
from ..exceptions import InputError
from . import _findings as findings
from ._analysis import analysis_options, peaks
from ._console import explain
from ._profile import print_ranking, ranking
from ._report import Report
from ._results import Display, Results, stack_models, versions
from ._sources import Layers, Model, Source, open_sources, warn_of_dominant_units
from ._stimuli import load_stimuli, print_stimuli, treatments
from ._wording import count, listing, runs

_OUTPUTS = (
    "layer_profile",
    "layer_profile_more",
    "importance_intervals",
    "feature_correlations",
    "mds_embedding",
    "mds_layers",
    "hierarchy_profile",
    "unit_profile",
    "top_units_curve",
    "unit_clusters",
    "layer_clusters",
    "decoding_profile",
    "rsa_profile",
    "rsa_scores",
    "untrained_profile",
    "model_profile",
    "model_average",
)
_NAMES = rf"({'|'.join(_OUTPUTS)})\.(csv|png|pdf)|report\.html|study_settings\.json"
# The tables of units have a column per feature, beside these.
_UNIT_COLUMNS = ("layer", "unit", "score", "outlier", "cluster", "silhouette")
_MAX_PANELS = 12

Item = TypeVar("Item")


def run(args: Namespace, warned: list[str]) -> None:
    """Write every table and figure, and the report."""
    results = Results(args, _NAMES)
    data = load_stimuli(args)
    options = analysis_options(args, data)
    sources = open_sources(args, data)
    print_stimuli(data)
    print()

    study = _Study(results, data, options, sources)
    study.importance()
    study.geometry()
    study.units()
    study.baselines()
    study.controls()
    study.design()
    study.settings(warned)
    results.files["report.html"] = study.report.to_bytes()
    facts = [source.facts() for source in sources]
    results.write(results.settings(warned, sources=facts, columns=treatments(data)))
    print_ranking(sources[0].name, study.profile)
    print(f"\nWrote {args.out / 'report.html'}, with its tables and figures beside it")


class _Study:
    """The first source's profile, and a method for each section of the report."""

    def __init__(
        self, results: Results, data: Bunch, options: Bunch, sources: Sequence[Source]
    ) -> None:
        self.results, self.args = results, results.args
        self.data, self.options, self.sources = data, options, sources
        self.conditional = not self.args.marginal
        name = sources[0].name
        self.responses = sources[0].responses()
        self.profile = self._profile(name, self.responses)
        self.decoding: pd.DataFrame | None = None
        sizes = [
            count(len(data.features), "stimulus", "stimuli"),
            count(data.features.shape[1], "feature"),
            count(len(self.responses), "layer"),
        ]
        subtitle = f"A study with Metric-Learning Encoding Models: {listing(sizes)}."
        self.report = Report(f"{name} on {data.name}", subtitle)

    def _profile(self, name: str, responses: Layers) -> pd.DataFrame:
        profile = analysis.layer_profile(
            self.data.features, responses, conditional=self.conditional, **self.options
        )
        if not self.args.standardize:
            warn_of_dominant_units(name, responses)
        return profile

    def _run(
        self, function: Callable[..., pd.DataFrame], **options: object
    ) -> pd.DataFrame:
        """Run an analysis on the study's folds, and keep its table under its name."""
        inputs = {"features": self.data.features, "responses": self.responses}
        table = function(**inputs | self.options | options)
        self.results.add_table(function.__name__, table)
        return table

    def _show(
        self, name: str, title: str, display: Display, finding: str, table: str = ""
    ) -> None:
        self.results.add_figure(name, display)
        files = f"{name}.pdf, {table or name}.csv"
        self.report.figure(title, self.results.files[f"{name}.png"], finding, files)

    @contextmanager
    def _step(self, what: str) -> Iterator[None]:
        """Data that one analysis refuses must not cost the user all the others."""
        print(f"Computing {what}")
        try:
            yield
        except InputError as error:
            if self.args.traceback:
                raise
            message = f"The study leaves out {what}. {explain(error, self.args)}"
            self.report.note(message)
            warn(message)

    def importance(self) -> None:
        """Figures 3A, 3C and B.2, and the intervals."""
        given = ", given the other features" * self.conditional
        self.report.section(
            "Importance",
            "An MLEM explains the distance between the responses to two stimuli by "
            "the features on which they differ. A feature's importance is the drop in "
            f"held-out R² when its differences are permuted{given}. Significance comes "
            "from a jackknife over stimuli, at a false discovery rate of 5%.",
        )
        if not self.args.distances:
            with self._step("the decoding baseline"):
                decoding = self._run(analysis.decoding_profile)
                self.decoding = decoding if decoding["auc"].count() else None
        profile, name = self.profile, "layer_profile"
        self.results.add_table(name, profile)
        display = plot.ProfileDisplay(profile, decoding=self.decoding).plot()
        self._show(name, "The leading features", display, findings.leaders(profile))
        self.report.table(*ranking(profile))
        if len(peaks(profile)) > len(display.features_):
            display = plot.ProfileDisplay(profile).plot(top=10)
            finding = findings.significance(profile)
            self._show(f"{name}_more", "More features", display, finding, name)
        with self._step("the confidence intervals"):
            table = self._run(
                analysis.importance_intervals, conditional=self.conditional
            )
            finding = findings.intervals(table)
            display = plot.ProfileDisplay(table).plot()
            self._show("importance_intervals", "Confidence intervals", display, finding)

    def geometry(self) -> None:
        """Figures 3B, 3D and C.1, and the nesting."""
        self.report.section(
            "Geometry",
            "If the order of the features is reflected in the responses, the stimuli "
            "cluster by the first, within those clusters by the second, and so on. "
            "The maps show that by multidimensional scaling. The nesting measures it "
            "in the full space: it is the chance that a stimulus is nearer to one of "
            "its own cluster than to one of a sister cluster.",
        )
        with self._step("the maps"):
            self._maps()
        with self._step("the nesting"):
            table = self._run(analysis.hierarchy_profile)
            finding = findings.hierarchy(table)
            display = plot.ProfileDisplay(table).plot()
            self._show("hierarchy_profile", "Nesting of the clusters", display, finding)

    def _maps(self) -> None:
        features = self.data.features.loc[:, self.data.features.nunique() > 1]
        profile = self.profile[self.profile["feature"].isin(features.columns)]
        ranked = profile.dropna(subset="importance").sort_values("importance")
        leading = ranked.groupby("layer").tail(3)
        # The layer whose third feature matters most is where all three should show.
        layer = leading.drop_duplicates("layer")["layer"].tolist()[-1]
        marked = leading.loc[leading["layer"] == layer, "feature"].tolist()[::-1]
        spread = _spread(list(self.responses))
        shown = {k: y for k, y in self.responses.items() if k in (layer, *spread)}
        options = {k: v for k, v in self.options.items() if k not in ("cv", "groups")}
        embedding = analysis.mds_embedding(shown, **options)
        name = "mds_embedding"
        self.results.add_table(name, embedding)

        display = plot.MDSDisplay(embedding, features[marked]).plot(layers=[layer])
        finding = findings.map_of_layer(embedding[embedding["layer"] == layer], marked)
        self._show(name, f"A map of layer {layer}", display, finding)
        if len(spread) > 1:
            marked = peaks(profile).index[:3].tolist()
            embedding = embedding[embedding["layer"].isin(spread)]
            finding = findings.maps(embedding, profile, marked)
            display = plot.MDSDisplay(embedding, features[marked]).plot()
            self._show("mds_layers", "Maps across the layers", display, finding, name)

    def units(self) -> None:
        """Figures 4, 5, D.1 and E.1."""
        self.report.section(
            "Units",
            "A feature is coded locally if single units carry it, and in a distributed "
            "way if only the whole layer does. Each unit gets an MLEM of its own. An "
            "outlier lies over 1.5 interquartile ranges above the third quartile.",
        )
        if self.args.distances:
            self.report.note("Distances have no units. This needs --responses.")
            return
        transformer = self.options.estimator.response_transformer
        estimator = MLEMRegressor(response_transformer=transformer)
        features, whole = self.data.features, self.profile
        if repr(estimator) != repr(self.options.estimator):
            self.report.note(
                "Unlike the rest of the report, this section uses the squared "
                "Euclidean distance and a penalty of 1, for the whole layer too. Only "
                "then can the models of all units be solved together."
            )
            options = self.options | {"estimator": estimator}
            whole = analysis.layer_profile(features, self.responses, **options)
        with self._step("the models of single units"):
            self._units(estimator, whole)

    def _units(self, estimator: MLEMRegressor, whole: pd.DataFrame) -> None:
        renamed = {name: f"{name} (feature)" for name in _UNIT_COLUMNS}
        features = self.data.features.rename(columns=renamed)
        options = {"features": features, "estimator": estimator}
        units = self._run(
            analysis.unit_profile, conditional=self.conditional, **options
        )
        order = "all" if self.args.paper else "train"
        curve = self._run(analysis.top_units_curve, ranking=order, **options)
        finding = findings.unit_scores(units, whole)
        scores = plot.UnitScoreDisplay(units, profile=whole, curve=curve).plot()
        self._show("unit_profile", "Units against the whole layer", scores, finding)
        finding = findings.top_units(curve, order)
        display = plot.TopUnitsDisplay(curve).plot()
        self._show("top_units_curve", "The best d units", display, finding)
        with self._step("the clusters of units"):
            self._clusters(units)

    def _clusters(self, units: pd.DataFrame) -> None:
        options = {k: self.options[k] for k in ("n_jobs", "random_state", "verbose")}
        clusters = analysis.cluster_units(units, **options)
        summary = analysis.summarize_clusters(clusters)
        self.results.add_table("unit_clusters", clusters)
        self.results.add_table("layer_clusters", summary)
        one = plot.UnitClusterDisplay(clusters).plot()
        finding = findings.clusters_of_layer(summary, one.layer_)
        self._show("unit_clusters", "Clusters of units in one layer", one, finding)
        layers = _spread(list(self.responses))
        every = plot.LayerClusterDisplay(clusters).plot(layers=layers)
        finding = findings.clusters_by_layer(summary)
        self._show("layer_clusters", "Clusters across the layers", every, finding)

    def baselines(self) -> None:
        """Decoding and RSA."""
        self.report.section(
            "Baselines",
            "Other methods, on the same folds. Decoding asks whether a feature can be "
            "read out at all. Representational similarity analysis (RSA) correlates "
            "the distances with one feature, or with all at equal weights. "
            "Feature-reweighted RSA (FR-RSA) learns weights, which may be negative.",
        )
        if self.args.distances:
            self.report.note("Distances cannot be decoded. That needs --responses.")
        elif self.decoding is not None:
            finding = findings.decoding(self.decoding, self.profile)
            features = peaks(self.profile).index[:10].tolist()
            display = plot.ProfileDisplay(self.decoding).plot(features=features)
            self._show("decoding_profile", "Decoding", display, finding)
        with self._step("RSA"):
            table = self._run(analysis.rsa_profile)
            finding = findings.rsa(table, self.profile)
            display = plot.ProfileDisplay(table).plot()
            self._show("rsa_profile", "RSA, one feature at a time", display, finding)
        with self._step("feature-reweighted RSA"):
            table = self._run(analysis.rsa_scores)
            finding = findings.rsa_scores(table)
            display = plot.ProfileDisplay(table).plot()
            self._show("rsa_scores", "The fit of each method", display, finding)

    def controls(self) -> None:
        """Figures B.3 and B.4. No later section needs the responses."""
        self.responses = {}
        model, *others = self.sources
        if not isinstance(model, Model):
            return
        self.report.section(
            "Controls",
            "The same architecture with random weights shows what the words and their "
            "order give without any training. Other checkpoints show how far the "
            "profile depends on one training run.",
        )
        leading = peaks(self.profile).index[:4].tolist()
        with self._step("the untrained control"):
            name = f"{model.name} (untrained)"
            control = self._profile(name, model.responses(untrained=True))
            self.results.add_table("untrained_profile", control)
            both = stack_models({model.name: self.profile, name: control})
            finding = findings.untrained(self.profile, control)
            display = plot.ProfileDisplay(both).plot(features=leading)
            self._show("untrained_profile", "Before training", display, finding)
        if not others:
            self.report.note("One model was given. Repeat --model to add checkpoints.")
            return

        profiles = {model.name: self.profile}
        for other in others:
            with self._step(f"the profile of {other.name}"):
                profiles[other.name] = self._profile(other.name, other.responses())
        table = stack_models(profiles)
        self.results.add_table("model_profile", table)
        display = plot.ProfileDisplay(table).plot(features=leading)
        self._show("model_profile", "Each model", display, findings.models(profiles))
        with self._step("the mean over the models"):
            table = analysis.average_models(table)
            self.results.add_table("model_average", table)
            display = plot.ProfileDisplay(table).plot(features=leading)
            finding = findings.average(table)
            self._show("model_average", "The mean over the models", display, finding)

    def design(self) -> None:
        """The columns, and Figure A.1."""
        introduction = "How each column was treated."
        if self.data.sentences is not None:
            examples = (f"“{text}”" for text in _spread(self.data.sentences, 3))
            introduction += f" Among the texts are {listing(examples)}."
        self.report.section("Stimuli", introduction)
        self.report.table(["column", "treated as"], treatments(self.data))
        with self._step("the correlations of the features"):
            matrix = analysis.feature_correlations(self.data.features)
            name, title = "feature_correlations", "Correlations of the pair differences"
            self.results.add_table(name, matrix.reset_index(allow_duplicates=True))
            display = plot.FeatureCorrelationDisplay(matrix).plot()
            self._show(name, title, display, findings.correlations(matrix))

    def settings(self, warned: list[str]) -> None:
        """The warnings, and what a methods section needs."""
        self.report.section(
            "Settings",
            "The method is that of Jalouzot et al. (2024), arXiv:2402.11608. The file "
            "study_settings.json has every option.",
        )
        for message in warned:
            self.report.note(f"Warning: {message}")
        args, n_folds = self.args, len(self.options.cv)
        rows = [
            (key, runs(value) if isinstance(value, list) else value)
            for source in self.sources
            for key, value in source.facts().items()
            if value is not None
        ]
        rows += [
            ("distance", "as given" if args.distances else args.metric),
            ("standardised units", "yes" if args.standardize else "no"),
            ("target", self.options.estimator.target),
            ("penalty", "by nested cross-validation" if args.paper else "1"),
            ("importance", "conditional" if self.conditional else "marginal"),
            ("folds", f"{n_folds}, shuffled with seed {args.random_state}"),
            ("versions", ", ".join(map(" ".join, versions(args).items()))),
        ]
        self.report.table(["setting", "value"], rows)


def _spread(items: list[Item], most: int = _MAX_PANELS) -> list[Item]:
    """At most so many items, evenly spaced from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(most, len(items))).round()
    return [items[int(place)] for place in places]
