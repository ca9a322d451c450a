"""Programs that follow a release's manual still run, and find what is there.

Defaults may improve, so a program that leaves them alone is held to a planted truth.
One that names its settings is held to the release's numbers.
"""

import wave

import matplotlib.pyplot as plt
import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from release import cases
from release.cases import FIXTURES, GROUPS, TEXTS, assert_kept, plain, recorded
from scipy.spatial.distance import pdist
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    HFActivationExtractor,
    MLEMRegressor,
    PairwiseFeatureTransformer,
    analysis,
    behavior,
    datasets,
    neuro,
    plot,
)
from sklearn_mlem.cli import main

BERT, GPT2 = str(FIXTURES / "bert"), str(FIXTURES / "gpt2")

# Only `number` has an effect, on the responses as on the texts, images and sounds.
X = pd.DataFrame(
    {
        "number": ["pl" if text.split()[2][-1] == "s" else "sg" for text in TEXTS],
        "coin": cases.X["number"].map({"sg": "heads", "pl": "tails"}),
    }
)
PLURAL = (X["number"] == "pl").to_numpy()
NOISE = np.random.default_rng(0).normal(size=(8, 60, 2, 6))
SUBJECTS = list(NOISE + 2 * PLURAL[:, None, None])
LAYERS, Y = SUBJECTS[0], SUBJECTS[0][:, 0]


@pytest.fixture(autouse=True)
def _apart(monkeypatch, tmp_path):
    monkeypatch.setenv("SKLEARN_MLEM_CACHE", str(tmp_path / "cache"))
    yield
    plt.close("all")


def assert_finds_number(table, column="importance"):
    means = table.groupby("feature")[column].mean()
    assert means["number"] > 3 * abs(means["coin"])
    if "pvalue" in table:
        assert table.groupby("feature")["pvalue"].min()["number"] < 0.05


def test_names_and_parameters():
    for path, released in recorded("0.2", "signatures").items():
        module, _, name = path.partition(":")
        assert name.partition(".")[0] in cases.public(f"{module}:__all__")
        today, positional = cases.signature(cases.public(path)), released["positional"]
        assert today["positional"][: len(positional)] == positional, path
        assert set(released["keyword"]) <= {*today["positional"], *today["keyword"]}
        assert set(today["required"]) <= set(released["required"]), path


def test_flags():
    today = cases.flags()
    for command, released in recorded("0.2", "flags").items():
        for flag, choices in released.items():
            assert flag in today[command], command
            if now := today[command][flag]:
                # The jackknife flags features without effect, and is not promised.
                assert choices, flag
                assert set(choices) - {"jackknife"} <= set(now), flag


@pytest.mark.parametrize("name", cases.TABLES)
def test_named_settings_give_the_released_numbers(name):
    assert_kept(plain(cases.TABLES[name]()), recorded("0.2", "tables")[name])


def test_the_user_guide():
    data = datasets.make_mlem(2000, n_features=3, weights=[2, 1, 0], random_state=0)
    importance = ConditionalPermutationImportance(random_state=0)
    summary = importance.fit(data.features, data.responses).summary()
    assert summary["weight"].tolist() == pytest.approx([2, 1, 0], abs=0.15)
    assert (summary["pvalue_fdr"][:2] < 0.05).all()

    features = PairwiseFeatureTransformer(categorical_features="all", missing="level")
    model = make_pipeline(features, MLEMRegressor(metric="cosine", target="linear"))
    assert_finds_number(ConditionalPermutationImportance(model).fit(X, Y).summary())

    folds = KFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(MLEMRegressor(), {"alpha": [1, 1e4]}, cv=folds).fit(X, Y)
    assert search.best_params_ == {"alpha": 1}
    assert search.predict(X).mean(axis=1) == pytest.approx(2 * PLURAL, abs=0.3)

    # Six units, which each move by 2.
    weights = MLEMRegressor().fit(X, DistanceMatrix(pdist(Y))).coef_
    assert weights == pytest.approx([24, 0], abs=5)


