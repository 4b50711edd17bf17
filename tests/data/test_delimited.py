"""CSV and TSV files as people save them."""

import bz2
import csv
import gzip
import io
import lzma
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from oocmkl.data import DataFile

HEADER = "size,city,price,sold\n"
BODY = "1.5,Oslo,1200.25,yes\n-2,Köln,30,no\n0.25,Oslo,-4,no\n8,Köln,5,yes\n"
CLEAN = HEADER + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
VALUES = [[1.5, 0, 1, 1200.25], [-2, 1, 0, 30], [0.25, 0, 1, -4], [8, 1, 0, 5]]
LABELS = ["yes", "no", "no", "yes"]
SAME_AS_CLEAN = {
    "clean": CLEAN,
    "no header": BODY,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", "  \t ").replace("\n", " \n "),
    "decimal commas": EUROPEAN,
    "decimal commas, no header": EUROPEAN.partition("\n")[2],
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "bom": "\ufeff" + CLEAN,
    "bom, no header": "\ufeff" + BODY,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "title": "Sales in spring\n\n" + CLEAN,
    "title, no header": "Sales in spring\n" + BODY,
    "padded title": "Sales in spring,,,\n,,,\n" + CLEAN,
    "metadata": "Year:,2024,,\n" + CLEAN,
    "units": HEADER + "m,,EUR,\n" + BODY,
    "empty rows": CLEAN.replace("no\n", "no\n\n,,,\n  \n"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes after spaces": CLEAN.replace("Oslo", ' "Oslo"'),
    "final delimiter": CLEAN.replace("\n", ",\n"),
    "decomposed accent": CLEAN.replace("ö", "o\u0308", 1),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "debits": CLEAN.replace("-2", "(2)").replace("-4", "4-"),
    "row names": "," + HEADER + "".join(f"{i},{row}\n" for i, row in enumerate(BODY.split())),
    "savetxt": "# " + CLEAN.replace(",", " "),
    "savetxt, commas, a footer": "# made on Monday\n# " + CLEAN + "# the end\n",
    "comments": "# one, two, three, four\n#\n" * 40 + CLEAN.replace("no\n", "no\n# 1,a,2,b\n", 1),
    "comment, no header": "#made by hand on a Monday\n" + BODY.replace(",", " "),
    "per cent, no header": "% a note as MATLAB has it\n" + BODY.replace(",", " "),
    "code fence": f"```csv\n{CLEAN}```\n",
    "joined files": CLEAN.replace("\n8,", f"\n{HEADER}8,"),
    "write.table": '"size" "city" "price" "sold"\n'
    + "".join(f'"{i}" {row.replace(",", " ")}\n' for i, row in enumerate(BODY.split(), 1)),
    "write.table, commas": HEADER + "".join(f"r{i},{row}\n" for i, row in enumerate(BODY.split())),
    "spaces and tabs": CLEAN.replace(",", "\t").replace("\t", "  ", 5),
    "a tab before the label": re.sub(r" (\w+\n)", r"\t\1", CLEAN.replace(",", " ")),
    "runs of tabs, no header": BODY.replace(",", "\t").replace("\tno", "\t\tno", 1),
    "single quotes": re.sub(r"[^,\n]+", r"'\g<0>'", CLEAN),
    "one number in single quotes": CLEAN.replace("30", "'30'"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_a_file_reads_as_the_clean_one(desk, form):
    opened = desk.train(desk.file(SAME_AS_CLEAN[form]))
    assert_array_equal(opened.X, VALUES)
    assert opened.labels == LABELS
    assert opened.schema.input_names == (None if "no header" in form else ["size", "city", "price"])


@pytest.mark.parametrize("form", [f for f, text in SAME_AS_CLEAN.items() if isinstance(text, str)])
def test_arrow_reads_each_form_as_the_csv_module_does(desk, monkeypatch, form):
    monkeypatch.setattr("oocmkl.data.readers.delimited.FEWEST_ARROW_CHARACTERS", 0)
    opened = desk.train(desk.file(SAME_AS_CLEAN[form]))
    assert_array_equal(opened.X, VALUES)
    assert opened.labels == LABELS


@settings(
    max_examples=60,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(-1e300, 1e300),
            st.text('ab ,;"\né', max_size=6).map("w{}w".format),
            st.integers(-(10**12), 10**12),
        ),
        min_size=4,
        max_size=15,
    ),
    delimiter=st.sampled_from(",\t"),
    arrow_from=st.sampled_from([0, 10**9]),
)
def test_what_the_csv_module_writes_comes_back(desk, monkeypatch, rows, delimiter, arrow_from):
    monkeypatch.setattr("oocmkl.data.readers.delimited.FEWEST_ARROW_CHARACTERS", arrow_from)
    monkeypatch.setattr(
        "oocmkl.data.read_context.LARGEST_PIECE", 30
    )  # so that pieces end inside quotes
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("a", "b", "y"), *rows])
    opened = desk.train(desk.file(text.getvalue()))
    numbers, words, labels = zip(*rows, strict=True)
    assert_array_equal(opened.X[:, 0], numbers)
    assert_array_equal(opened.X[:, 1:], np.array(words)[:, None] == np.unique(words))
    assert opened.labels == list(labels)


