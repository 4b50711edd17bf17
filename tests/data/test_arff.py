"""ARFF, dense and sparse, and KEEL's dialect."""

import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import arff

HEADER = """% A comment, with 'one quote
@RELATION 'sales: all'

@ATTRIBUTE size\tREAL % in metres
@attribute 'home town' {Oslo, 'St. John\\'s, NL', "5%"}
@attribute doors {2,4}
@attribute sold {no,yes}
@DATA
"""
DENSE = HEADER + "1.5,Oslo,2,no\n% a remark\n\n?, 'St. John\\'s, NL', 4, yes\n0,\"5%\",2,yes\n"
FORMS = {
    "dense": DENSE,
    "crlf": DENSE.replace("\n", "\r\n"),
    "comments": DENSE.replace("no\n", "no%it's {2}\n").replace("REAL %", "REAL%"),
    "spaces": HEADER + '1.5 Oslo 2 no\n?\t"St. John\'s, NL" 4 yes % remark\n0 "5%" 2 yes%\n',
    "sparse": HEADER + "{0 1.5}\n{0 ?, 1 'St. John\\'s, NL', 2 4, 3 yes}\n{ 3 yes,1 '5%' }\n",
}
KEEL = """@relation r
@attribute id integer[1,9]
@attribute Class{positive, negative}
@attribute x real [0.0, 9.5]
@inputs x
@outputs Class
@data
1, positive, 0.5
2, negative, <null>
3, negative, 1.5
"""


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_table(desk, form):
    opened = desk.train(desk.file(FORMS[form], "data"))
    towns = ["home town=5%", "home town=Oslo", "home town=St. John's, NL"]
    assert opened.schema.feature_names() == ["size", *towns, "doors=2", "doors=4"]
    assert opened.X.tolist() == [[1.5, 0, 1, 0, 1, 0], [0.75, 0, 0, 1, 0, 1], [0, 1, 0, 0, 1, 0]]
    assert opened.labels == ["no", "yes", "yes"]


def test_keel_names_its_inputs_and_its_output(desk):
    opened = desk.train(file := desk.file(KEEL, "data.dat"))
    assert opened.X.tolist() == [[0.5], [1], [1.5]]
    assert opened.labels == ["positive", "negative", "negative"]
    assert desk.predict(file, opened, labelled=True).labels == opened.labels


def test_a_long_file_reads_as_in_scipy(desk):
    values = np.random.default_rng(0).normal(size=4000).round(6)
    text = "@relation r\n@attribute x numeric\n@attribute t date 'yyyy-MM-dd HH:mm:ss'\n"
    text += "@attribute c {'a b',c}\n@data\n"
    labels = ["'a b'", "c"] * 2000
    text += "".join(f"{x},'2024-05-04 10:00:0{i % 9}',{labels[i]}\n" for i, x in enumerate(values))
    opened, (expected, _) = desk.train(desk.file(text)), arff.loadarff(io.StringIO(text))
    assert_array_equal(opened.X.T, [expected["x"], expected["t"].astype("M8[s]").astype(float)])
    assert opened.labels == expected["c"].astype(str).tolist()


def test_dates_are_read_as_they_are_declared(desk):
    patterns = ["yyyy", "dd/MM/yy", "yyyyMMdd'T'HH Z"]
    text = "".join(f'@attribute t{i} date "{pattern}"\n' for i, pattern in enumerate(patterns))
    file = desk.file(f"@relation r\n{text}@data\n1971,02/01/70,19700101T03 +0100\n?,?,?\n")
    assert desk.train(file, labelled=False).X.tolist() == [[365 * 86400, 86400, 7200]] * 2


