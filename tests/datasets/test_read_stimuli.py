import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from pandas.testing import assert_frame_equal

from sklearn_mlem.datasets import make_short_sentences, read_stimuli
from sklearn_mlem.exceptions import InputError

CLEAN = """sentence,number,determiner,animate,zipf
"Well, the café opens.",sg,the,True,4.5
None,pl,none,False,-0.25
"She said ""no""
and left.",sg,,True,
NA,pl,the,True,3
"""
SENTENCES = ["Well, the café opens.", "None", 'She said "no"\nand left.', "NA"]


def categories(values):
    levels = dict.fromkeys(value for value in values if value is not None)
    return pd.Categorical(values, categories=list(levels))


FEATURES = pd.DataFrame(
    {
        "number": categories(["sg", "pl", "sg", "pl"]),
        "determiner": categories(["the", "none", None, "the"]),
        "animate": categories([True, False, True, True]),
        "zipf": [4.5, -0.25, np.nan, 3.0],
    }
)
FRAME = pd.concat([pd.Series(SENTENCES, name="sentence"), FEATURES], axis=1)
ROWS = list(csv.reader(io.StringIO(CLEAN)))


def write(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "stimuli.csv"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_stimuli(path, **options)

    return read


def assert_clean(data):
    assert data.sentences == SENTENCES
    assert_frame_equal(data.features, FEATURES)
    assert data.groups is None


FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": write(ROWS, delimiter="\t"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "Excel's sep line": "sep=;\n" + write(ROWS, delimiter=";"),
    "header case and spaces": CLEAN.replace("sentence,number", " SENTENCE , number "),
    "spaces around cells": write(ROWS, quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "empty rows": "\n" + CLEAN.replace("None", "\n,,,,\n  \nNone") + ",,,,\n\n",
    "trailing columns": write([[*row, "", ""] for row in ROWS]),
    "title": "Stimuli, second draft\n\n" + CLEAN,
    "padded title that is a column's name": "Sentence,,,,\n" + CLEAN,
    "title in a semicolon file": "A, B and C\n" + write(ROWS, delimiter=";"),
    "booleans": CLEAN.replace("True", "TRUE", 1).replace("True", "true", 1),
    "pandas index": FRAME.to_csv(),
    "pandas index, twice": pd.read_csv(
        io.StringIO(FRAME.to_csv()), keep_default_na=False
    ).to_csv(),
    "R's write.csv": FRAME.to_csv(na_rep="NA", quoting=csv.QUOTE_NONNUMERIC),
    "R's write.table": FRAME.to_csv(sep="\t", index_label=False),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "typographic minus": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_text_file(read, form):
    assert_clean(read(FORMS[form]))


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("suffix", [".xlsx", ".jsonl", ".parquet"])
def test_other_formats(tmp_path, suffix, index):
    path = tmp_path / f"stimuli{suffix}"
    if suffix == ".xlsx":
        FRAME.to_excel(path, index=index, startrow=2 * index, startcol=index)
    elif suffix == ".jsonl":
        FRAME.to_json(path, orient="records", lines=True, force_ascii=index)
    else:
        FRAME.set_axis([7, 3, 5, 1]).to_parquet(path, index=index)
    assert_clean(read_stimuli(path))


def test_built_in_set_survives_a_round_trip(read):
    data = make_short_sentences()
    text = data.features.assign(sentence=data.sentences).to_csv()
    back = read(text, categorical="all")
    assert back.sentences == data.sentences
    assert back.features.astype(object).equals(data.features.astype(object))


def test_the_papers_table(reference):
    path = reference / "short-sentences" / "stimuli.csv"
    data = read_stimuli(path, categorical="all")
    expected = pd.read_csv(path)
    assert data.sentences == expected.pop("sentence").tolist()
    assert data.features.astype(object).equals(expected.astype(object))


texts = st.text("ab é,;\t\"'\n.1", min_size=1, max_size=12).map(str.strip).filter(bool)
rows = st.tuples(
    texts | st.sampled_from(["None", "NA", "null", "nan", "TRUE", "1.50"]),
    st.sampled_from(["sg", "none", "null", "a, b", "c;d", None]),
    st.none() | st.floats(-1e6, 1e6).map(lambda x: round(x, 2)),
)


@given(
    rows=st.lists(rows, min_size=1, max_size=8, unique_by=lambda row: row[0]),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n"]),
    start=st.sampled_from(["", "\ufeff", "My stimuli\n\n"]),
    missing=st.sampled_from(["", "NA"]),
    pad=st.sampled_from(["", " "]),
    index=st.booleans(),
    n_trailing=st.integers(0, 2),
)
def test_any_table_in_any_dialect(
    read, rows, marks, quoting, newline, start, missing, pad, index, n_trailing
):
    rows = [("First.", "sg", 0.5), ("Second.", "none", 1.5), *rows]
    cells = [["Sentence", "Level", "Value"]] + [
        [
            text,
            level or missing,
            missing if x is None else str(x).replace(".", marks[1]),
        ]
        for text, level, x in rows
    ]
    cells = [
        [str(number or "")] * index + [pad + c + pad for c in row] + [""] * n_trailing
        for number, row in enumerate(cells)
    ]
    data = read(
        start
        + write(cells, delimiter=marks[0], quoting=quoting, lineterminator=newline)
    )
    sentences, levels, values = zip(*rows, strict=True)
    assert data.sentences == list(sentences)
    expected = {"Level": categories(levels), "Value": np.array(values, dtype=float)}
    assert_frame_equal(data.features, pd.DataFrame(expected))


@given(st.text('a1,;"\n\r .\0', max_size=30))
def test_any_text_is_read_or_refused_by_name(read, body):
    try:
        data = read("sentence,f\n" + body)
    except InputError as error:
        assert "stimuli.csv" in str(error)  # noqa: PT017
    else:
        assert len(data.sentences) == len(data.features) > 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sentence,n\na,sg\n\nb,Sg", "column 'n', row 4: 'Sg'.*'sg' in row 2"),
        ("sentence,n\na,sg\nb,sg.", "column 'n', row 3: 'sg.'"),
        ("sentence,z\na,1\nb,high\nc,2", "column 'z', row 3: 'high'.*categorical="),
        ("sentence,z\na,1\nb,inf\nc,2", "row 3: 'inf'"),
        ("sentence,z\na,1%\nb,2%", "row 2: '1%'"),
        ('sentence,z\na,"1,200"\nb,35', "row 2: '1,200'.*thousands"),
        ("sentence,z\na,1.200\nb,35", "row 2: '1.200'.*thousands"),
        ("sentence;y;z\na;0,5;1.234\nb;1;2", "row 2: '1.234'.*thousands"),
        ("sentence;z\na;1,5\nb;2.5", "row 2: '1,5'.*'2.5'"),
        ("sentence,n,N\na,b,c", "columns 2 and 3.*'n' and 'N'"),
        ("sentence,n\na,sg\n ,pl", "column 'sentence', row 3: the cell is empty"),
        ("sentence,n\na,sg\nWell, no,pl\nb,pl", "row 3: 'pl'.*quotes"),
        ("sentence,n\nOh, a,sg\nWell, no,pl", "row 2: 'sg'.*quotes"),
        ('sentence,n\na,sg\n"b,pl\nc,sg', "row 3: a cell's quotes"),
        ('sentence\tn\n"a ""b"""\tsg\n"No," he said.\tpl', "row 3: a cell's quotes"),
        ('"sentence"\tn\n"a"\tsg\n"He said \\"no\\"."\tpl', "row 3: a cell's quotes"),
        ('sentence,n\na,"1,10"\nb,"1,1"', "row 3: '1,1'.*same number.*categorical="),
        ("sentence,n,t\na,sg,x\nb,y\nc,pl,x", "row 3 has 2 cells"),
        ("sentence,n\na,sg\nsentence,n\nb,pl", "row 3: the header comes again"),
        ("sentence,n,t\na,sg,x\nb,pl,y\n\nBy me,,", "row 5: 'By me' stands alone"),
        ("sentence,n,z\na,sg,1\nb,pl,2\nTotal,,3", "row 4: 'Total'"),
        ("text,n\na,sg", r"no column 'sentence'.*'text'.*text_column="),
        ("sentence\na\nb", "no feature"),
        ("sentence,n\n", "no data"),
        ("", "no data"),
        (CLEAN.encode("cp1252"), "encoding="),
        (CLEAN.encode("utf-16"), "encoding="),
        ("sentence,n\na,b".encode("utf-16-le"), "encoding="),
    ],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding(read, encoding):
    assert_clean(read(CLEAN.encode(encoding), encoding=encoding))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"features": ["numbr"]}, InputError, "'numbr'.*features="),
        ({"ignore": "numbr"}, InputError, "'numbr'.*ignore="),
        ({"categorical": "numbr"}, InputError, "'numbr'.*categorical="),
        ({"groups": "numbr"}, InputError, "'numbr'.*groups="),
        ({"groups": "determiner"}, InputError, "row 4: the group is missing"),
        ({"groups": ["number"]}, TypeError, "groups must be"),
        ({"features": [1]}, TypeError, "features must be"),
        ({"encoding": "utf-9"}, InputError, "utf-9.*encoding="),
        ({"sheet": "a"}, InputError, "for workbooks"),
    ],
)
def test_bad_options(read, options, error, message):
    with pytest.raises(error, match=message) as caught:
        read(CLEAN, **options)
    if error is not TypeError:
        assert [caught.value.parameter] == list(options)


