import json

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from sklearn_mlem.datasets import load_blimp, make_agreement_pairs, read_pairs
from sklearn_mlem.exceptions import InputError, InputWarning

PAIR = {"sentence_good": "I am.", "sentence_bad": "I is.", "UID": "be", "pairID": "0"}


@pytest.mark.parametrize("read", [load_blimp, read_pairs])
def test_blimp_keeps_its_columns_and_values(tmp_path, read):
    other = PAIR | {"UID": "an", "two_prefix_word": " am", "simple_LM_method": True}
    (tmp_path / "b.jsonl").write_bytes(f"\ufeff{json.dumps(PAIR)}\r\n\r\n".encode())
    (tmp_path / "a.jsonl").write_text(json.dumps(other))
    (tmp_path / "._a.jsonl").write_bytes(b"\0\5")
    (tmp_path / "scores.csv").write_text("a,b")
    assert_frame_equal(read(tmp_path), pd.DataFrame([other, PAIR]))
    assert_frame_equal(read(tmp_path / "a.jsonl"), pd.DataFrame([other]))


def test_real_blimp(reference):
    pairs = load_blimp(reference / "blimp")
    assert pairs["UID"].value_counts().tolist() == [120] * 5
    assert_frame_equal(read_pairs(reference / "blimp"), pairs)


def test_blimp_faults(tmp_path):
    with pytest.raises(ValueError, match="no minimal pairs"):
        load_blimp(tmp_path)
    with pytest.raises(FileNotFoundError):
        load_blimp(tmp_path / "a.jsonl")
    (tmp_path / "a.jsonl").write_text(json.dumps(PAIR) + '\n{"sentence_good": "A."}')
    with pytest.raises(ValueError, match=r"a\.jsonl, column 'sentence_bad', row 2"):
        load_blimp(tmp_path)


def test_table_round_trip(tmp_path):
    pairs = make_agreement_pairs()
    path = tmp_path / "pairs.csv"
    pairs.rename(columns={"sentence_good": "Sentence Good"}).to_csv(path, sep=";")
    assert read_pairs(path).to_csv() == pairs.to_csv()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("good,bad\na,b", "no column 'sentence_good'"),
        ("sentence_good,sentence_bad\na,b\nc,", "column 'sentence_bad', row 3"),
    ],
)
def test_table_faults(tmp_path, content, message):
    (tmp_path / "pairs.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_pairs(tmp_path / "pairs.csv")


@pytest.mark.parametrize("blimp", [False, True])
def test_sentences_are_cleaned_alike_in_every_format(tmp_path, blimp):
    def read(good):
        pair = PAIR | {"sentence_good": good, "UID": "be "}
        path = tmp_path / ("a.jsonl" if blimp else "a.csv")
        table = pd.DataFrame([pair]).to_csv(index=False)
        path.write_text(json.dumps(pair) if blimp else table, encoding="utf-8")
        return read_pairs(path).iloc[0][["sentence_good", "UID"]].tolist()

    assert read(" Zoe\u0301 is. ") == ["Zoé is.", "be"]
    place = "pair 1" if blimp else "row 2"
    with pytest.warns(UserWarning, match=f"'sentence_good', {place}.*invisible"):
        assert read("I\xa0am.")[0] == "I\xa0am."


@pytest.mark.parametrize("name", ["a.tsv", "a.jsonl", "."])
def test_the_two_columns_can_be_named(tmp_path, name):
    pairs = pd.DataFrame({"wrong": ["I is."], "sen": ["I am."], "sentence_good": ["x"]})
    pairs.to_csv(tmp_path / "a.tsv", sep="\t", index=False)
    pairs.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    assert read_pairs(tmp_path / name, good="sen", bad="wrong").to_dict("records") == [
        {"sentence_good": "I am.", "sentence_bad": "I is.", "input_sentence_good": "x"}
    ]


def test_lines_that_alternate(tmp_path):
    (tmp_path / "be.txt").write_bytes(b'I is.\r\nI am.\r\n\r\n"Go," he say.\nHe says.')
    (tmp_path / "an.txt").write_text("a owl\nan owl\n")
    assert read_pairs(tmp_path, first="bad").to_numpy().tolist() == [
        ["an owl", "a owl", "an"],
        ["I am.", "I is.", "be"],
        ["He says.", '"Go," he say.', "be"],
    ]
    pairs = read_pairs(tmp_path / "an.txt", first="good")
    assert pairs["sentence_good"].tolist() == ["a owl"]
    for path in tmp_path, tmp_path / "an.txt", tmp_path / "be.txt":
        with pytest.raises(InputError, match="first='good' or") as caught:
            read_pairs(path)
        assert caught.value.parameter == "first"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a\nb\nc", {}, "line 3: 'c' has no partner"),
        ("a\n\nc\nd\n\nf", {}, "line 1: 'a' has no partner"),
        ("True\ta\nFalse\tb", {}, "line 1: there is a tab"),
        ("\n", {}, "no minimal pairs"),
        ("a\nb", {"first": "best"}, "first must be one of"),
        ("a\nb", {"good": "a"}, "no columns"),
        ("a\nb", {"good": "a", "bad": "A"}, "both name"),
    ],
)
def test_faults_in_lines(tmp_path, content, options, message):
    (tmp_path / "a.txt").write_text(content)
    with pytest.raises(InputError, match=message):
        read_pairs(tmp_path / "a.txt", **{"first": "good"} | options)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_conditions_that_differ_in_case(tmp_path, name):
    pairs = pd.DataFrame([PAIR | {"condition": c} for c in ("agreement", "Agreement")])
    pairs.to_csv(tmp_path / "a.csv", index=False)
    pairs.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    with pytest.raises(InputError, match="'Agreement' differs from 'agreement'"):
        read_pairs(tmp_path / name)
    assert read_pairs(tmp_path / name, conditions="uid")["condition"].nunique() == 2


def test_other_columns_draw_only_a_warning(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("sentence_good,sentence_bad,kind\na,b,The\nc,d,the")
    with pytest.warns(InputWarning, match="'kind'.*two conditions"):
        read_pairs(path)
    with pytest.raises(InputError, match="'kind', row 3"):
        read_pairs(path, conditions="kind")
    path.write_text("sentence_good,sentence_bad,\na,b,note")
    with pytest.warns(InputWarning, match="no name.*left out"):
        assert read_pairs(path).shape == (1, 2)