def test_a_model_inside_the_estimator():
    extractor = HFActivationExtractor(BERT, pooling="mean", cache=True)
    model = MLEMRegressor(response_transformer=extractor)
    grid = {"response_transformer__layer": [0, 1]}
    search = GridSearchCV(model, grid, cv=cases.FOLDS).fit(X, TEXTS)
    number, coin = search.best_estimator_.coef_
    assert number > 3 * coin


def test_comparing_models():
    models = [
        HFActivationExtractor(BERT, pooling="mean", untrained=True, random_state=seed)
        for seed in range(3)
    ]
    profile = analysis.model_profile(X, TEXTS, models, random_state=0)
    assert_finds_number(profile)
    average = analysis.average_models(profile)
    assert_finds_number(plot.ProfileDisplay(average).plot().profile)


def test_the_study():
    options = {"labels": [1, 2], "random_state": 0}
    profile = analysis.layer_profile(
        X, LAYERS, items=np.arange(60) // 5, confidence=0.95, **options
    )
    assert_finds_number(profile)
    assert (profile.query("feature == 'number'")["ci_low"] > 0).all()
    decoding = analysis.decoding_profile(X, LAYERS, **options)
    assert decoding.query("feature == 'number'")["auc"].min() > 0.95
    display = plot.ProfileDisplay(profile, decoding=decoding)
    assert display.plot(colors=plot.feature_colors(profile)).features_[0] == "number"

    units = analysis.unit_profile(X, LAYERS, **options)
    assert (units["number"] > units["coin"]).all()
    rotations = analysis.rotation_control(X, LAYERS, n_rotations=19, **options)
    curve = analysis.top_units_curve(X, LAYERS, **options)
    assert curve["score"].max() > units["score"].max()
    plot.UnitScoreDisplay(
        units, profile=profile, curve=curve, rotations=rotations
    ).plot()
    clusters = analysis.cluster_units(units, random_state=0)
    assert clusters["number"].min() > clusters["coin"].max()

    nesting = analysis.hierarchy_profile(X, LAYERS, order=["number", "coin"], **options)
    # Each layer splits by number, and then by the coin as chance would have it.
    assert nesting["nesting"].tolist() == pytest.approx([1, 0.5, 1, 0.5], abs=0.15)


def test_comparisons():
    contrast = analysis.contrast_profile(X, Y, NOISE[1, :, 0], random_state=0)
    assert_finds_number(contrast, "difference")
    assert_finds_number(analysis.layer_similarity(LAYERS, SUBJECTS[1], X), "share")


def test_subjects():
    shared = {"labels": [0.1, 0.2], "cv": 5, "random_state": 0}
    group = analysis.group_profile(X, SUBJECTS, adjacency="line", **shared)
    assert_finds_number(group)
    ceiling = analysis.noise_ceiling(SUBJECTS, **shared)
    display = plot.TimeCourseDisplay(group, ceiling=ceiling).plot(xlabel="Time (s)")
    assert display.features_[0] == "number"