@pytest.mark.parametrize("label", [0, "0", -4, "kind"])
def test_the_label_is_a_position_or_a_name(desk, label):
    file = desk.file("kind,id,x,w\nA,7,1,0.5\nB,8,2,3\n", label=label, weight="w", ignore="id")
    opened = desk.train(file)
    assert (opened.X.tolist(), opened.labels) == ([[1], [2]], ["A", "B"])
    assert opened.dataset.weights.tolist() == [0.5, 3]


def test_without_labels_every_column_is_a_feature_unless_named(desk):
    assert desk.train(desk.file("1,2\n3,4\n"), labelled=False).X.tolist() == [[1, 2], [3, 4]]
    opened = desk.train(desk.file("1,2\n3,4\n", label=0), labelled=False)
    assert (opened.X.tolist(), opened.labels) == ([[2], [4]], None)


def test_labels_are_integers_floats_or_text(desk):
    kinds = [
        desk.train(desk.file(f"1,{a}\n2,{b}\n")).dataset.labels.dtype.kind
        for a, b in [("+1", "-1.0"), ("1", "2.5"), ("g", "b")]
    ]
    assert kinds == ["i", "f", "U"]


def test_timestamps_and_dates_keep_their_precision(desk):
    text = "t,day,y\n1700000000.125,1970-01-02,0\n1700000000.25,1970/01/01 01:00:30,1\n"
    expected = [[1700000000.125, 86400], [1700000000.25, 3630]]
    assert desk.train(desk.file(text)).X.tolist() == expected


def test_missing_cells_and_unseen_categories_are_reported_once(desk):
    trained = desk.train(desk.file("a,b,y\n1,u,0\n?,v,1\n5,,0\n,v,1\n"))
    remarks = ["2 missing cell(s) are filled", "1 missing cell(s) count as", "one-hot"]
    assert [sum(remark in note for note in trained.notes) for remark in remarks] == [1, 1, 1]
    notes = desk.predict(desk.file("a,b\nNA,new\n9,u\n7,new\n"), trained).notes
    assert [("1 missing" in note, "b=new" in note) for note in notes] == [(0, 1), (1, 0)]


def test_missing_replaces_the_usual_spellings(desk):
    opened = desk.train(desk.file("a,b,y\n-999.0,NA,0\n2,EU,1\n4,NA,1\n", missing=["-999"]))
    assert_array_equal(opened.X, [[3, 0, 1], [2, 1, 0], [4, 0, 1]])


@pytest.mark.parametrize("n_rows", [100, 5000])
def test_an_identifier_is_left_out(desk, n_rows):
    rows = "".join(f"id{i},{i},{i % 2}\n" for i in range(n_rows))
    opened = desk.train(desk.file("id,x,y\n" + rows))
    assert_array_equal(opened.X[:, 0], np.arange(n_rows))
    assert opened.schema.feature_names() == ["x"]
    assert any("left out" in note and "'id'" in note for note in opened.notes)


def test_rare_categories_are_pooled(desk):
    words = [f"c{i}" for i in range(150) for _ in range(2 if i < 50 else 5)]
    opened = desk.train(desk.file("c,x,y\n" + "".join(f"{word},0,1\n" for word in words)))
    assert opened.X.shape[1] == 101
    assert_array_equal(opened.X.sum(axis=1), [0] * 100 + [1] * 500)
    assert any("100 commonest" in note for note in opened.notes)


