"""The columns that are not features: items, words, spans and paths."""

import pytest

from sklearn_mlem.datasets import read_stimuli
from sklearn_mlem.exceptions import InputError, InputWarning

WORDS = """sentence,word,start,end,number,tense,lemma
The dogs bark.,dogs,4,8,pl,,dog
A cat slept.,slept,6,11,,past,sleep
"""


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "stimuli.csv").write_text(content, encoding="utf-8")
        return read_stimuli(tmp_path / "stimuli.csv", **options)

    return read


def test_texts_words_and_spans(read):
    texts = ["The dogs bark.", "A cat slept."]
    assert read(WORDS, ignore="start").stimuli == texts
    data = read(WORDS, word_column="Word", ignore=["start", "end"])
    assert data.stimuli == [(texts[0], "dogs"), (texts[1], "slept")]
    for word in None, "word":
        data = read(WORDS, span_columns=["start", "end"], word_column=word)
        assert data.stimuli == [(texts[0], 4, 8), (texts[1], 6, 11)]
        assert data.sentences == texts
    assert list(data.features) == ["number", "tense", "lemma"]
    assert data.columns["span"] == ["start", "end"]


@pytest.mark.parametrize("names", ["start,end", "Char start,Char end"])
def test_spans_do_not_become_features_in_silence(read, names):
    text = WORDS.replace("start,end", names)
    data = read(text)
    assert data.stimuli == [("The dogs bark.", 4, 8), ("A cat slept.", 6, 11)]
    assert data.columns["span"] == names.split(",")
    for others in "5,9", "0.5,1.5":
        with pytest.warns(InputWarning, match="are read as features") as caught:
            assert read(text.replace("4,8", others)).stimuli[0] == "The dogs bark."
        assert caught[0].message.parameter == "span_columns"
    assert read(text, features=names.split(",")).features.shape == (2, 2)


@pytest.mark.parametrize("name", ["sentence", "Sentence number", "sent_id"])
def test_sentences_are_made_of_their_words(read, name):
    rows = ["7,1,The,d", "7,2,dog,n", "7,3,is,v", "7,4,n't,r", "7,5,the,d", "7,6,.,p"]
    rows += [f"{number},1,Go,v" for number in (3, 4)]
    header = f"{name},position,word,tag\n"
    data = read(header + "\n".join(rows), word_column="word", groups=name)
    spans = [(0, 3), (4, 7), (8, 10), (10, 13), (14, 17), (17, 18)]
    assert data.stimuli[:6] == [("The dog isn't the.", *span) for span in spans]
    assert data.stimuli[6:] == [("Go", 0, 2)] * 2
    assert list(data.features) == ["position", "tag"]
    assert len(set(data.groups)) == 2
    for wrong in [*rows[1:], rows[0]], [rows[1], rows[0], *rows[2:]]:
        with pytest.raises(InputError, match="the word is out of order"):
            read(header + "\n".join(wrong), word_column="word")


def test_the_words_of_a_text_stay_together(read):
    rows = [
        f"Owl {k} hoots.,{w},{w},{i}"
        for k in range(8)
        for i, w in enumerate(["Owl", "hoots"])
    ]
    text = "\n".join(["sentence,word,kind,half", *rows])
    data = read(text, word_column="word")
    assert data.groups.tolist() == data.sentences
    for content, groups in (text, "half"), (text.replace("7", "6"), None):
        with pytest.warns(InputWarning, match="row 3: .* repeats row 2"):
            read(content, word_column="word", groups=groups)


@pytest.mark.parametrize(
    ("old", "new"), [("4,8", "5,9"), ("4,8", "4,7"), ("4,8", "3,8")]
)
def test_a_miscounted_span_is_noticed(read, old, new):
    text, span = WORDS.replace(old, new), ["start", "end"]
    with pytest.warns(InputWarning, match="row 2.*not a whole word"):
        read(text, span_columns=span)
    with pytest.raises(InputError, match=r"row 2.*and not 'dogs'"):
        read(text, span_columns=span, word_column="word")


def test_a_script_without_spaces_has_no_cut_words(read):
    data = read("sentence,a,b,f\n我买了一本书。,1,3,x", span_columns=["a", "b"])
    assert data.stimuli == [("我买了一本书。", 1, 3)]


@pytest.mark.parametrize(
    ("span", "message"),
    [
        ("4,80", "does not fit a text of 14"),
        ("4.5,8", "does not fit"),
        ("8,4", "end after its start"),
        ("-1,4", "start at 0"),
        (",4", "the cell is empty"),
        ("four,8", "not a plain number"),
    ],
)
def test_bad_spans(read, span, message):
    with pytest.raises(InputError, match=f"row 2.*{message}"):
        read(WORDS.replace("4,8", span), span_columns=["start", "end"])


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"span_columns": ["start"]}, "span_columns"),
        ({"span_columns": ["start", "stop"]}, "span_columns"),
        ({"span_columns": ["start", "end"], "image_column": "word"}, "span_columns"),
        ({"word_column": "word", "audio_column": "lemma"}, "word_column"),
        ({"image_column": "word", "audio_column": "lemma"}, "audio_column"),
        ({"image_column": "word"}, "image_column"),
        ({"items": "verb"}, "items"),
        ({"items": {"lemma": "number"}, "ignore": "lemma"}, "items"),
        ({"items": {"lemma": "number"}}, "items"),
    ],
)
def test_bad_options_name_their_parameter(read, options, parameter):
    with pytest.raises(InputError) as caught:
        read(WORDS, **options)
    assert caught.value.parameter == parameter


def test_items(read):
    text = "sentence,Gender,tense,noun,verb\n"
    text += "a,f,past,queen,go\nb,,past,,be\nc,m,past,king,go"
    data = read(text, items={"gender": "Noun", "tense": "verb"})
    assert list(data.features) == list(data.words) == ["Gender", "tense"]
    assert data.words["Gender"][0] == "queen"
    assert data.words["tense"].tolist() == ["go", "be", "go"]
    assert data.columns["items"] == ["noun", "verb"]
    data = read(text, items="verb", features=["tense", "verb"])
    assert {k: v.tolist() for k, v in data.words.items()} == {
        "tense": ["go", "be", "go"],
        "verb": ["go", "be", "go"],
    }
    assert read(text).words is None
    with pytest.raises(InputError, match="'noun', row 3: the item is missing"):
        read(text, items={"tense": "noun"})


def test_paths_start_from_the_table(read, tmp_path):
    (tmp_path / "media").mkdir()
    paths = [tmp_path / "media" / name for name in ("a.png", "b c.png", "d.png")]
    for path in paths:
        path.touch()
    text = f"Pictures\nfile,kind\nmedia/a.png,x\nmedia\\b c.png,y\n{paths[2]},x"
    data = read(text, image_column="file")
    assert data.stimuli == list(map(str, paths))
    assert data.sentences is None
    assert list(data.features) == ["kind"]
    with pytest.raises(InputError, match=r"'file', row 3: there is no file.*e\.png"):
        read(text.replace("a.png", "e.png"), image_column="file")
    assert read(text + "\nmedia/a.png,x", image_column="file").groups is None


def test_parts_of_a_recording(read, tmp_path):
    (path := tmp_path / "a.wav").touch()
    text = "wav;from;to;vowel;sentence\na.wav;0;0,25;a;Hi.\na.wav;0,25;1,5;i;Hi."
    data = read(text, audio_column="wav", span_columns=["from", "to"])
    assert data.stimuli == [(str(path), 0, 0.25), (str(path), 0.25, 1.5)]
    assert list(data.features) == ["vowel"]