def test_crossnobis_distances_of_subjects():
    conditions, runs = np.arange(60) % 20, np.arange(60) // 20
    distances = []
    for responses, residuals in zip(SUBJECTS, NOISE, strict=True):
        y = neuro.NoiseNormalizer().fit(residuals[:, 1]).transform(responses[:, 0])
        distances.append({"it": neuro.crossnobis(y, conditions, runs)})
    profile, each = analysis.group_profile(
        X[:20], distances, statistic="weight", return_subjects=True
    )
    assert_finds_number(profile, "weight")
    ceiling = analysis.noise_ceiling(distances)
    plot.RegionDisplay(each, profile=profile, ceiling=ceiling).plot()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    rng = np.random.default_rng(0)
    for i, plural in enumerate(PLURAL):
        pixels = rng.integers(60, size=(8, 8, 3)) + 150 * plural
        Image.fromarray(pixels.astype("u1")).save(folder / f"{i}.png")
        hertz = rng.uniform(0.9, 1.1) * (3000 if plural else 300)
        samples = 9000 * np.sin(2 * np.pi * hertz * np.arange(3200) / 16_000)
        with wave.open(str(folder / f"{i}.wav"), "wb") as sound:
            sound.setparams((1, 2, 16_000, 0, "NONE", ""))
            sound.writeframes(samples.astype("<i2").tobytes())
    for name, column in {
        "stimuli": {"sentence": TEXTS},
        "words": {"sentence": TEXTS, "word": [text.split()[2] for text in TEXTS]},
        "objects": {"file": [f"{i}.png" for i in range(60)]},
        "vowels": {"file": [f"{i}.wav" for i in range(60)]},
        "trials": {"run": GROUPS // 2},
    }.items():
        X.assign(**column).to_csv(folder / f"{name}.csv", index=False)
    np.save(folder / "recordings.npy", LAYERS)
    np.savez(folder / "regions.npz", v1=pdist(NOISE[1, :, 0]))
    np.save(folder / "squares.npy", pdist(Y) ** 2)
    volumes = LAYERS.reshape(60, 2, 3, 2).transpose(1, 2, 3, 0)
    for name, data in (("betas", volumes), ("mask", np.ones((2, 3, 2)))):
        nibabel.Nifti1Image(data, np.eye(4)).to_filename(folder / f"{name}.nii.gz")
    return folder


@pytest.mark.parametrize(
    "line",
    [
        "profile stimuli.csv --model gpt2 --prepend-bos --pooling mean",
        "profile words.csv --model bert --word-column word --groups sentence",
        "profile objects.csv --image-column file --model vit",
        "profile vowels.csv --audio-column file --model whisper",
        "profile trials.csv --responses recordings.npy --groups run --stimulus-effects",
        "profile trials.csv --responses recordings.npy --axis 2 --adjacency line",
        "profile stimuli.csv --distances squares.npy --squared --cv pooled",
        "compare objects.csv --image-column file --model vit --distances regions.npz",
        (
            "searchlight trials.csv --responses betas.nii.gz --mask mask.nii.gz "
            "--radius 1 --groups run"
        ),
    ],
)
def test_commands(line, files, tmp_path, monkeypatch):
    monkeypatch.chdir(files)
    command, *words = line.split()
    model = words.index("--model") + 1 if "--model" in words else None
    if model:
        words[model] = str(FIXTURES / words[model])
    assert main([command, *words, "--out", str(tmp_path)]) == 0
    if command == "compare":
        table = pd.read_csv(tmp_path / "contrast_profile.csv")
        assert_finds_number(table, "difference")
    else:
        assert_finds_number(pd.read_csv(tmp_path / f"{command}.csv"))


def test_minimal_pairs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    right, wrong = TEXTS[:5], TEXTS[20:25]
    pd.DataFrame({"right": right, "wrong": wrong}).to_csv("pairs.csv", index=False)
    flags = ["--good", "right", "--bad", "wrong", "--model", GPT2]
    assert main(["pairs", "pairs.csv", *flags]) == 0
    table = pd.read_csv("mlem-results/pairs_scores.csv")
    scorer = behavior.SentenceScorer(GPT2)
    for column, texts in (("logp_good", right), ("logp_bad", wrong)):
        assert table[column].to_numpy() == pytest.approx(
            scorer.score_samples(texts), rel=1e-4
        )

    # A model of bigrams prefers the sentences that it has counted.
    pairs = datasets.read_pairs("pairs.csv", good="right", bad="wrong")
    scored = behavior.score_pairs(behavior.NGramScorer(2).fit(right), pairs)
    assert behavior.pair_accuracy(scored)["accuracy"].tolist() == [1]