def test_choosing_columns(read):
    text = "Text,Word Class,Person,Item,Junk\nI am.,a,1,s10,x\nSo are you.,b,2,s2,X"
    options = {"text_column": "text", "groups": "ITEM", "categorical": "person"}
    data = read(text, ignore="junk", add_length=True, **options)
    expected = {
        "Word Class": categories(["a", "b"]),
        "Person": categories([1, 2]),
        "length": [2.0, 3.0],
    }
    assert_frame_equal(data.features, pd.DataFrame(expected))
    assert data.groups.tolist() == ["s10", "s2"]
    data = read(text, features=["person", "word_class"], **options)
    assert list(data.features) == ["Person", "Word Class"]


def test_length_needs_texts_and_a_free_name(read):
    with pytest.raises(InputError, match="needs texts"):
        read("a,b\nx,y", text_column=None, add_length=True)
    with pytest.raises(InputError, match="already has a feature 'length'"):
        read("sentence,Length\nx,1", add_length=True)


@pytest.mark.parametrize("start", ["", "Images,,,\n"])
def test_table_without_texts(read, start):
    data = read(start + FEATURES.to_csv(index=False), text_column=None)
    assert data.sentences is None
    assert_frame_equal(data.features, FEATURES)
    assert_clean(read(CLEAN, text_column=None))


