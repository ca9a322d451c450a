"""Words, sites, images and sounds reach their extractors as the library takes them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from language_models import save, tiny
from media_models import chord, picture, tiny_speech, tiny_vision
from pandas.testing import assert_frame_equal
from PIL import Image

from sklearn_mlem import (
    HFActivationExtractor,
    HFAudioExtractor,
    HFImageExtractor,
    MLEMRegressor,
)
from sklearn_mlem.analysis import layer_profile
from sklearn_mlem.datasets import read_conllu

KINDS = pd.DataFrame({"kind": ["a", "b"] * 12})


def assert_profile(features, y, **params):
    expected = layer_profile(features, y, confidence=0.95, random_state=0, **params)
    verdicts = dict.fromkeys(["significant", "significant_items"], "boolean")
    found = pd.read_csv("mlem-results/profile.csv", dtype=verdicts)
    expected["layer"], found["layer"] = (t["layer"].map(str) for t in (expected, found))
    assert_frame_equal(found, expected, rtol=1e-3, check_dtype=False)


def test_heads(run, figures, sentences, tiny_models):
    line = "profile sentences.csv --site heads --layers 1 3 --model", tiny_models[0]
    result = run(*line)
    assert "4 heads: held-out" in result.out
    extractor = HFActivationExtractor(tiny_models[0], site="heads")
    y = extractor.transform_layers(sentences["sentence"], [1, 3])
    assert_profile(sentences.iloc[:, :2], y)
    rows = pd.read_csv("mlem-results/profile.csv").query("feature == 'tense'")
    heads = rows.sort_values("importance", ascending=False, kind="stable").itertuples()
    named = " ".join(f"{row.layer} {row.importance:z.4f}" for row in heads)
    assert f"tense {named}" in result.lines


@pytest.mark.parametrize("option", ["--word-column word", "--span-columns from to"])
def test_a_word_of_each_text(run, figures, sentences, tiny_models, option):
    texts, features = sentences["sentence"], sentences.iloc[:, :2]
    words = texts.str.split().str[0]
    chosen = {"word": words} if "word" in option else {"from": 0, "to": words.map(len)}
    sentences.assign(**chosen).to_csv("words.csv", index=False)
    line = f"profile words.csv {option} --site mlp --model", tiny_models[0]
    assert run(*line).status == 0
    extractor = HFActivationExtractor(tiny_models[0], site="mlp")
    y = extractor.transform_layers(list(zip(texts, words, strict=True)))
    assert_profile(features, y, labels=[1, 2, 3])


def test_a_treebank_gets_stimulus_effects_and_a_start_token(run, figures):
    nouns = ["Cats", "Dogs", "Birds", "Men", "Women", "Fish", "Trees"]
    verbs = ["run", "sleep", "fall", "grow"]
    Path("bank.conllu").write_text(
        "".join(
            f"# text = {noun} {verb} .\n"
            f"1\t{noun}\t{noun.lower()}\tNOUN\t_\t_\t2\tnsubj\t_\t_\n"
            f"2\t{verb}\t{verb}\tVERB\t_\t_\t0\troot\t_\t_\n"
            "3\t.\t.\tPUNCT\t_\t_\t2\tpunct\t_\t_\n\n"
            for noun in nouns
            for verb in verbs
        )
    )
    model, tokenizer = tiny("llama")
    save((model, tokenizer), "decoder")
    options = "--model decoder --no-punctuation --features part_of_speech length"
    result = run(f"profile bank.conllu {options} --layers 2")
    assert result.lines[1] == "bank.conllu: 56 stimuli in 28 groups, 2 features"
    record = json.loads(Path("mlem-results/profile_settings.json").read_text())
    assert record["choices"]["decoder"]["stimulus_effects"]
    assert record["sources"][0]["start_token"]

    chosen = ["part_of_speech", "length"]
    data = read_conllu("bank.conllu", features=chosen, punctuation=False)
    extractor = HFActivationExtractor("decoder", prepend_bos=True)
    assert_profile(
        data.features,
        {2: extractor.transform_layers(data.stimuli, [2])[:, 0]},
        estimator=MLEMRegressor(stimulus_effects=True),
        groups=data.groups,
        items=data.words,
    )


@pytest.mark.parametrize("kind", ["image", "audio"])
def test_files_are_found_from_the_table(run, figures, kind):
    Path("data").mkdir()
    names = [f"{k}.{'png' if kind == 'image' else 'wav'}" for k in range(len(KINDS))]
    paths = [Path("data", name) for name in names]
    for k, path in enumerate(paths):
        if kind == "image":
            Image.fromarray(picture(k)).save(path)
        else:
            soundfile.write(path, chord(k, 0.1), 16_000)
    KINDS.assign(file=names).to_csv("data/stimuli.csv", index=False)
    save(tiny_vision("resnet") if kind == "image" else tiny_speech(), "model")
    line = f"data/stimuli.csv --{kind}-column file --model model --cv 2 --layers 1 2"
    assert run(f"profile {line}").status == 0
    extractor = (HFImageExtractor if kind == "image" else HFAudioExtractor)("model")
    y = extractor.transform_layers(paths, [1, 2])
    assert_profile(KINDS, y, labels=[1, 2], cv=2)

    paths[3].write_text("not what its name says")
    np.save("y.npy", np.eye(len(KINDS)))
    for command in "profile", "study", "compare --responses y.npy":
        name, *more = command.split()
        status, _, err = run(f"{name} {line}", *more)
        assert (status, len(err.splitlines())) == (1, 1)
        assert "stimuli.csv, row 5: " in err
        assert names[3] in err
