"""Text as `Dataset.columns` gives it, and the remarks that concern only the encoded rows."""

from dataclasses import replace
from zlib import crc32

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from oocmkl.data import DataFile, convert, open_prediction, open_training
from oocmkl.data.cells import category, value_hash
from oocmkl.data.read_context import ReadContext
from oocmkl.data.table import MOST_VALUES, TableSummary
from oocmkl.storage.rows.store import RowStore, RowWriter

USERS = [f"user{k}" for k in np.random.default_rng(0).integers(5000, size=9000)]
FRAME = pd.DataFrame({"user": [*USERS, None, "?"]})
HASHES = np.array([*(crc32(user.encode()) for user in USERS), np.nan, np.nan])


@pytest.fixture
def remarks():
    return []


@pytest.fixture
def context(tmp_path, remarks):
    return ReadContext(2**26, 2, lambda: tmp_path / "scratch", lambda: None, remarks.append)


def first_column(data):
    return data.columns.read(0, data.columns.shape[0])[:, 0]


def test_the_hash_is_part_of_the_model_format():
    hashes = {"Oslo": 2697009436, "2": 4117811564, "?": 0, "NA": 0}
    assert {value: value_hash(value) for value in hashes} == hashes
    for plain, spellings in {"2.0": ["2", "02", "2e0"], "true": ["TRUE"], "é": ["'é'"]}.items():
        assert set(map(value_hash, spellings)) == {crc32(plain.encode())}


@pytest.mark.parametrize("form", ["frame", "categories", "arrow", "csv", "parquet", "store"])
def test_every_value_has_its_hash_in_training_and_in_prediction(form, context, remarks, tmp_path):
    FRAME.assign(size=1).to_csv(tmp_path / "rows.csv", index=False)
    FRAME.assign(size=1).to_parquet(tmp_path / "rows.parquet", row_group_size=4000)
    X = {
        "frame": lambda: FRAME.assign(size=1),
        "categories": lambda: FRAME.astype("category").assign(size=1),
        "arrow": lambda: pa.table(FRAME.assign(size=1)),
        "csv": lambda: tmp_path / "rows.csv",
        "parquet": lambda: tmp_path / "rows.parquet",
        "store": lambda: convert(tmp_path / "rows.parquet", tmp_path / "rows.zarr", labelled=False),
    }[form]()
    assert_array_equal(first_column(open_training(X, labelled=False, context=context)), HASHES)
    for known in (USERS[:3] * 2, USERS[:50]):  # With categories, and left out as identifiers.
        few = open_training(
            pd.DataFrame({"user": known, "size": 1}), labelled=False, context=context
        )
        later = open_prediction(X, few.schema, labelled=False, context=context)
        assert_array_equal(first_column(later), HASHES)
    assert remarks == []


def test_a_store_without_hashes_opens_with_a_remark(context, remarks, tmp_path):
    FRAME.to_parquet(tmp_path / "rows.parquet")
    store = RowStore(convert(tmp_path / "rows.parquet", tmp_path / "new.zarr", labelled=False))
    assert store.attributes["version"] == 2
    codes = np.maximum(store.read(0, len(FRAME)), -1)
    writer = RowWriter(tmp_path / "old.zarr", 1, np.float64, sparse=False)
    writer.append(codes)
    writer.finish(store.attributes | {"version": 1})
    data = open_training(tmp_path / "old.zarr", labelled=False, context=context)
    assert remarks == []
    assert_array_equal(first_column(data), np.where(codes[:, 0] == -1, 1, HASHES))
    assert len(remarks) == 1
    assert f"first {MOST_VALUES:,} count as one" in remarks[0]


def test_only_the_encoded_rows_need_a_usable_feature(context):
    data = open_training(FRAME, labelled=False, context=context)
    assert_array_equal(first_column(data), HASHES)
    with pytest.raises(ValueError, match="no usable features"):
        data.report_encoding()


def test_the_encoding_is_reported_once_for_all_copies(context, remarks):
    frame = pd.DataFrame({"city": ["Oslo", "Rome"], "day": pd.to_datetime(["2020-01-01", None])})
    data = open_training(frame, labelled=False, calendar=True, context=context)
    first_column(data)
    assert remarks == []
    replace(data).report_encoding()
    data.report_encoding()
    assert len(remarks) == len(set(remarks)) == 4


def test_only_the_encoded_rows_refuse_nan_after_training_on_an_array(context):
    schema = open_training(np.eye(2), labelled=False, context=context).schema
    data = open_prediction(pd.DataFrame([[np.nan, 1]]), schema, labelled=False, context=context)
    assert_array_equal(first_column(data), [np.nan])
    with pytest.raises(ValueError, match="no value to fill"):
        data.report_encoding()


@pytest.mark.parametrize("dtype", [pa.string(), pa.string_view(), "dictionary", object, "str"])
def test_odd_spellings_get_the_same_hash_in_compiled_code(dtype, context):
    rng = np.random.default_rng(0)
    letters = [*"000123459.+-eE' \t_anNé\u0301\u2212\uff11", "inf", "TruE", "NA", "x" * 99]
    odd = ["".join(rng.choice(letters, size)) for size in rng.integers(6, size=12_000)]
    words = [*USERS, None, *odd, "1" * 15, "0" * 15, "01" * 8, "-Infinity", "null", "FALSE", None]
    if dtype is object or str(dtype) == "str":
        X = pd.DataFrame({"word": pd.Series(words, dtype=dtype)})
    elif dtype == "dictionary":
        X = pa.table({"word": pa.array(words).dictionary_encode()})
    else:
        X = pa.table({"word": pa.array(["cut off", *words], dtype)[1:]})
    expected = [value_hash(category(word)) or np.nan for word in words]
    assert_array_equal(first_column(open_training(X, labelled=False, context=context)), expected)


def test_whole_numbers_as_text_have_the_hash_of_their_spelling(context, tmp_path):
    numbers = np.random.default_rng(0).integers(-100, 10**6, 12_000)
    pd.DataFrame({"user": numbers}).to_parquet(tmp_path / "rows.parquet")
    file = DataFile(tmp_path / "rows.parquet", categorical=["user"])
    data = open_training(file, labelled=False, context=context)
    assert_array_equal(first_column(data), [crc32(b"%d.0" % number) for number in numbers])


@pytest.mark.parametrize("width", [1, 2, 3, 40])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_column_sums_keep_their_last_digit(width, missing):
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((20_000, width)) < missing, np.nan, rng.random((20_000, width)))
    table = TableSummary(width, sums=np.zeros(width), missing=np.zeros(width, int))
    table.add_numbers(rows)
    assert_array_equal(table.sums, rows.sum(axis=0, where=np.isfinite(rows)))
    assert_array_equal(table.missing, np.isnan(rows).sum(axis=0))


def test_a_csv_file_keeps_its_rules_once_the_values_are_no_longer_counted(context, tmp_path):
    words = [*USERS, " spaced ", "é", "007", "1e3", "NA", "TRUE"] * 8
    lines = ["user,day", *(f"{word},2020-01-01" for word in words)]
    (tmp_path / "rows.csv").write_text("\n".join(lines * 2), encoding="utf-8")
    data = open_training(
        tmp_path / "rows.csv", labelled=False, context=replace(context, memory=2**23)
    )
    assert_array_equal(first_column(data), [value_hash(w.strip()) or np.nan for w in words] * 2)
