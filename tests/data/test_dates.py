"""Dates in their many spellings, and one encoding of a table whichever way it arrives."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from oocmkl.data import DataFile, convert
from oocmkl.data.dates import is_date, read_date

DAYS = ["%d/%m/%Y", "%d.%m.%y", "%d-%b-%Y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%d%b%Y"]
DAYS += ["%a, %d %b %Y", "%Y.%m.%d", "%Y-%m-%d", "%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"]
TIMES = ["", " %H:%M", " %I:%M:%S %p", "T%H:%M:%S.%f", " %H:%M:%S +0530", " %H:%M -08:00"]


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    st.datetimes(datetime(1970, 1, 2), datetime(2068, 1, 1)),
    st.sampled_from(DAYS),
    st.sampled_from(TIMES),
)
def test_a_date_reads_as_strptime_reads_it(moment, day, time):
    cell = moment.strftime(day + time)
    expected = datetime.strptime(cell, day + time.replace("+0530", "%z").replace("-08:00", "%z"))
    seconds = expected.replace(tzinfo=expected.tzinfo or UTC).timestamp()
    assert read_date(cell, day_first=not day.startswith("%m")) == pytest.approx(seconds, abs=1e-5)


@pytest.mark.parametrize(
    "cell", ["May", "1.2.10", "3/4", "31/02/2020", "12 red 2020", "20-12-31", "555-12-1234"]
)
def test_what_only_resembles_a_date_is_none(cell):
    assert not is_date(cell)


def test_the_form_of_ctime():
    assert (
        read_date("Fri Jan  2 00:01:00 1970") == read_date("Fri Jan 02 01:01 +0100 1970") == 86460
    )


def seconds(moments):
    return (pd.DatetimeIndex(moments) - pd.Timestamp(0)).total_seconds().to_numpy()


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_the_order_is_found_far_down_and_serves_for_prediction(desk, form):
    moments = pd.date_range("2020-03-01", periods=4000, freq="5min")
    file = desk.file("when,y\n" + "".join(f"{cell},1\n" for cell in moments.strftime(form)))
    trained = desk.train(convert(file, desk.folder / "store"))
    assert_array_equal(trained.X[:, 0], seconds(moments))
    ambiguous = pd.DataFrame({"when": moments[:2].strftime(form)})
    assert_array_equal(desk.predict(ambiguous, trained).X, trained.X[:2])
    with pytest.raises(ValueError, match=r"cannot tell day from month.*to_datetime"):
        desk.train(ambiguous, labelled=False)


def test_an_option_gives_the_order(desk):
    opened = [
        desk.train(desk.file("d,y\n2/1/1970,0\n", day_first=first)) for first in (True, False)
    ]
    assert [each.X[0, 0] / 86400 for each in opened] == [1, 31]


def test_seasons_are_text(desk):
    names = desk.train(desk.file("s,y\n2010-11,0\n2011-12,1\n2012-13,0\n")).schema.feature_names()
    assert names == ["s=2010-11", "s=2011-12", "s=2012-13"]


def test_one_encoding_whichever_way_the_table_arrives(desk):
    days = pd.date_range("2020-12-30", periods=6, freq="40D")
    frame = pd.DataFrame(
        {
            "day": days,
            "month": days.to_period("M"),
            "quarter": days.to_period("Q"),
            "week": days.to_period("W"),
            "x": [1.5, np.nan, 3, 4, 5, 6.5],
            "flag": [True, False] * 3,
            "city": ["Oslo", "Bern", None] * 2,
        }
    )
    periods = [seconds(frame[name].dt.start_time) for name in ("month", "quarter", "week")]
    cities = np.eye(3)[[2, 1, 0] * 2]
    expected = np.column_stack([seconds(days), *periods, frame.x.fillna(4), frame.flag, cities])
    frame.to_csv(csv := desk.folder / "t.csv", index=False, na_rep="?")
    frame.to_parquet(parquet := desk.folder / "t.parquet")
    strings = pd.read_csv(csv).replace({"city": {"?": None}})
    strings.to_parquet(spelled := desk.folder / "strings.parquet")
    ways = [frame, csv, parquet, strings, spelled, pa.table(frame), frame.astype(object)]
    for way in ways:
        assert_allclose(desk.train(way, labelled=False).X, expected)
    trained = desk.train(csv, labelled=False)
    for way in [*ways, pd.read_csv(csv)]:
        assert_allclose(desk.predict(way, trained).X, expected)
    trained = desk.train(pd.read_csv(csv), labelled=False)
    assert_allclose(desk.predict(DataFile(csv), trained).X, expected)


def test_true_and_false_are_numbers_but_stay_text_as_labels(desk, monkeypatch):
    monkeypatch.setattr("oocmkl.data.readers.delimited.FEWEST_ARROW_CHARACTERS", 0)
    opened = desk.train(desk.file("x,flag,y\n1,TRUE,true\n2,FALSE,false\n3,,true\n"))
    assert (opened.X[:, 1].tolist(), opened.labels) == ([1, 0, 0.5], ["true", "false", "true"])