@pytest.mark.parametrize("index", [False, True])
def test_single_column(read, index):
    data = read(FEATURES[["number"]].to_csv(index=index), text_column=None)
    assert_frame_equal(data.features, FEATURES[["number"]])


def test_missing_values(read):
    text = "sentence,word\na,NA\nb,nan\nc,null\nd,None\ne,"
    for options, expected in [
        ({}, "ae"),
        ({"missing_values": []}, "e"),
        ({"missing_values": ["None", "null"]}, "cde"),
    ]:
        data = read(text, **options)
        assert (
            "".join(np.compress(data.features["word"].isna(), data.sentences))
            == expected
        )


def test_naming_a_column_vouches_for_its_levels(read):
    text = "sentence,f\nx,a\ny,A"
    with pytest.warns(UserWarning, match="two levels"):
        assert read(text, categorical="f").features["f"].tolist() == ["a", "A"]
    with pytest.raises(InputError, match="row 3"):
        read(text, categorical="all")
    data = read("sentence,f\nx,1\ny,2\nz,none", categorical="f")
    assert data.features["f"].tolist() == ["1", "2", "none"]


def test_numeric_labels_keep_their_identity(read):
    def levels(*cells):
        text = "sentence,f\n" + "\n".join(f"s{i},{c}" for i, c in enumerate(cells))
        return read(text, categorical="all").features["f"].tolist()

    assert levels("1", "1.0", "2") == [1, 1, 2]
    assert levels("007", "010") == ["007", "010"]
    assert len(set(levels(10**17, 10**17 + 1))) == 2
    with pytest.raises(InputError, match=r"'1.10' differs from '1.1'"):
        levels("1.1", "1.10")


def test_repeated_sentences_may_be_trials_or_groups(read):
    text = "sentence,n,item,run\na,sg,1,1\nb,pl,2,1\na,sg,1,2"
    assert read(text, text_column=None).groups is None
    assert read(text).groups is None
    with pytest.warns(UserWarning, match="row 4: 'a' repeats row 2.*groups="):
        read(text, groups="run")
    assert read(text, groups="item").groups.tolist() == [1, 2, 1]
    assert read(text, groups="sentence").groups.tolist() == ["a", "b", "a"]


@pytest.mark.parametrize("text", ["Qui\xa0?", "\x1b[1mWho?", "a\u200bb"])
def test_invisible_characters_are_kept_and_named(read, text):
    with pytest.warns(UserWarning, match="row 3: the text has the invisible character"):
        assert read(f"sentence,n\na,sg\n{text},pl").sentences == ["a", text]


def workbook(path, merge=None, **sheets):
    book = Workbook()
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
        if merge:
            page.merge_cells(merge)
    book.save(path / "book.xlsx")
    return path / "book.xlsx"


def test_sheets(tmp_path):
    assert_clean(read_stimuli(workbook(tmp_path, Notes=[["Read me"]], Data=ROWS)))
    path = workbook(tmp_path, Pilot=ROWS[:2], Main=ROWS)
    assert_clean(read_stimuli(path, sheet="main"))
    with pytest.raises(InputError, match=r"\['Pilot', 'Main'\].*sheet="):
        read_stimuli(path)
    with pytest.raises(InputError, match="no sheet 'Last'"):
        read_stimuli(path, sheet="Last")


