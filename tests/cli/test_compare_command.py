from pathlib import Path

import numpy as np
import pandas as pd
from language_models import save, tiny
from pandas.testing import assert_frame_equal
from scipy.spatial.distance import pdist
from scipy.stats import false_discovery_control

from sklearn_mlem import HFActivationExtractor, MLEMRegressorCV
from sklearn_mlem.analysis import contrast_profile, layer_similarity
from sklearn_mlem.cli._compare import _differences

TWO = "compare stimuli.csv --responses y.npy --responses z.npy"


def read(name):
    return pd.read_csv(f"mlem-results/{name}.csv")


def assert_tables(contrast, similarity):
    found = read("contrast_profile").astype({"significant": "boolean"})
    # Activations are float32, and an interval's ends go through a square root.
    assert_frame_equal(found[list(contrast)], contrast, rtol=1e-3, atol=1e-4)
    assert_frame_equal(read("layer_similarity"), similarity, rtol=1e-3)


def test_the_sentences_find_the_planted_difference(run, figures, features, responses):
    z = responses.copy()
    z[features["tense"] == "past", 2, 4:8] -= 3
    z += np.random.default_rng(3).normal(scale=0.2, size=z.shape)
    np.save("z.npy", z)
    status, out, err = run(TWO)
    assert (status, err, len(figures)) == (0, "", 2)
    contrast = contrast_profile(features, responses, z, random_state=0)
    assert_tables(contrast, layer_similarity(responses, z, features))

    text = Path("mlem-results/compare.txt").read_text()
    assert text in out
    [gap] = contrast.query("layer == 2 and feature == 'tense'").itertuples()
    for words in (
        "A is y.npy, and B is z.npy.",
        "The feature tense matters much more in A at layer 2.",
        f"interval from {gap.ci_low:.3g} to {gap.ci_high:.3g}",
        "No difference is found for person.",
        "lowest at layer 2",
        "explains goes to number",
    ):
        assert words in text


def test_the_words_follow_the_size_of_a_gap():
    gaps = np.array([0.002, 0.9, -0.05, 0.003])
    contrast = pd.DataFrame({"layer": range(4), "layer_b": range(4), "feature": "f"})
    contrast[["difference", "ci_low", "ci_high"]] = gaps[:, None] * [1, 1, 1]
    contrast = contrast.assign(importance_a=1, importance_b=1 - gaps, significant=True)
    assert _differences(contrast, 0.95)[1].startswith(
        "The feature f matters much more in A at layer 1; somewhat more in B at layer "
        "2; barely more in A at layers 0 and 3."
    )


def test_the_saved_text_has_the_warnings(run, figures, features, responses):
    features.rename(columns={"person": "run"}).to_csv("stimuli.csv", index=False)
    np.save("z.npy", responses[..., :8])
    [warning] = run(TWO).err.splitlines()
    message = warning.removeprefix("sklearn-mlem: warning: ")
    assert (
        Path("mlem-results/compare.txt").read_text().endswith(f"Warning: {message}\n")
    )


def test_no_difference_is_not_called_equality(run, figures, features, responses):
    np.save("z.npy", [pdist(responses[:, k]) for k in range(3)])
    status, out, _ = run("compare stimuli.csv --responses y.npy --distances z.npy")
    assert status == 0
    assert "That does not show that they are equal" in out


def test_two_models_meet_at_equal_depth(run, figures, sentences, tiny_models):
    save(tiny(num_hidden_layers=6), "deep")
    line = "compare sentences.csv --pooling mean --model", tiny_models[0]
    status, out, _ = run(*line, "--model", "deep")
    assert (status, "nearest relative depth" in out) == (0, True)
    assert read("contrast_profile")["layer_b"].unique().tolist() == [2, 4, 6]
    a, b = (
        HFActivationExtractor(model, pooling="mean").transform_layers(
            sentences["sentence"]
        )[:, 1:]
        for model in (tiny_models[0], "deep")
    )
    X = sentences.iloc[:, :2]
    assert_tables(
        contrast_profile(X, a, b[:, 1::2], labels=[1, 2, 3], random_state=0),
        layer_similarity(a, b, X, labels_a=[1, 2, 3], labels_b=range(1, 7)),
    )


def test_a_model_meets_every_region(run, figures, sentences, tiny_models):
    noise = np.random.default_rng(0).normal(size=(3, len(sentences), 5))
    regions = {"v1": noise[0], "it": noise[1] + sentences[["tense"]].eq("past").values}
    np.savez("y.npz", **regions, unused=noise[2])
    line = "compare sentences.csv --responses y.npz --model", tiny_models[0]
    assert "--recording-layers has 'v2'" in run(*line, "--recording-layers", "v2").err
    assert run(*line, "--recording-layers", "v1,it").status == 0
    y = HFActivationExtractor(tiny_models[0]).transform_layers(sentences["sentence"])
    layers, X = {k: y[:, k] for k in (1, 2, 3)}, sentences.iloc[:, :2]
    contrast = pd.concat(
        [
            contrast_profile(X, layers, b, random_state=0).assign(layer_b=name)
            for name, b in regions.items()
        ],
        ignore_index=True,
    )
    contrast["pvalue_fdr"] = false_discovery_control(contrast["pvalue"])
    contrast["pvalue_fwer"] = (len(contrast) * contrast["pvalue"]).clip(upper=1)
    contrast["significant"] = (contrast["pvalue_fwer"] < 0.05).astype("boolean")
    assert_tables(contrast, layer_similarity(layers, regions, X))


def test_items_and_the_papers_model(run, figures, features, responses):
    words = np.arange(60) % 12
    features.assign(word=words).to_csv("stimuli.csv", index=False)
    np.save("z.npy", z := responses[..., :8])
    result = run(f"{TWO} --items tense=word --paper --cv 2")
    assert (result.err, "z.npy has no stimulus effects" in result.out) == ("", True)
    paper = MLEMRegressorCV(target="minmax", stimulus_effects=False, random_state=0)
    options = {"estimator": paper, "items": {"tense": words}, "cv": 2}
    assert_tables(
        contrast_profile(features, responses, z, random_state=0, **options),
        layer_similarity(responses, z, features, estimator=paper),
    )
    assert "paired jackknife" in Path("mlem-results/compare_methods.txt").read_text()


def test_other_stimuli_are_refused(run, responses):
    np.save("z.npy", responses[1:])
    status, _, err = run(TWO)
    assert (status, "z.npy has responses to 59 stimuli" in err) == (1, True)