def test_numbers_can_be_categories(desk):
    trained = desk.train(desk.file("doors,y\n2,a\n4,b\n5more,a\n", categorical="doors"))
    assert_array_equal(desk.predict(desk.file("doors\n4\n"), trained).X, [[0, 1, 0]])


def test_near_twins_are_pointed_out(desk):
    notes = desk.train(desk.file("1,yes\n2,no\n3,Yes\n")).notes
    assert any("'yes' and 'Yes'" in note for note in notes)


@pytest.mark.parametrize(
    "text",
    [
        "price,sold,size,city\n30,no,-2,Köln\n",
        "city,price,size\nKöln,30,-2\n",
        "Size , CITY,price,remark\n-2,Köln,30,new\n",
        "-2,Köln,30,no\n",
        "-2,Köln,30\n",
        "-2,KÖLN.,30\n",
        "-2,0;Köln;30",
    ],
)
def test_one_row_for_prediction_is_matched(desk, text):
    trained = desk.train(desk.file(CLEAN))
    assert_array_equal(desk.predict(desk.file(text), trained).X, [VALUES[1]])


def test_prediction_without_a_header_follows_the_training_layout(desk):
    trained = desk.train(desk.file("A,7,1,2\nB,8,3,6\n", label=0, ignore=[1]))
    for text in ("B,9,5,6\n", "9,5,6\n", "5,6\n"):
        assert desk.predict(desk.file(text), trained).X.tolist() == [[5, 6]]
    assert desk.predict(desk.file("5,\n"), trained).X.tolist() == [[5, 4]]
    assert desk.predict(desk.file("B,9,5,6\n"), trained, labelled=True).labels == ["B"]
    with pytest.raises(ValueError, match="has 5 features, but the model is expecting 2"):
        desk.predict(desk.file("1,2,3,4,5\n"), trained)


def test_prediction_reads_labels_only_when_asked(desk):
    trained = desk.train(desk.file(CLEAN))
    assert len(desk.predict(desk.file(HEADER + "1,Oslo,2,\n"), trained).X) == 1
    opened = desk.predict(desk.file(HEADER + "1,Oslo,2,yes.\n1,Oslo,2,maybe\n"), trained, True)
    assert opened.labels == ["yes", "maybe"]
    assert any("full stop" in note for note in opened.notes)
    with pytest.raises(ValueError, match="no label column"):
        desk.predict(desk.file("size,city,price\n1,Oslo,2\n"), trained, labelled=True)
    with pytest.raises(ValueError, match="yet now missing:\n- price"):
        desk.predict(desk.file("size,city,cost\n1,Oslo,2\n"), trained)


def test_text_among_numbers_far_down_names_file_line_and_column(desk):
    file = desk.file("a,b,y\n" + "1,2,0\n" * 399_998 + "1,oops,0\n" + "1,2,0\n" * 5)
    with pytest.raises(ValueError, match=r"data\.csv, line 400000, column 2 \('b'\): 'oops'"):
        desk.train(file)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (CLEAN + "1,Oslo,2\n", "line 6: 3 cell"),
        (CLEAN + "1,Oslo,2,no,7\n", "line 6: 5 cell"),
        (CLEAN + "inf,Oslo,2,no\n", "line 6, column 1.*finite"),
        (CLEAN + '1,"Oslo,2,no\n1,Oslo,2,no\n', "line 6: a quotation mark"),
        ("a,y\n$1.50,0\n$2.25,1\n", r"line 2, column 1.*'\$1.50'"),
        ("a;y\n1,234;0\n2,500;1\n", "line 2.*'1,234'.*--decimal"),
        ("0,1,2\n" + "0.5,0.25,1\n" * 30, "--header"),
        ("400,410,420,kind\n" + "0.5,0.2,0.3,a\n" * 30, "--header"),
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (b"PK\x03\x04", "spreadsheet"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        ("1\n2\n", "no features"),
        ("id," + CLEAN, "line 1: the header has 5 names, but the rows have 4 fields"),
        (CLEAN.removeprefix("size,"), "line 1: the header has 3 names, but the rows have 4 fields"),
        ("d,y\n04/05/2024,0\n05/04/2024,1\n", "cannot tell day from month in '04/05.*--day-first"),
        ("d,y\n13/05/2024,0\n05/14/2024,1\n", "line 3.*'05/14/2024' is not a date with the day f"),
    ],
)
def test_bad_and_ambiguous_files_are_refused_by_cause(desk, content, message):
    with pytest.raises(ValueError, match=message):
        desk.train(desk.file(content))


