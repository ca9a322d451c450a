import hashlib
import json
import subprocess
import sys
import weakref
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from language_models import BERT, batches_run, save, tiny
from matplotlib.text import Text
from pandas.testing import assert_frame_equal
from scipy.spatial.distance import pdist
from sklearn.preprocessing import StandardScaler

from sklearn_mlem import (
    DistanceMatrix,
    HFActivationExtractor,
    MLEMRegressor,
    MLEMRegressorCV,
)
from sklearn_mlem.analysis import layer_profile as python_profile
from sklearn_mlem.datasets import make_short_sentences

OWN = "profile stimuli.csv --responses y.npy"
layer_profile = partial(python_profile, confidence=0.95)


def table():
    verdicts = dict.fromkeys(["significant", "significant_items"], "boolean")
    return pd.read_csv("mlem-results/profile.csv", dtype=verdicts)


def methods():
    return Path("mlem-results/profile_methods.txt").read_text("utf-8")


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def settings():
    return json.loads(Path("mlem-results/profile_settings.json").read_text())


def test_bert_on_the_built_in_sentences(run):
    status, out, err = run("profile")
    assert (status, "warning" in err, "Note" in out) == (0, False, False)
    importance = table().pivot(index="layer", columns="feature", values="importance")
    assert importance.index.tolist() == list(range(1, 13))
    assert (importance.idxmax(axis=1) == "clause_type").all()
    assert importance["tense"][5] > 10 * importance["tense"][:4].max()
    assert out.split("peak importance")[1].splitlines()[1].split()[0] == "clause_type"
    held = table().groupby("feature")["significant_items"].any()
    assert held[["clause_type", "subject_type", "tense", "subject_number"]].all()
    assert table()["significant_items"].notna().all()
    assert Path("mlem-results/profile.png").read_bytes().startswith(b"\x89PNG")
    assert Path("mlem-results/profile.pdf").read_bytes().startswith(b"%PDF")
    [source] = settings()["sources"]
    assert (source["model"], source["pooling"]) == (BERT, "cls")
    assert len(source["revision"]) == 40
    assert {"torch", "transformers", "scikit-learn"} < set(settings()["versions"])