def test_merged_cells_and_unsaved_formulas(tmp_path):
    rows = [["sentence", "n"], ["a", "sg"], ["b"], ["c", "pl"]]
    data = read_stimuli(workbook(tmp_path, merge="B2:B3", Data=rows))
    assert data.features["n"].tolist() == ["sg", "sg", "pl"]
    with pytest.raises(InputError, match=r"cell B5.*formula"):
        read_stimuli(workbook(tmp_path, Data=[*rows, ["d", "=B2"]]))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", "text", "not a sound xlsx"),
        ("a.parquet", "text", "not a sound Parquet"),
        ("a.pkl", "text", "known kind"),
        ("a.jsonl", '{"sentence": "a"}\n[1]', "row 2: it is not an object"),
        ("a.jsonl", '{"sentence": "a", "n": 1, "n": 2}', "row 1: two columns.*'n'"),
    ],
)
def test_broken_files(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_stimuli(tmp_path / name)


def test_a_stray_null_character_is_located(read):
    with pytest.raises(InputError, match="line 3: there is a null character"):
        read(CLEAN.replace("None,", "None\0,"))


def test_a_formatted_cell_at_the_end_of_the_sheet_is_not_walked_to(tmp_path):
    book = Workbook()
    for row in ROWS:
        book.active.append(row)
    book.active["XFD1048576"].number_format = "0.00"
    book.save(tmp_path / "book.xlsx")
    assert_clean(read_stimuli(tmp_path / "book.xlsx"))


def test_rows_and_parts_of_columns(read):
    data = read(
        "A title\nSentence,Item,n,Note\n\na,1,sg,x\nb,2,pl,y",
        groups="item",
        ignore="note",
    )
    assert data.rows == [4, 5]
    assert data.columns == {
        "text": ["Sentence"],
        "groups": ["Item"],
        "ignored": ["Note"],
    }


@pytest.mark.parametrize(
    "name", ["item", "Run", "subject_id", "Block number", "wordID"]
)
def test_numbers_under_such_names_are_labels(read, name):
    text = f"sentence,{name},length\na,1,1\nb,2,2\nc,10,10"
    features = read(text).features
    assert features[name].cat.categories.tolist() == [1, 2, 10]
    assert features["length"].dtype == float
    assert read(text.replace("c,10", "c,2.5")).features[name].dtype == float


@pytest.mark.parametrize("mark", ["1", "1.0", "x"])
def test_one_value_and_blanks_mark_members(read, mark):
    data = read(f"sentence,animal,size\na,{mark},1\nb,,\nc,{mark},2\nd,,2")
    assert data.features["animal"].tolist() == [mark[0], "(blank)"] * 2
    assert data.features["size"].isna().tolist() == [False, True, False, False]
    data = read(f"sentence,animal\na,{mark}\nb,?", missing_values="?")
    assert data.features["animal"].isna().tolist() == [False, True]


def test_a_mark_that_is_text_keeps_its_spelling(read):
    data = read("sentence,list\na,v2.0\nb,")
    assert data.features["list"].tolist() == ["v2.0", "(blank)"]


@pytest.mark.parametrize(
    "last", ["Total,3,21", ",3,21", "Mean,0.5,3.5", "all,3,21", ",Total,21"]
)
def test_a_row_of_totals_without_a_column_of_texts(read, last):
    text = "kind,animate,size\n" + "".join(f"k,{k % 2},{k}\n" for k in range(1, 7))
    with pytest.raises(InputError, match=r"row 8.*summary"):
        read(text + last, text_column=None)
    # These are stimuli: the word "mean", and a row with one cell that equals a sum.
    for row in "mean,1,4", "k,1,21":
        assert len(read(text + row, text_column=None).features) == 7


@pytest.mark.parametrize(
    ("title", "rows"),
    [
        ("Read me", [["kind", "what was shown"], ["size", "in degrees"]]),
        ("Sheet2", [["Trials of the first study."], ["Ask the lab for more."]]),
    ],
)
def test_a_sheet_of_notes_is_passed_over(tmp_path, title, rows):
    trials = pd.DataFrame({"kind": ["a", "b"], "size": [1.5, 2]})
    with pd.ExcelWriter(path := tmp_path / "trials.xlsx") as book:
        pd.DataFrame(rows).to_excel(book, sheet_name=title, header=False, index=False)
        trials.to_excel(book, sheet_name="Trials", index=False)
    features = read_stimuli(path, text_column=None).features
    assert features.to_dict("list") == trials.to_dict("list")


def test_minimal_pairs_give_their_good_sentence(tmp_path):
    (path := tmp_path / "pairs.csv").write_text("sentence_good,n\nA b.,x\nC d.,y\n")
    assert list(read_stimuli(path).sentences) == ["A b.", "C d."]