def test_options_settle_what_is_ambiguous(desk):
    text = "a;y\n1,234;0\n2,500;1\n"
    assert desk.train(desk.file(text, decimal=",")).X.tolist() == [[1.234], [2.5]]
    assert desk.train(desk.file(text, decimal=".")).X.tolist() == [[1234], [2500]]
    text = "0,1,2\n" + "0.5,0.25,1\n" * 30
    assert [len(desk.train(desk.file(text, header=h)).X) for h in (True, False)] == [30, 31]
    for encoding in ("cp1252", "utf-16"):
        opened = desk.train(desk.file(CLEAN.encode(encoding), encoding=encoding))
        assert "city=Köln" in opened.schema.feature_names()


def test_a_comment_names_the_columns_that_options_name(desk):
    rows = np.array([[0, 1.5, 2], [1, 3.5, 4]])
    for delimiter, header in [(" ", "y a b"), (",", "y,a,b"), (",", "y a b"), ("\t", "y\ta\tb")]:
        np.savetxt(path := desk.folder / "data.txt", rows, delimiter=delimiter, header=header)
        opened = desk.train(DataFile(path, label="y"))
        assert (opened.schema.input_names, opened.labels) == (["a", "b"], [0, 1])
        assert_array_equal(desk.predict(path, opened).X, rows[:, 1:])
    with pytest.raises(ValueError, match="4 names, but the rows have 3"):
        desk.train(desk.file("# y a b c\n1 2 3\n4 5 6\n", label="y"))
    for name in ("#", "# of rooms"):
        opened = desk.train(desk.file(f"{name}\ta\ty\n1\t2\t3\n4\t5\t6\n"))
        assert opened.schema.input_names == [name, "a"]


def test_a_model_that_knows_the_comment_mark_as_a_name_predicts_as_it_did(desk):
    trained = desk.train(desk.file("#,a,b\n1,2,0\n3,4,1\n"))
    assert desk.predict(desk.file("# a b y\n5 6 0\n7 8 1\n"), trained).X.tolist() == [
        [5, 6],
        [7, 8],
    ]


def test_spaces_and_apostrophes_in_tsv_stay_in_their_cells(desk):
    text = "kind\tx\tprice\ty\nType 1\t\t1 234,5\t0\n'tis 2\t3\t2 000,5\t1\nType 1\t5\t1 000,0\t1\n"
    opened = desk.train(desk.file(text))
    assert opened.schema.feature_names() == ["kind='tis 2", "kind=Type 1", "x", "price"]
    assert opened.X[:, 2:].tolist() == [[4, 1234.5], [3, 2000.5], [5, 1000]]


def test_wrong_options_are_named(desk):
    with pytest.raises(ValueError, match="Did you mean 'price'"):
        desk.train(desk.file(CLEAN, label="prize"))
    with pytest.raises(ValueError, match="4 columns"):
        desk.train(desk.file(CLEAN, label=4))
    with pytest.raises(ValueError, match="Unknown encoding"):
        DataFile("data.csv", encoding="utf-9")
    with pytest.raises(FileNotFoundError):
        desk.train(desk.folder / "absent.csv")


def test_a_wide_table(desk):
    X = np.random.default_rng(0).normal(size=(6, 20_000)).round(4)
    np.savetxt(desk.folder / "wide.txt", X, fmt="%.4f")
    assert_allclose(desk.train(desk.folder / "wide.txt", labelled=False).X, X)


def test_a_small_file_needs_no_heavy_import_and_no_folder(desk):
    file = desk.file(HEADER + BODY * 125)
    program = (
        "import sys; from oocmkl.data import open_training\n"
        "from oocmkl.data.read_context import ReadContext\n"
        "open_training(sys.argv[1], labelled=True, context=ReadContext(2**26, 2, None, int, str))\n"
        "print(sorted({'pandas', 'zarr', 'dask', 'pyarrow'} & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, file.path], text=True)
    assert output.strip() == "[]"


def test_rows_too_wide_for_the_budget_are_refused(desk):
    with pytest.raises(ValueError, match=r"20,001 columns, which need a memory budget of 3[01]"):
        desk.train(desk.file("1," * 20_000 + "1\n"), memory=2**22)
    with pytest.raises(ValueError, match="a line of more than"):
        desk.train(desk.file("1" * 300_000), memory=2**22)