def test_recordings_need_no_torch(features, responses):
    command = [sys.executable, "-X", "importtime", "-m", "sklearn_mlem", *OWN.split()]
    done = subprocess.run(command, capture_output=True, check=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert imported & {b"torch", b"transformers", b"pandas"} == {b"pandas"}
    assert b"continuous: 1 to 3" in done.stdout
    assert_frame_equal(table(), layer_profile(features, responses, random_state=0))


@pytest.mark.parametrize(
    ("options", "parameters"),
    [
        ("--cv 3 --random-state 7 --n-jobs 2", {"cv": 3, "random_state": 7}),
        (
            "--marginal --test signflip --no-stimulus-effects",
            {
                "conditional": False,
                "test": "signflip",
                "estimator": MLEMRegressor(stimulus_effects=False),
            },
        ),
        (
            "--cv pooled --n-flips 99 --adjacency line --confidence 0.9",
            {"cv": "pooled", "n_flips": 99, "adjacency": "line", "confidence": 0.9},
        ),
        ("--feature-group Both=Tense,person", {"feature_groups": {"Both": [1, 2]}}),
        (
            "--metric cosine --target linear",
            {"estimator": MLEMRegressor(metric="cosine", target="linear")},
        ),
        (
            "--paper --cv 2",
            {
                "cv": 2,
                "estimator": MLEMRegressorCV(
                    target="minmax", stimulus_effects=False, random_state=0
                ),
            },
        ),
    ],
)
def test_options_reach_the_analysis(
    run, figures, features, responses, options, parameters
):
    assert run(f"{OWN} {options}").status == 0
    expected = layer_profile(features, responses, **{"random_state": 0} | parameters)
    assert_frame_equal(table(), expected)


def test_options_choose_the_columns(run, figures, features, responses):
    texts = [" ".join(["word"] * (1 + k % 4)) + str(k) for k in range(60)]
    items = np.arange(60) // 3
    saved = features.assign(Text=texts, Item=items, note="é", person=features["person"])
    saved.replace("past", "?").to_csv("stimuli.csv", sep=";", encoding="cp1252")
    status, out, err = run(
        f"{OWN} --encoding cp1252 --text-column text --groups item --ignore note "
        "--categorical person --add-length --missing-values ?"
    )
    assert (status, err) == (0, "")
    expected = features.replace("past", np.nan).astype({"person": str})
    expected["length"] = 1 + np.arange(60) % 4
    expected = layer_profile(expected, responses, groups=items, random_state=0)
    assert_frame_equal(table(), expected)
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert {"Text the texts", "Item the groups", "note left out"} < set(lines)
    n_missing = (features["tense"] == "past").sum()
    assert (
        f"tense categorical: present alone, so it has no weight ({n_missing} missing)"
        in lines
    )


def test_built_in_sets_take_the_same_options(run, figures):
    data = make_short_sentences()
    features = data.features[["verb_frequency", "subject_gender"]]
    y = np.random.default_rng(0).normal(size=(520, 1, 4))
    np.save("y.npy", y)
    line = "--dataset short-sentences --features verb_frequency,subject_gender"
    line += " --categorical Subject_Gender"
    assert run(f"profile {line} --responses y.npy").status == 0
    items = {name: data.words[name] for name in features}
    expected = layer_profile(features, y, items=items, random_state=0)
    assert_frame_equal(table(), expected)


@pytest.mark.parametrize(
    ("layers", "expected"), [("2 0", [0, 2]), ("0,1-2", [0, 1, 2]), ("-1", [2])]
)
def test_layers_keep_their_numbers(run, figures, features, responses, layers, expected):
    assert run(f"{OWN} --layers {layers}").status == 0
    chosen = {k: responses[:, k] for k in expected}
    assert_frame_equal(table(), layer_profile(features, chosen, random_state=0))


def test_other_forms_of_recordings(run, figures, features, responses):
    expected = layer_profile(features, responses, random_state=0)
    np.save("epochs.npy", responses.transpose(0, 2, 1))
    np.save("rdms.npy", [pdist(responses[:, k]) for k in range(3)])
    for source in ("--responses epochs.npy --axis 2", "--distances rdms.npy"):
        assert run(f"profile stimuli.csv {source}").status == 0
        assert_frame_equal(table(), expected)
    regions = {"v1": responses[:, 0], "v2": responses[:, 1], "it": responses[:, 2, :5]}
    np.savez("regions.npz", **regions)
    assert run("profile stimuli.csv --responses regions.npz --layers it v1").status == 0
    del regions["v2"]
    assert_frame_equal(table(), layer_profile(features, regions, random_state=0))


def test_settings_record_the_input_and_the_warnings(run, figures, responses):
    responses[:, 0] = 1
    np.save("y.npy", responses)
    status, _, err = run(OWN)
    record = settings()
    assert status == 0
    assert [
        f"sklearn-mlem: warning: {w}" for w in record["warnings"]
    ] == err.splitlines()
    assert "constant in layer 0" in err
    digest = hashlib.sha256(Path("stimuli.csv").read_bytes()).hexdigest()
    assert (record["format_version"], record["file_sha256"]) == (1, digest)
    assert record["arguments"]["responses"] == ["y.npy"]
    assert {*record["files"], "profile_settings.json"} == {
        path.name for path in Path("mlem-results").iterdir()
    }


def test_dominant_units_are_reported_unless_standardized(run, figures, features):
    y = np.random.default_rng(0).normal(size=(60, 3, 50))
    y[:, 1, :5] *= 10
    np.save("y.npy", y)
    [warning] = run(OWN).err.splitlines()
    assert "hold over half" in warning
    assert warning.endswith("weigh all units alike with --standardize.")
    assert run(f"{OWN} --standardize").err == ""
    scaled = {k: StandardScaler().fit_transform(y[:, k]) for k in range(3)}
    assert_frame_equal(table(), layer_profile(features, scaled, random_state=0))
    assert settings()["sources"][0]["units"] == "standardised"
    assert "each unit standardised" in methods()


def test_models_are_compared_in_one_table(run, figures, sentences, tiny_models):
    encoder, decoder = tiny_models[0], str(save(tiny("llama"), "decoder"))
    line = "profile sentences.csv --model", encoder, "--model", decoder
    status, out, err = run(*line)
    assert (status, "warning" in err) == (0, False)
    assert f"{encoder}: 3 layers, mean pooling\n" in out
    assert "decoder: 3 layers, mean pooling, after " in out
    assert "decoder" in [text.get_text() for text in figures[0].findobj(Text)]
    for model, rows in table().groupby("model"):
        extractor = HFActivationExtractor(model, pooling="mean", prepend_bos=True)
        y = extractor.transform_layers(sentences["sentence"])
        expected = layer_profile(
            sentences.iloc[:, :2], y[:, 1:], labels=[1, 2, 3], random_state=0
        )
        rows = rows.drop(columns="model").reset_index(drop=True)
        assert_frame_equal(rows, expected, rtol=1e-4)
    assert "decoder: 3 layers, mean pooling\n" in run(*line, "--no-prepend-bos").out
    assert run(*line[:-1], tiny_models[1]).out.count("cls pooling") == 2


def test_the_cache_is_on_unless_refused(run, figures, sentences, tiny_models):
    line = "profile sentences.csv --layers 3 --model", tiny_models[0]
    assert run(*line, "--no-cache").status == 0
    trained = table()
    assert not Path("cache").exists()
    assert run(*line, "--untrained", "--random-state", 5).status == 0
    assert any(Path("cache").iterdir())
    assert settings()["sources"][0]["model"].endswith("(untrained)")
    assert not np.allclose(table()["weight"], trained["weight"], atol=0)


def test_batch_size_reaches_the_model(run, figures, sentences, tiny_models):
    with batches_run() as batches:
        run("profile sentences.csv --batch-size 3 --model", tiny_models[0])
    assert max(map(len, batches)) == 3


def test_a_models_copies_are_groups(run, figures, sentences, tiny_models):
    twice = pd.concat([sentences, sentences[:9]], ignore_index=True)
    twice.to_csv("sentences.csv", index=False)
    line = "profile sentences.csv --model", tiny_models[0]
    status, out, err = run(*line)
    assert (status, err, "copies of a stimulus as groups" in out) == (0, "", True)
    assert settings()["choices"][tiny_models[0]]["copies_as_groups"]
    assert "groups (the copies of each stimulus)" in methods()
    y = HFActivationExtractor(tiny_models[0]).transform_layers(twice["sentence"])
    options = {"groups": twice["sentence"].factorize()[0], "labels": [1, 2, 3]}
    expected = layer_profile(twice.iloc[:, :2], y[:, 1:], random_state=0, **options)
    assert_frame_equal(table(), expected, rtol=1e-3, atol=1e-4)  # of float32

    # A brain's noise is its own each time.
    np.save("y.npy", np.random.default_rng(0).normal(size=(len(twice), 12)))
    status, out, err = run("profile sentences.csv --responses y.npy")
    assert (status, err, "groups" in out) == (0, "", False)


def test_characters_that_the_font_lacks_warn_once(run, features, responses):
    features.rename(columns={"number": "単数複数"}).to_csv("stimuli.csv", index=False)
    status, out, err = run(OWN)
    [warning] = err.splitlines()
    assert (status, "font lacks some characters" in warning) == (0, True)
    assert "単数複数" in out
    assert table()["feature"][0] == "単数複数"


def test_both_verdicts_are_printed(run, figures, features):
    # Twelve verbs carry the tense, and four nouns the number. Each word has a vector.
    rng, rows = np.random.default_rng(0), np.arange(120)
    verb, noun = rows % 12, rows // 12 % 4
    X = pd.DataFrame({"tense": verb % 2, "number": noun % 2, "mood": verb // 6})
    X = X.astype(str).radd("level ")
    y = rng.normal(size=(120, 40)) + rng.normal(size=(12, 40))[verb]
    y += rng.normal(size=(4, 40))[noun] + 2 * (verb % 2)[:, None]
    X.assign(verb=verb, noun=noun).to_csv("stimuli.csv", index=False)
    np.save("y.npy", y[:, None])
    result = run(f"{OWN} --items tense=verb --items mood=verb --items number=noun")
    items = {"tense": verb, "mood": verb, "number": noun}
    expected = layer_profile(X, y[:, None], items=items, random_state=0)
    assert_frame_equal(table(), expected, check_dtype=False)
    verdicts = {line.split()[0]: line.split(" ", 3)[3] for line in result.lines[11:14]}
    assert verdicts == {
        "tense": "yes yes (12 items)",
        "mood": "yes no (12 items)",
        "number": "yes these 4 items cannot tell",
    }


def test_what_auto_became_is_printed_saved_and_written_up(run, figures, responses):
    for option, effects in ("", True), ("--no-stimulus-effects", False):
        result = run(f"{OWN} {option}")
        choices = settings()["choices"]["y.npy"]
        assert (choices["stimulus_effects"], choices["n_rounds"]) == (effects, 3)
        line = "stimulus effects, 5 shuffled folds in each of 3 rounds"
        assert f"with {'' if effects else 'no '}{line}" in result.lines
        assert ("a term for each stimulus" in methods()) == effects
    assert "95% confidence interval" in texts(figures[0])
    for words in "to 60 stimuli", "3 features", "999 sign flips", "conditional perm":
        assert words in methods()
    run(f"{OWN} --marginal --cv 3 --n-flips 99 --adjacency line --paper")
    for words in "marginal", "3 shuffled folds.", " 99 sign", "cluster mass", "min-max":
        assert words in methods()


def test_joint_and_empty_rows_are_explained(run, figures, features, responses):
    aux = features["number"].map({"sg": "is", "pl": "are"})
    features.assign(aux=aux, mood="plain").to_csv("stimuli.csv", index=False)
    result = run(OWN)
    assert (result.status, result.err) == (0, "")
    [row] = [line for line in result.lines if line.startswith("number + aux")]
    assert row.endswith(" 0-2")
    assert "The row “number + aux” measures them together." in result.out
    assert "There is no result for mood." in result.out
    assert {"aux", "mood", "number"}.isdisjoint(texts(figures[0]))


def test_a_missing_verdict_is_not_called_insignificant(
    run, figures, features, responses
):
    features.assign(run=np.arange(60) // 15).to_csv("stimuli.csv", index=False)
    result = run(f"{OWN} --groups run")
    assert table()["significant"].isna().all()
    assert sum(line.endswith("too few cases to tell") for line in result.lines) == 3
    assert "no layer" not in result.out


def test_a_feature_that_was_asked_about_is_drawn(run, figures, features, responses):
    rng = np.random.default_rng(2)
    extra = pd.DataFrame(rng.integers(2, size=(60, 3)), columns=list("abc"))
    np.save("y.npy", responses + np.repeat(2 * extra.to_numpy(), 4, axis=1)[:, None])
    features.join(extra).assign(word=np.arange(60) % 15).to_csv(
        "stimuli.csv", index=False
    )
    for option, drawn in ("--ignore word", False), ("--items person=word", True):
        figures.clear()
        run(f"{OWN} {option}")
        assert any(text.startswith("person") for text in texts(figures[0])) == drawn


def test_vectors_are_one_feature(run, figures, features):
    rng, words = np.random.default_rng(0), [f"w{k}" for k in range(15)]
    vectors = pd.DataFrame(rng.normal(size=(15, 3)), words, ["a", "b", "c"])
    X = features.assign(word=words * 4)
    X.to_csv("stimuli.csv", index=False)
    vectors[::-1].to_csv("vectors.csv")
    np.save("rows.npy", rows := vectors.loc[X["word"]].to_numpy())
    y = rows @ rng.normal(size=(3, 12)) + rng.normal(size=(60, 12))
    np.save("y.npy", y[:, None])
    estimator = MLEMRegressor(feature_vectors={"word": vectors})
    expected = layer_profile(X, y[:, None], estimator=estimator, random_state=0)
    result = run(f"{OWN} --feature-vectors Word=vectors.csv")
    assert (result.err, "word vectors of 3 dimensions" in result.lines) == ("", True)
    assert_frame_equal(table(), expected)
    assert table().query("significant")["feature"].tolist() == ["word"]
    assert run(f"{OWN} --ignore word --feature-vectors meaning=rows.npy").err == ""
    np.testing.assert_allclose(table()["weight"], expected["weight"], atol=1e-6)
    vectors[1:].to_csv("vectors.csv")
    result = run(f"{OWN} --feature-vectors word=vectors.csv")
    assert (result.status, "'w0'" in result.err) == (1, True)


def test_a_stack_of_matrices_is_never_in_memory(run, figures, monkeypatch):
    rng = np.random.default_rng(0)
    pd.DataFrame({"odd": np.arange(700) % 2}).to_csv("stimuli.csv", index=False)
    np.save("rdms.npy", [pdist(rng.normal(size=(700, 3))) for _ in range(30)])
    alive, most, make = [], [], DistanceMatrix.__init__

    def counted(self, *args, **kwargs):
        make(self, *args, **kwargs)
        alive.append(weakref.ref(self))
        most.append(sum(matrix() is not None for matrix in alive))

    monkeypatch.setattr(DistanceMatrix, "__init__", counted)
    assert run("profile stimuli.csv --distances rdms.npy --n-flips 19").status == 0
    assert len(most) >= 30 > 3 * max(most)


def test_squared_distances_are_not_squared_again(run, figures, features, responses):
    np.save("rdms.npy", [pdist(responses[:, k], "sqeuclidean") for k in range(3)])
    assert run("profile stimuli.csv --distances rdms.npy --squared").status == 0
    assert_frame_equal(table(), layer_profile(features, responses, random_state=0))


@pytest.fixture
def trials():
    """Eight runs in trials.csv, and 20 times in time.npy. Animacy is in times 8-12."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"run": np.arange(96) // 12, "animate": np.arange(96) % 2})
    table.assign(coin=rng.integers(2, size=96)).to_csv("trials.csv", index=False)
    y = rng.normal(size=(96, 20, 10))
    y[1::2, 8:13] += 2
    np.save("time.npy", y)
    return y


def test_times_are_drawn_in_seconds(run, figures, trials):
    line = "profile trials.csv --responses time.npy --groups run --adjacency line"
    done = run(f"{line} --times -0.1 0.02")
    assert (done.err, "time.npy: 20 times of 10 units" in done.lines) == ("", True)
    assert "significant at (cluster p < 0.05)" in done.out
    assert any(line.endswith(" 0.06 to 0.14") for line in done.lines)
    assert {"significant\n(cluster p < 0.05)", "Time (s)"} < set(texts(figures[0]))
    assert figures[0].axes[0].get_yscale() == "linear"
    run(f"{line} --times -0.1 0.02 --layers 0.0-0.04")
    assert table()["layer"].unique().tolist() == [0, 0.02, 0.04]


def test_one_region_and_a_forgotten_run(run, figures, trials):
    np.save("region.npy", trials[:, 10])
    done = run("profile trials.csv --responses region.npy")
    assert "'run' is taken for a feature" in done.err
    assert "See --groups" in done.err
    assert any(line.endswith("region yes") for line in done.lines)
    np.save("region.npy", trials[:, 10].T)
    assert "transposed" in run("profile trials.csv --responses region.npy").err


def test_columns_that_only_name_stimuli_or_groups_are_left_out(run):
    rows = np.arange(64)
    table = pd.DataFrame(
        {"frame": rows // 4, "number": rows % 2, "tense": rows // 2 % 2}
    )
    table.to_csv("plain.csv", index=False)
    names = {"name": [f"s{k}" for k in rows], "noun": [f"w{k // 2}" for k in rows]}
    table.assign(**names).to_csv("named.csv", index=False)
    np.save("y.npy", np.random.default_rng(0).normal(size=(64, 9)) + rows[:, None] % 2)
    for name in "plain", "named":
        result = run(
            f"profile {name}.csv --responses y.npy --groups frame --out {name}"
        )
        assert (result.status, result.err) == (0, "")
    assert sum("left out, since" in line for line in result.lines) == 2
    plain, named = (
        Path(name, "profile.csv").read_text() for name in ("plain", "named")
    )
    assert plain == named
    result = run("profile named.csv --responses y.npy --features number name")
    assert "like an identifier" in result.err
