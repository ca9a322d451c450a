import json
from pathlib import Path

import pandas as pd
import pytest
from language_models import save, tiny
from pandas.testing import assert_frame_equal

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.analysis import layer_profile
from sklearn_mlem.behavior import intervention_profile
from sklearn_mlem.cli._intervene import _findings
from sklearn_mlem.datasets import make_agreement_pairs

WORDS = ["subject", "attractor"]
NUMBERS = ["subject_number", "attractor_number"]
OWN = "intervene pairs.csv --feature Subject_Number --word-column subject,attractor"


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    model = tiny("llama", "AutoModelForCausalLM", hidden_size=32)
    return str(save(model, tmp_path_factory.mktemp("decoder")))


@pytest.fixture
def pairs():
    """The table in pairs.csv."""
    table = make_agreement_pairs().dropna(subset="preposition")
    table = table[table["verb_lemma"] == "wait"].reset_index(drop=True)
    table.to_csv("pairs.csv", index=False)
    return pd.read_csv("pairs.csv")


def read(name):
    verdicts = dict.fromkeys(["represented", "significant"], "boolean")
    return pd.read_csv(f"mlem-results/{name}.csv", dtype=verdicts)


def test_without_a_file_it_edits_the_built_in_pairs(run, figures, decoder):
    done = run("intervene --layers 2 --standardize --model", decoder)
    assert (done.status, done.err) == (0, "")
    assert done.lines[0] == "agreement_pairs: 192 pairs"
    assert "given attractor_number" in done.out
    assert read("intervene")["word"].tolist() == ["subject", "preposition", "attractor"]
    assert [ax.get_title() for ax in figures[0].axes[:2]] == ["Represented", "Used"]


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("", {}),
        (
            "--groups item --features attractor_number --kind erase --site heads",
            {"groups": "item", "features": NUMBERS, "kind": "erase", "site": "heads"},
        ),
    ],
)
def test_the_table_is_the_librarys(run, figures, decoder, pairs, options, settings):
    done = run(f"{OWN} --layers 1 {options} --model", decoder)
    assert done.status == 0
    expected = intervention_profile(
        decoder, pairs, NUMBERS[0], WORDS, layers=[1], random_state=0, **settings
    )
    assert_frame_equal(read("intervene"), expected, check_dtype=False)
    stored = json.loads(Path("mlem-results/intervene_settings.json").read_text())
    assert "moved along it to" in Path("mlem-results/intervene_methods.txt").read_text()
    assert stored["choices"] == expected.attrs["choices"]


def test_faults_are_named(run, decoder, pairs):
    pairs.loc[3, "attractor"] = "cats"
    pairs.to_csv("pairs.csv", index=False)
    done = run(f"{OWN} --model", decoder)
    assert done.status == 1
    assert "pairs.csv, row 5: sentence_good is given the word 'cats'" in done.err
    line = "profile pairs.csv --text-column sentence_good --features subject_number"
    done = run(f"{line} --word-column subject attractor --model", decoder)
    assert "pairs.csv, row 5: the text is given the word 'cats'" in done.err
    for line, message in {
        "intervene pairs.csv --feature x": "a file needs --feature and --word-column",
        "intervene --model a --model b": "give one --model",
        "study pairs.csv --word-column a b": "study takes one --word-column",
        "profile pairs.csv --word-column a b --site heads": "do not go with",
    }.items():
        done = run(line)
        assert done.status == 2
        assert message in done.err


def test_the_sentences_say_where_the_maps_part():
    table = pd.DataFrame(
        {
            "layer": [1, 1, 2, 2],
            "word": ["noun", "verb"] * 2,
            "importance": [1.0, 0.0, 0.9, 0.05],
            "effect": [4.0, 0.0, 0.1, 5.0],
            "ci_high": [4.5, 0.0, 0.2, 5.5],
            "significant": pd.array([True, False, True, True], "boolean"),
        }
    ).assign(control=0.02, accuracy=0.1, accuracy_before=0.9, margin_before=2.5)
    table["represented"] = table["significant"]
    table.attrs["choices"] = {"kind": "swap"}
    text = _findings(table)
    assert "largest at verb in layer 2: the margin drops by 5.00, against 0.02" in text
    assert "represented but hardly used at noun in layer 2." in text
    assert "used but weakly represented at verb in layer 2." in text
    assert "No place is strong on one" in _findings(table[:2])
    # A wide interval does not show that an effect is small.
    assert "tenth of that effect" not in _findings(table.assign(ci_high=6))
    assert "Nowhere does a swap" in _findings(table[1:2])


@pytest.mark.parametrize("groups", ["--groups item", ""])
def test_profile_reads_several_words(run, figures, decoder, pairs, groups):
    pairs[["sentence_good", *WORDS, *NUMBERS] + ["item"] * bool(groups)].to_csv(
        "pairs.csv", index=False
    )
    line = "profile pairs.csv --text-column sentence_good --layers 1 2"
    done = run(f"{line} --word-column subject attractor {groups} --model", decoder)
    assert (done.status, done.err) == (0, "")
    y = HFActivationExtractor(decoder).transform_layers(
        pairs["sentence_good"], [1, 2], words=pairs[WORDS]
    )
    # Without groups, the sentences that give the subject one response are copies.
    labels = pairs["item"] if groups else pairs["subject"].factorize()[0]
    expected = layer_profile(pairs[NUMBERS], y, groups=labels, random_state=0)
    found = read("profile")
    assert found["layer"].tolist() == list(map(str, expected["layer"]))
    columns = ["feature", "importance", "pvalue"]
    assert_frame_equal(found[columns], expected[columns], atol=1e-4)
    assert "at (layer, word)" in done.out
    assert ("copies of a stimulus as groups" in done.out) == (not groups)
    assert [t.get_text() for t in figures[0].axes[0].get_yticklabels()] == WORDS
