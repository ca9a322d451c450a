from collections import Counter

import numpy as np
import pytest

from sklearn_mlem.datasets import read_conllu
from sklearn_mlem.exceptions import InputError

FRENCH = """# text = Il parle du café.
1|Il|il|PRON|_|Number=Sing|2|nsubj|_|_
2|parle|parler|VERB|_|Number=Sing|0|root|_|_
3-4|du|_|_|_|_|_|_|_|_
3|de|de|ADP|_|_|5|case|_|_
4|le|le|DET|_|Number=Sing|5|det|_|_
5|café|café|NOUN|_|Number=Sing|2|obl:arg|_|SpaceAfter=No
6|.|.|PUNCT|_|_|2|punct|_|_
"""
ENGLISH = """# text = Owls don't wash themselves
1|Owls|_|NOUN|_|Number=Plur|4|nsubj|_|_
2-3|don't|_|_|_|_|_|_|_|_
2|do|do|AUX|_|Tense=Pres|4|aux|_|_
3|n't|not|PART|_|_|4|advmod|_|_
4|wash|wash|VERB|_|_|0|root|_|_
4.1|wash|wash|VERB|_|_|_|_|4:conj|_
5|themselves|they|PRON|_|Reflex=Yes|4|obj|_|_
"""
BOTH = f"# newdoc\n\n{FRENCH}\n{ENGLISH}\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "a.conllu").write_bytes(content.replace("|", "\t").encode())
        return read_conllu(tmp_path / "a.conllu", **options)

    return read


def spelled(data):
    return [text[start:end] for text, start, end in data.stimuli]


def test_words_and_their_features(read):
    data = read(BOTH)
    assert (
        " ".join(spelled(data)) == "Il parle du du café . Owls do n't wash themselves"
    )
    assert data.rows == [4, 5, 7, 8, 9, 10, 13, 15, 16, 17, 19]
    assert data.groups.tolist() == [0] * 6 + [1] * 5
    lemmas = " ".join(data.words["Number"])
    assert lemmas == "il parler de le café . owls do not wash they"
    assert data.features.iloc[4].to_dict() == {
        "part_of_speech": "NOUN",
        "relation": "obl",
        "position": 5,
        "length": 4,
        "depth": 1,
        "Number": "Sing",
        "Reflex": "No",
    }
    assert data.features["depth"].tolist() == [1, 0, 2, 2, 1, 1, 1, 1, 1, 0, 1]
    assert data.features["Number"].isna().sum() == 6
    assert list(data.features.select_dtypes(float)) == ["position", "length", "depth"]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + BOTH.replace("\n", "\r\n"),
        BOTH.replace("# text", "# note").rstrip(),
        BOTH.replace("é", "e\u0301").replace("\n\n", "\n \n\n"),
    ],
    ids=["Windows", "no texts", "accents and empty lines"],
)
def test_forms_of_file(read, content):
    data, clean = read(content), read(BOTH)
    assert data.stimuli == clean.stimuli
    assert data.features.equals(clean.features)


def test_punctuation_stays_in_the_text(read):
    data = read(FRENCH, punctuation=False)
    assert data.stimuli == read(FRENCH).stimuli[:-1]
    assert "PUNCT" not in data.features["part_of_speech"].cat.categories


def test_copies_of_a_sentence_share_a_group(read):
    assert read(BOTH + FRENCH).groups.tolist() == [0] * 6 + [1] * 5 + [0] * 6


def test_choosing_features(read):
    assert read(BOTH, min_frequency=1 / 11).columns["ignored"] == ["Tense"]
    data = read(BOTH, min_frequency=0.1, ignore="Depth")
    assert data.columns["ignored"] == ["depth", "Number", "Reflex", "Tense"]
    data = read(BOTH, min_frequency=0.1, features=["number", "part of speech"])
    assert list(data.features) == list(data.words) == ["Number", "part_of_speech"]


def test_a_tagged_corpus_needs_no_trees(read):
    data = read("1|I|_|PRON|_|_|_|_|_|_\n2|ran|_|VERB|_|_|_|_|_|_")
    assert list(data.features) == ["part_of_speech", "position", "length"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (FRENCH.replace("|", " "), {}, "line 2.*10 fields"),
        (FRENCH.replace("2|parle", "x|parle"), {}, "sentence at line 2.*'x'"),
        (FRENCH.replace("2|parle", "_|parle"), {}, "line 3: a field is empty"),
        (FRENCH + ENGLISH, {}, "line 10: word 1 stands where word 7"),
        (FRENCH.replace("Il parle", "Il dit"), {}, "line 3.*'parle'.*'dit du"),
        (FRENCH.replace("3-4", "3-9"), {}, "line 4: the token 'du'"),
        (FRENCH.replace("|0|root", "|1|root"), {}, "line 2.*never reach the root"),
        (FRENCH.replace("|5|case", "|9|case"), {}, "line 5.*never reach the root"),
        ("# text = Nothing\n", {}, "no words"),
        (FRENCH, {"features": "Case"}, "'Case'.*features="),
        (FRENCH, {"features": []}, "no feature"),
        (FRENCH, {"min_frequency": 20}, "min_frequency"),
    ],
)
def test_faults_are_named(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_a_real_treebank(reference):
    path = reference / "treebank" / "en_pud-first-300.conllu"
    lines = path.read_text(encoding="utf-8").split("\n")
    fields = [line.split("\t") for line in lines]
    words = [f for f in fields if f[0].isdecimal() and f[3] != "PUNCT"]
    data = read_conllu(path, punctuation=False)
    assert [fields[row - 1] for row in data.rows] == words
    assert spelled(data) == [word[1] for word in words]
    assert data.words["Number"].tolist() == [word[2] for word in words]
    assert data.features["part_of_speech"].tolist() == [word[3] for word in words]
    plural = ["Number=Plur" in word[5] for word in words]
    assert (data.features["Number"] == "Plur").tolist() == plural
    assert Counter(data.groups[data.features["depth"] == 0]) == Counter(np.arange(300))


def test_a_fused_word_has_its_own_length(read):
    text = FRENCH.replace("du", "aux").replace("3|de|de", "3|à|à")
    data = read(text.replace("4|le|", "4|les|"))
    assert spelled(data)[2:4] == ["aux", "aux"]
    assert data.features["length"][2:4].tolist() == [1, 3]


def test_a_treebank_without_its_words_is_refused(read):
    hidden = "1|_|_|NOUN|_|_|2|nsubj|_|_\n2|_|_|VERB|_|_|0|root|_|_\n"
    for text in hidden, "# text = Owls hoot\n" + hidden, BOTH + hidden:
        with pytest.raises(InputError, match="every word's form is '_'"):
            read(text)
