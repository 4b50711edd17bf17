"""Years of two digits."""

import json
from dataclasses import replace

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from oocmkl import convert
from oocmkl.data import Schema
from oocmkl.data.dates import full_year
from oocmkl.data.readers.centuries import settle_first_year

OPENED = pd.to_datetime([f"{year}-01-31" for year in range(1962, 2007)])


def seconds(moments):
    return (pd.DatetimeIndex(moments) - pd.Timestamp(0)).total_seconds().to_numpy()


@pytest.mark.parametrize(
    "years",
    [
        range(1962, 2007),
        range(1915, 2000),
        range(1920, 2006),
        range(1935, 2026),
        range(1940, 1963),
        range(1990, 2046),
        range(2019, 2025),
        range(2026, 2033),
        [1935, 1962, 1988, 2001],
        [1970, 2020],
        [1962],
        [2024],
    ],
    ids=str,
)
def test_the_years_show_their_century(years):
    first = settle_first_year({year % 100 for year in years}, "here", this_year=2026)
    assert [full_year(year % 100, first) for year in years] == list(years)


@pytest.mark.parametrize("years", [range(100), range(20, 56)], ids=str)
def test_years_that_do_not_are_refused(years):
    with pytest.raises(ValueError, match=r"here: .*two digits.*--first-year"):
        settle_first_year(set(years), "here", this_year=2026)


@pytest.mark.parametrize("form", ["%m/%d/%y", "%d-%b-%y"])
def test_each_column_has_its_century_and_prediction_keeps_it(desk, form):
    due = OPENED + pd.DateOffset(years=37)
    frame = pd.DataFrame({"opened": OPENED.strftime(form), "due": due[::-1].strftime(form)})
    file = desk.file(frame.to_csv(index=False))
    for X in file, frame, convert(file, desk.folder / "store", labelled=False):
        trained = desk.train(X, labelled=False)
        assert_array_equal(trained.X.T, [seconds(OPENED), seconds(due[::-1])])
        trained.schema = Schema.from_json(json.loads(json.dumps(trained.schema.to_json())))
        for few in frame[:1], desk.file(frame[:1].to_csv(index=False), "few.csv"):
            assert_array_equal(desk.predict(few, trained).X, trained.X[:1])


def test_the_option_settles_it(desk):
    days = pd.to_datetime([f"{year}-01-31" for year in range(1910, 2010)])
    file = desk.file("born\n" + "\n".join(days.strftime("%m/%d/%y")))
    with pytest.raises(ValueError, match=r"column 1 \('born'\).*first_year"):
        desk.train(file, labelled=False)
    opened = desk.train(replace(file, first_year=1910), labelled=False)
    assert_array_equal(opened.X[:, 0], seconds(days))
    assert_array_equal(desk.predict(file, opened).X, opened.X)


def test_short_years_follow_a_training_table_of_full_ones(desk):
    trained = desk.train(pd.DataFrame({"opened": OPENED}), labelled=False)
    file = desk.file("opened\n1/31/62\n")
    assert desk.predict(file, trained).X[0, 0] == seconds(OPENED)[0]
    saved = trained.schema.to_json()
    del saved["layouts"][0]["first_years"]  # as models were saved before
    trained.schema = Schema.from_json(saved)
    assert desk.predict(file, trained).X[0, 0] == seconds(["2062-01-31"])[0]


def test_an_arff_pattern_declares_no_century(desk):
    text = "@relation r\n@attribute t date yyMMdd\n@data\n" + "\n".join(OPENED.strftime("%y%m%d"))
    assert_array_equal(desk.train(desk.file(text), labelled=False).X[:, 0], seconds(OPENED))
