"""Tables as other programs and other people write them."""

import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

from sklearn_mlem.datasets import make_short_sentences, read_stimuli
from sklearn_mlem.datasets._readers.stimuli import table_of_set
from sklearn_mlem.exceptions import InputError, InputWarning


@pytest.fixture
def read(tmp_path):
    def read(content, name="stimuli.csv", **options):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return read_stimuli(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("row", [0, 2])
@pytest.mark.parametrize(
    "index", [{"index": False}, {"index": True}, {"index_label": False}]
)
def test_a_level_called_sentence_is_not_a_header(read, row, index):
    units = ["word"] * row + ["sentence"] + ["phrase"] * (23 - row)
    frame = pd.DataFrame({"unit": units, "modality": ["seen", "heard"] * 12})
    data = read(frame.to_csv(**index), text_column=None)
    assert data.features.astype(object).equals(frame.astype(object))
    with pytest.raises(InputError, match="no column 'sentence'"):
        read(frame.to_csv(**index))


def test_a_title_may_fill_most_columns(read):
    data = read("Study 1, second draft\nsentence,n,t\na,sg,x\nb,pl,y")
    assert data.sentences == ["a", "b"]


@pytest.mark.parametrize(
    "labels", [("1,10", "1,1"), ("1.10", "1.100"), ("1,0", "1"), ("1e3", "1000")]
)
def test_labels_that_are_equal_as_numbers_stay_apart(read, labels):
    text = 'sentence,f\na,"{}"\nb,"{}"'.format(*labels)
    with pytest.raises(InputError, match="differs from"):
        read(text, categorical="all")
    with pytest.warns(InputWarning, match="two levels"):
        assert tuple(read(text, categorical="f").features["f"]) == labels


def test_labels_need_no_single_decimal_mark(read):
    text = 'sentence,f,zipf\na,"1,2",4.512\nb,"1,234",3.208\nc,3.5,1.111'
    data = read(text, categorical="f")
    assert data.features["f"].tolist() == ["1,2", "1,234", "3.5"]
    assert data.features["zipf"].tolist() == [4.512, 3.208, 1.111]


@pytest.mark.parametrize(
    ("header", "cells", "ignore", "message"),
    [
        ("", "x", "column 3", "has no name"),
        ("positions", '"1,2"', "positions", "thousands"),
        ("note,Note", "x,y", "note", "have one name"),
    ],
)
def test_only_the_columns_in_use_are_judged(read, header, cells, ignore, message):
    text = f"sentence,zipf,{header}\na,4.512,{cells}\nb,3.208,{cells}"
    for options in {"features": "zipf"}, {"ignore": ignore}:
        assert read(text, **options).features["zipf"].tolist() == [4.512, 3.208]
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("end", ["", ","])
def test_a_stray_delimiter_spoils_the_columns_in_use_too(read, end):
    with pytest.raises(InputError, match=r"row 3: 'pl'.*quotes"):
        read(f"sentence,n{end}\na,sg{end}\nWell, no,pl{end}", features="n")


@pytest.mark.parametrize(
    "sentences",
    [
        ['"Stop," he said.', '"Go."', "Well, no."],
        ['"Stop, he said.', "Well, no.", "Oh, yes."],
        ['"Stop.', "Wait.", 'Go."'],
    ],
)
@pytest.mark.parametrize("line", ["{0}\t{1}\n", "{1}\t{0}\n"])
def test_quotes_in_a_tsv_are_text(read, sentences, line):
    text = line.format("sentence", "n") + "".join(map(line.format, sentences, "xyx"))
    assert read(text, "stimuli.tsv").sentences == sentences


@pytest.mark.parametrize("cell", ["{}", '"{}"'])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_long_cell_is_not_blamed_on_quotes(read, cell, delimiter):
    rows = [("sentence", "n"), ("a", "sg"), ("b" * 140_000, "pl")]
    text = "\n".join(delimiter.join(map(cell.format, row)) for row in rows)
    with pytest.raises(InputError, match=r"row 3: a cell is longer.*characters\.$"):
        read(text)


def test_a_quote_left_open_in_a_long_file(read):
    with pytest.raises(InputError, match=r"row 2: .*quote left open"):
        read('sentence,n\n"a,sg\n' + f"{'b' * 1000},pl\n" * 140)


def test_a_workbook_whose_writer_cannot_calculate(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        page = book.add_worksheet()
        page.write_row(0, 0, ["sentence", "stale", "computed"])
        for row, text in enumerate(["One\r\nline.", "a_x0041_b\r"], start=1):
            page.write_row(row, 0, [text, f"=LEN(A{row + 1})"])
            page.write_formula(row, 2, "=ROW()-2", None, row - 1)
    with pytest.raises(InputError, match=r"cell B2.*formula.*stored as 0"):
        read_stimuli(path)
    data = read_stimuli(path, ignore="stale")
    assert data.sentences == ["One\nline.", "a_x0041_b"]
    assert data.features["computed"].tolist() == [0, 1]


def test_bytes_in_parquet(tmp_path):
    texts = ["The dog barks.", "Zoé"]
    columns = {"sentence": [t.encode() for t in texts], "n": [b"sg", None]}
    path = tmp_path / "a.parquet"
    parquet.write_table(pa.table(columns | {"png": [b"\x89PNG", b""]}), path)
    data = read_stimuli(path, ignore="png")
    assert data.sentences == texts
    assert data.features["n"].tolist() == ["sg", "(blank)"]
    with pytest.raises(InputError, match="'png', row 1: the cell holds bytes"):
        read_stimuli(path)


@pytest.mark.parametrize("levels", [[1, 2, 3], ["1", "2", "3"]])
def test_categories_in_parquet(tmp_path, levels):
    columns = {"sentence": list("abc"), "person": pd.Categorical(levels), "x": levels}
    pd.DataFrame(columns).to_parquet(tmp_path / "a.parquet")
    features = read_stimuli(tmp_path / "a.parquet").features
    assert features.dtypes.astype(str).tolist() == ["category", "float64"]


def test_options_are_checked_against_a_built_in_set():
    data = make_short_sentences()
    table = table_of_set("short_sentences", data)
    features = read_stimuli(table).features
    assert (features.dtypes == "category").all()
    assert features.astype(object).equals(data.features.astype(object))
    with pytest.raises(InputError, match="no column 'nonsense'"):
        read_stimuli(table, categorical="nonsense")