@pytest.mark.parametrize("memory", [2**20, 2**26], ids=["stored", "in memory"])
def test_wide_sparse_rows_stay_sparse(desk, memory):
    random = np.random.default_rng(0)
    X = (random.random((400, 1200)) < 0.02) * random.integers(1, 9, (400, 1200))
    X[:, 0], y = X[:, 0] > 0, random.integers(0, 2, 400)
    text = "@relation r\n@attribute w0 {0,1}\n"
    text += "".join(f"@attribute w{j} numeric\n" for j in range(1, 1200))
    text += "@attribute class {0,1}\n@data\n"
    for row in np.column_stack([X, y]):
        text += "{" + ",".join(f"{j} {row[j]}" for j in np.flatnonzero(row)) + "}\n"
    opened = desk.train(file := desk.file(text), memory=memory)
    assert opened.dataset.source.sparse
    assert_array_equal(opened.X, X)
    assert (opened.labels, opened.schema.input_names[7]) == (y.astype(str).tolist(), "w7")
    assert_array_equal(desk.predict(file, opened).X, X)
    unlabelled = desk.train(desk.file(text + "{1200 ?}\n"), memory=memory)
    assert unlabelled.dataset.weights.tolist() == [1] * 400 + [0]
    with pytest.raises(ValueError, match=r"line 1604, column 6 \('w5'\).*no missing value"):
        desk.train(desk.file(text + "{5 ?}\n"))
    with pytest.raises(ValueError, match=r"line 1604, column 1 \('w0'\): '2' is not among"):
        desk.train(desk.file(text + "{0 2}\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DENSE + "big,Oslo,2,no\n", r"line 14, column 1 \('size'\): 'big' is not a plain"),
        (DENSE + "1,Oslo,2\n", "line 14: 3 cell"),
        (DENSE + "{4 1}\n", "line 14.*indices below 4"),
        (DENSE + "{0 1, 0 2}\n", "line 14.*do not repeat"),
        (DENSE + "1,Oslo,2,Yes\n", r"line 14, column 4 \('sold'\): 'Yes' is not among.*'yes'"),
        (DENSE + "{2 3}\n", "line 14, column 3.*declared"),
        (DENSE + "1,Oslo,2,no\n" * 6000 + "1,Bern,2,no\n", "line 6014, column 2.*declared"),
        (HEADER, "no rows"),
        (DENSE.replace("REAL", "relational"), "line 4.*Relational"),
        (DENSE.replace("@DATA", ""), "line 9.*@data"),
    ],
    ids=lambda value: value[-20:],
)
def test_faults_are_located(desk, text, message):
    with pytest.raises(ValueError, match=message):
        desk.train(desk.file(text))


@pytest.mark.parametrize("unused", [0, 1200], ids=["dense", "sparse"])
def test_a_number_in_braces_is_the_weight_of_its_row(desk, unused):
    text = "@relation r\n@attribute x numeric\n@attribute c {a,b}\n"
    text += "".join(f"@attribute u{j} numeric\n" for j in range(unused)) + "@data\n"
    zeros = ",0" * unused
    text += f"{{0 1}}\n{{0 2, 1 b}}, {{0.5}}\n{{0 3}} {{ 2 }}\n4,a{zeros} {{5}} % {{6}}\n"
    opened = desk.train(file := desk.file(text + f"5,b{zeros},{{7}}\n", label="c"))
    assert (opened.X[:, 0].tolist(), opened.labels) == ([1, 2, 3, 4, 5], list("abaab"))
    assert opened.dataset.weights.tolist() == [1, 0.5, 2, 5, 7]
    assert_array_equal(desk.predict(file, opened).X, opened.X)
    with pytest.raises(ValueError, match="the weight in braces: 'heavy' is not"):
        desk.train(desk.file(text + "{0 1} {heavy}\n", label="c"))


def test_only_some_parts_may_have_weights(desk):
    text = "@relation r\n@attribute x numeric\n@attribute c {a,b}\n@data\n"
    parts = [desk.file(text + "1,a\n", "1.arff").path, desk.file(text + "2,b,{3}\n", "2.arff").path]
    assert desk.train(parts).dataset.weights.tolist() == [1, 3]
