"""Codes, measurements with a stray, and columns that show what they hold only late."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

DIGITS = [str(17599 + 37 * i) for i in range(30)]
DECIMALS = [f"{0.37 * i:.2f}" for i in range(30)]


def as_csv(desk, frame, **options):
    return desk.file(frame.to_csv(index=False, **options))


@pytest.fixture(params=["csv", "frame", "parquet"])
def given_as(request, desk):
    def table(cells):
        frame = pd.DataFrame({"v": cells, "x": np.arange(len(cells)) / 2})
        if request.param == "parquet":
            return desk.file(frame.to_parquet(), "data.parquet")
        return as_csv(desk, frame) if request.param == "csv" else frame

    return table


@pytest.mark.parametrize(
    "cells",
    [
        [*DIGITS, "PC 17599", "A/5 21171", "STON/O2. 3101282", "LINE"],
        [*DIGITS, "C536379", "C536383", "C536391"],
        [*DIGITS, "85123A", "84406B", "84029G", "POST"],
        [*DIGITS, "27217-1234", "10001-0001", "94105-2200"],
        [*DECIMALS, "V57", "E909", "V45"],
    ],
    ids=lambda cells: cells[30],
)
def test_codes_are_text(desk, given_as, cells):
    opened = desk.train(given_as(cells * 2), labelled=False)
    assert opened.schema.layouts[0].categories == {0: sorted(cells)}


@pytest.mark.parametrize(
    "cells",
    [
        [*DECIMALS, "<0.1"],
        [*DECIMALS, "<0.1", "<0.2", ">9", "trace"],
        [*DIGITS, "q17599"],
        [*DIGITS, "1O599", "l7599", "175O9"],
        [*DIGITS, "1500W", "2000W", "2200W"],
        [*DIGITS, "about 300", "USD 200", "over 900"],
        [*(f"2024-05-{day:02}" for day in range(1, 31)), "soon"],
    ],
    ids=lambda cells: f"{cells[30]} of {len(cells)}",
)
def test_a_stray_among_measurements_is_located(desk, given_as, cells):
    with pytest.raises(ValueError, match=r"line 32|row 31") as error:
        desk.train(given_as(cells), labelled=False)
    assert repr(cells[30]) in str(error.value)
    assert "column 1 ('v')" in str(error.value)


def test_a_few_strings_that_are_mostly_digits_stay_categories(desk):
    opened = desk.train(pd.DataFrame({"doors": ["2", "3", "4", "5more"] * 3}), labelled=False)
    assert_array_equal(opened.X, np.tile(np.eye(4), (3, 1)))


@pytest.mark.parametrize("memory", [2**20, 2**26], ids=["cell by cell", "arrow"])
def test_columns_that_begin_empty_are_read(desk, memory):
    late = np.arange(6000) >= 5990
    days = pd.date_range("2024-05-13", periods=6000).where(late)
    frame = pd.DataFrame({"x": np.arange(6000) / 7, "day": days, "never": np.nan})
    frame["city"] = np.where(late, "Oslo", None)
    frame["size"] = frame.x.where(late)
    file = as_csv(desk, frame, date_format="%b %d, %Y")
    opened, expected = (desk.train(X, labelled=False, memory=memory) for X in (file, frame))
    assert opened.schema.feature_names()[3:5] == ["city=(missing)", "city=Oslo"]
    assert_allclose(opened.X, expected.X)


def test_late_letters_make_codes_but_a_late_typo_does_not(desk):
    codes = ["C536379", "C536383", "C536391"]
    frame = pd.DataFrame({"v": DIGITS * 200 + codes + DIGITS, "x": 0.123456789})
    opened = desk.train(as_csv(desk, frame), labelled=False)
    assert opened.schema.layouts[0].categories == {0: sorted(DIGITS + codes)}
    with pytest.raises(ValueError, match=r"line 6002, column 1 \('v'\): 'C536379'"):
        desk.train(as_csv(desk, frame[:6001]), labelled=False)


@pytest.mark.parametrize("delimiter", "\t;|")
@pytest.mark.parametrize("columns", [["city", "size", "price"], ["size", "city", "price"]])
def test_decimal_commas_do_not_split_cells(desk, delimiter, columns):
    sizes = np.arange(40) + 0.5
    frame = pd.DataFrame({"city": [None, None, "u", "v"] * 10, "size": sizes, "price": 3 * sizes})
    file = as_csv(desk, frame[columns], sep=delimiter, decimal=",")
    assert_array_equal(*(desk.train(X, labelled=False).X for X in (file, frame[columns])))


def test_a_second_decimal_mark_is_named(desk):
    with pytest.raises(ValueError, match=r"line 2, column 1.*'27217.0'.* decimal mark ','"):
        desk.train(desk.file("zip;a;y\n27217.0;1,06;0\n;2,06;1\n;3,5;0\n"))


def test_a_column_may_be_named_as_bzip2_begins(desk):
    assert desk.train(desk.file("BZh9,y\n1.5,0\n2.5,1\n")).X.tolist() == [[1.5], [2.5]]
