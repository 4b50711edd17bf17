"""Missing text, calendar features, long label columns and the keys that are stored."""

import json
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from oocmkl.data import Schema, convert, open_training
from oocmkl.data.cells import loose_value, loosely, plain_value
from oocmkl.data.read_context import ReadContext
from oocmkl.storage.rows.store import RowStore

# As version 0.1 saved it, for "a,b,y\n1,u,0\n?,v,1\n5,,0\n,v,1\n".
FIRST_SCHEMA = {
    "layouts": [
        {
            "count": 2,
            "names": ["a", "b"],
            "categories": [[1, ["u", "v"]]],
            "dates": [],
            "fills": [3.0, 1],
            "origin": {
                "label": 2,
                "label_name": "y",
                "weight": None,
                "set_aside": [2],
                "set_aside_names": ["y"],
                "decimal": None,
                "first_index": None,
            },
        }
    ],
    "view_names": None,
    "text_labels": None,
}
HOLES = "a,b,y\n1,u,0\n?,v,1\n5,,0\n,v,1\n"


def test_missing_text_is_a_value_of_its_own(desk):
    trained = desk.train(desk.file(HOLES))
    assert trained.schema.feature_names() == ["a", "b=(missing)", "b=u", "b=v"]
    assert trained.X.tolist() == [[1, 0, 1, 0], [3, 0, 0, 1], [5, 1, 0, 0], [3, 0, 0, 1]]
    assert trained.schema.format_version == 1
    opened = desk.predict(desk.file("a,b\nNA,new\n9,?\n"), trained)
    assert opened.X.tolist() == [[3, 0, 0, 0], [9, 1, 0, 0]]
    assert sum("b=new" in note for note in opened.notes) == 1
    full = desk.train(desk.file("a,b,y\n1,u,0\n2,v,1\n3,v,0\n"))
    assert desk.predict(desk.file("a,b\n9,?\n"), full).X.tolist() == [[9, 0, 0]]


def test_a_first_schema_keeps_its_keys_and_fills_with_the_commonest(desk):
    trained = desk.train(desk.file(HOLES))
    trained.schema = Schema.from_json(FIRST_SCHEMA)
    assert json.dumps(trained.schema.to_json()) == json.dumps(FIRST_SCHEMA)
    assert desk.predict(desk.file("a,b\n9,\n8,U\n"), trained).X.tolist() == [[9, 0, 1], [8, 0, 0]]


def test_a_job_from_the_first_version_keeps_its_encoding(desk):
    def job(schema):
        return SimpleNamespace(load=lambda: SimpleNamespace(header={"schema": schema}))

    file = desk.file(HOLES.replace("u", "01/02/2020").replace("v", "03/04/2020"))
    opened = desk.train(file, workdir=job(FIRST_SCHEMA))
    assert opened.X.tolist() == [[1, 1, 0], [3, 0, 1], [5, 0, 1], [3, 0, 1]]
    later = desk.train(desk.file(HOLES))
    assert desk.train(desk.file(HOLES), workdir=job(later.schema.to_json())).schema == later.schema


def test_a_category_is_found_however_a_reader_spells_it(desk):
    text = "flag,zip,y\ntrue,01234,0\nfalse,2.0,1\n"
    trained = desk.train(desk.file(text, categorical=["flag", "zip"]))
    assert_array_equal(desk.predict(pd.read_csv(desk.folder / "data.csv"), trained).X, trained.X)


@settings(derandomize=True, database=None)
@given(st.text("aT1 .'#é", max_size=4) | st.sampled_from(["True", "NaN", "inf", "1e3"]))
def test_the_quick_loose_spelling_is_the_full_one(value):
    assert loose_value(value) == plain_value(loosely(value))


def test_calendar_features_match_pandas(desk):
    seconds = np.random.default_rng(0).integers(-(2**31), 2**32, 300)
    when = pd.Series(pd.to_datetime(seconds, unit="s"))
    day = when.dt.floor("D")
    frame = pd.DataFrame({"c": list("uvw") * 100, "when": when, "day": day, "x": 7.0})
    trained = desk.train(frame, labelled=False, calendar=True)
    hour = when.dt.hour + when.dt.minute / 60 + when.dt.second / 3600
    calendar = [when.dt.day_of_week, when.dt.day_of_year]
    expected = [seconds, hour, *calendar, seconds // 86400 * 86400, *calendar, frame.x]
    assert_allclose(trained.X[:, 3:], np.column_stack(expected))
    assert trained.schema.feature_names()[3:6] == ["when", "when:hour", "when:weekday"]
    assert trained.schema.positions("day").tolist() == [7, 8, 9]
    assert trained.schema.format_version == 2

    trained.schema = Schema.from_json(json.loads(json.dumps(trained.schema.to_json())))
    assert_array_equal(desk.predict(frame.iloc[:, ::-1], trained).X, trained.X)
    views = {"a": np.ones((300, 1)), "b": frame}
    plain = desk.train(views, labelled=False).dataset
    both = desk.train(plain, calendar=True)
    assert_array_equal(both.X[:, 1:], trained.X)
    assert_array_equal(desk.predict(plain, both).X, both.X)


def test_a_missing_date_brings_no_hour(desk):
    file = desk.file("day,y\n2024-01-01,0\n?,1\n2024-01-02,0\n")
    names = desk.train(file, calendar=True).schema.feature_names()
    assert names == ["day", "day:weekday", "day:day_of_year"]


@pytest.mark.parametrize("labels", [("no", "yes"), (3, 4)])
def test_labels_and_weights_of_a_store_stay_on_disk(desk, labels):
    half = 300_000
    file = desk.file(f"1,2,{labels[1]}\n1,3,{labels[0]}\n" * half, weight=1)
    out = convert(file, desk.folder / "out")
    resources = {"threads": 1, "folder": lambda: desk.scratch, "check": int, "report": str}
    tracemalloc.start()
    data = open_training(out, labelled=True, context=ReadContext(2**22, **resources))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**21 < data.labels.nbytes
    assert_array_equal(data.labels, np.tile(labels[::-1], half))
    assert_array_equal(data.weights, np.tile([2, 3], half))


def many_values(desk, n_columns=12):
    values = np.char.add("v", (np.arange(4000) % 1900).astype(str))
    rows = "".join(f"{','.join([value] * n_columns)},1\n" for value in values)
    return desk.file(rows, header=False)


def test_too_many_text_values_are_refused_with_a_budget_that_does(desk):
    file = many_values(desk)
    with pytest.raises(ValueError, match="12 text columns") as refusal:
        desk.train(file, memory=2**22)
    needed = int(str(refusal.value).rpartition('="')[2].removesuffix('MiB".')) * 2**20
    assert desk.train(file, memory=needed // 2).X.shape == (4000, 1200)


def test_prediction_counts_no_values_but_those_of_training(desk):
    trained = desk.train(file := many_values(desk))
    opened = desk.predict(file, trained, memory=2**20)
    assert_array_equal(opened.X, trained.X)
    (folder,) = desk.scratch.iterdir()
    vocabularies = RowStore(folder).attributes["table"]["vocabularies"]
    assert max(len(values) for _, values, _ in vocabularies) < 110
