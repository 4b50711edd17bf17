"""scale="auto": calendars, flags of gaps, hashes of text, and row numbers."""

import datetime
import logging
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oocmkl
from oocmkl import MKLClassifier, MKLOneClass, MKLRegressor, Views
from oocmkl.context import open_context
from oocmkl.data import convert, open_prediction, open_training
from oocmkl.data.additions import hash_digits
from oocmkl.data.dataset import with_prepared_columns
from oocmkl.data.read_context import ReadContext
from oocmkl.kernels import RBF, Precomputed

QUICK = {"n_jobs": 1, "normalize": "variance"}


@pytest.fixture
def context():
    with open_context(None, 1) as call:
        yield ReadContext.of(call)


def prepare(X, context):
    return with_prepared_columns(open_training(X, labelled=False, context=context), context)


def rows_of(data):
    rows = data.source.read(0, data.source.shape[0])
    return pd.DataFrame(rows, columns=data.schema.feature_names())


def names_in(estimator):
    return estimator.fitted_model.schema.feature_names()


def untidy(n=360):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "sample": np.arange(n) + 1001,
            "site": [f"s{i}" for i in random.permutation(n) % 120],
            "x": random.normal(size=n),
            "when": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 9000, n), "h"),
            "colour": random.choice(["red", "green"], n),
        }
    )
    frame.loc[frame.x < -0.5, "x"] = np.nan
    frame.loc[::7, "when"] = pd.NaT
    return frame, 1.0 * frame.x.isna().to_numpy()


def test_features_match_pandas(context):
    frame, _ = untidy()
    data = prepare(frame, context)
    rows = rows_of(data)
    assert "sample" not in rows
    assert_allclose(rows["x"], frame.x.fillna(frame.x.mean()))
    assert_array_equal(rows["x:missing"], frame.x.isna())
    assert_array_equal(rows["when:missing"], frame.when.isna())
    assert_array_equal(rows["when:hour"][frame.when.notna()], frame.when.dropna().dt.hour)
    assert_array_equal(rows["colour=red"], frame.colour == "red")
    codes = rows.filter(like="site#")
    assert len(codes.assign(site=frame.site).drop_duplicates()) == 120
    assert len(codes.drop_duplicates()) >= 119
    parts = ["number", "missing", "date", "hour", "weekday", "day_of_year", "missing"]
    assert data.schema.feature_parts() == ["text"] * 64 + parts + ["text"] * 2
    assert data.schema.feature_groups().tolist() == [0] * 64 + [*range(1, 8), 8, 8]
    assert data.schema.format_version == 3


def test_the_digits_of_a_hash_are_as_the_format_says():
    def digits(h):
        h = (h ^ h >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        h = (h ^ h >> 27) * 0x94D049BB133111EB % 2**64
        return [(h >> 32 + 4 * k) % 16 for k in range(4)]

    hashes = [0, 1, 2**31, 2**32 - 1]
    assert hash_digits(np.array(hashes, float)).tolist() == list(map(digits, hashes))


def test_other_spellings_share_a_hash_and_unseen_values_do_not(context):
    frame, _ = untidy()
    data = prepare(frame, context)
    later = frame[:3].assign(site=["s1", "S1", "elsewhere"])
    codes = rows_of(open_prediction(later, data.schema, labelled=False, context=context))
    codes, trained = codes.filter(like="site#").to_numpy(), rows_of(data).filter(like="site#")
    assert_array_equal(codes[:2], trained[frame.site == "s1"][:2])
    assert not codes[2].any()


@pytest.mark.parametrize(("n_unique", "are_novel"), [(0, True), (60, False)])
def test_unseen_values_are_novel_unless_they_are_usual(n_unique, are_novel):
    sites = [f"u{i}" if i < n_unique else f"s{i % 110}" for i in range(440)]
    frame = pd.DataFrame({"site": sites, "x": np.random.default_rng(0).normal(size=440)})
    model = MKLOneClass(nu=0.1, n_jobs=1).fit(frame)
    later = frame[:100].assign(site=[f"new{i}" for i in range(100)])
    assert (model.predict(later) == -1).all() == are_novel


def test_thousands_of_values_are_kept_and_identifiers_are_not(context):
    frame = pd.DataFrame({"shop": [f"s{i % 2500}" for i in range(7500)]})
    data = prepare(frame.assign(key=[f"k{i}" for i in range(7500)]), context)
    data.report_encoding()
    rows = rows_of(data).to_numpy()
    assert rows.shape[1] == 64
    assert_array_equal(rows[:2500], rows[5000:])
    assert len(np.unique(rows, axis=0)) > 2400


def test_flags_are_few_and_a_wild_cell_fills_no_gap(context):
    random = np.random.default_rng(0)
    wide = pd.DataFrame(random.normal(size=(100, 200))).add_prefix("x")
    scattered = wide.mask(random.random(wide.shape) < 0.1)
    assert len(prepare(scattered, context).schema.layouts[0].flagged) == 64
    wide.loc[:19], wide.loc[50, "x3"] = np.nan, 1e6
    rows = rows_of(prepare(wide, context))
    assert rows.shape[1] == 201
    assert rows.x3[0] == pytest.approx(wide.x3.median(), abs=0.1)


@pytest.mark.parametrize(
    ("name", "values", "is_kept"),
    [
        ("id", np.arange(60), False),
        ("id", np.delete(np.arange(62), [5, 40]), False),
        ("n", np.arange(1950, 2010), True),
        ("DayNumber", np.arange(60), True),
        ("n", np.arange(60) * 2, True),
        ("n", np.arange(60) + 0.5, True),
        ("n", np.arange(20), True),
        ("n", np.arange(6000) % 1500, True),
    ],
)
def test_what_is_a_row_number(context, name, values, is_kept):
    frame = pd.DataFrame({name: values, "x": np.sin(values)})
    assert (name in prepare(frame, context).schema.feature_names()) == is_kept
    assert prepare(frame[[name]], context).schema.n_features == 1


def test_kernels_keep_the_columns_that_they_count_on():
    frame, y = untidy(60)
    frame = frame[["sample", "x"]].assign(sample=np.arange(60))

    def names(*kernels, **options):
        return names_in(MKLRegressor(kernels=list(kernels), **QUICK, **options).fit(frame, y))

    assert names(RBF()) == ["x", "x:missing"]
    assert names(RBF(features="sample")) == ["sample", "x", "x:missing"]
    assert names(Precomputed(np.eye(60), features=0)) == ["sample", "x", "x:missing"]
    assert names(RBF(scales=[1, 2])) == names(RBF(), scale="standard") == ["sample", "x"]


@pytest.mark.parametrize("options", [{}, {"n_centers": 40}])
def test_a_model_repeats_its_preparation(tmp_path, options, caplog):
    frame, y = untidy()
    frame.assign(y=y).to_csv(path := tmp_path / "rows.csv", index=False)
    options = {"kernels": [RBF()], "workdir": tmp_path / "job", **options, **QUICK}
    with caplog.at_level(logging.INFO, "oocmkl"):
        model = MKLRegressor(**options).fit(path)
    assert caplog.text.count("running row number") == 1
    assert "commonest" not in caplog.text
    expected = model.predict(frame)
    assert np.corrcoef(expected, y)[0, 1] > 0.8
    model.save(tmp_path / "model")
    resumed = MKLRegressor(**options).fit(path)
    for copy in oocmkl.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), resumed:
        assert_allclose(copy.predict(path), expected, atol=1e-4)


def test_skipped_views_may_have_flags_and_row_numbers():
    frame, y = untidy(90)
    lab = pd.DataFrame(np.random.default_rng(1).normal(size=(90, 5))).add_prefix("g")
    lab.loc[:19] = np.nan
    views = Views({"clinic": frame[["sample", "x", "when"]], "lab": lab})
    model = MKLClassifier(kernels=None, missing_views="skip", **QUICK).fit(views, y)
    assert sum(name.startswith("lab/") for name in names_in(model)) == 6
    assert model.score(views, y) > 0.9


def clock_table(form, folder):
    seconds = np.arange(0, 86400, 37)
    times = [datetime.time(s // 3600, s // 60 % 60, s % 60) for s in seconds.tolist()]
    columns = {"at": [None, *times], "y": np.arange(len(times) + 1) % 2}
    if form in ("arrow", "parquet"):
        pq.write_table(table := pa.table(columns), folder / "a.parquet")
        return (table if form == "arrow" else folder / "a.parquet"), seconds
    if form == "objects":
        return pd.DataFrame(columns), seconds
    spelled = [None, *(time.strftime("%I:%M:%S %p").lstrip("0") for time in times)]
    (frame := pd.DataFrame(columns | {"at": spelled})).to_csv(folder / "a.csv", index=False)
    if form == "store":
        return convert(folder / "a.csv", folder / "rows"), seconds
    return (frame if form == "strings" else folder / "a.csv"), seconds


@pytest.mark.parametrize("form", ["objects", "strings", "arrow", "parquet", "csv", "store"])
def test_clock_times_are_hours(context, tmp_path, form):
    X, seconds = clock_table(form, tmp_path)
    data = prepare(X, context)
    assert_allclose(rows_of(data)["at"][1:], seconds / 3600)
    later = pd.DataFrame({"at": ["08:30", "8:30 pm", "12:15 AM"], "y": 0})
    later = later[data.schema.input_names]
    rows = rows_of(open_prediction(later, data.schema, labelled=False, context=context))
    assert rows["at"].tolist() == [8.5, 20.5, 0.25]


def test_what_only_looks_like_a_clock_stays_text(context):
    frame = pd.DataFrame({"titre": ["1:20", "1:40", "1:80"] * 2, "slot": ["08:00", "09:00"] * 3})
    names = prepare(frame.astype({"slot": "category"}), context).schema.feature_names()
    assert names == ["titre=1:20", "titre=1:40", "titre=1:80", "slot=08:00", "slot=09:00"]


def test_a_model_and_a_job_that_read_clocks_as_text_go_on_doing_so(context, tmp_path):
    frame = pd.DataFrame({"at": ["08:00", "09:30", "17:00"] * 10, "y": [0, 1, 0] * 10})
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    model = MKLClassifier(scale="standard", workdir=tmp_path / "job", **QUICK).fit(path)
    assert names_in(model) == ["at=08:00", "at=09:30", "at=17:00"]
    assert model.score(frame[["at"]], frame.y) == 1
    with open_context(None, 1, tmp_path / "job") as call:
        data = open_training(path, labelled=True, context=context, workdir=call.workdir)
    assert data.schema.feature_names() == names_in(model)


def test_a_cluster_prepares_the_same_columns(context, tmp_path):
    from distributed import Client

    frame, y = untidy()
    frame = frame.assign(at=[f"{i % 24}:30" for i in range(len(y))])
    for part, start in enumerate(range(0, len(y), 20)):
        frame.assign(y=y)[start : start + 20].to_parquet(tmp_path / f"{part:02}.parquet")
    options = {"kernels": [RBF()], "n_centers": 20, **QUICK}
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None):
        model = MKLRegressor(**options).fit(tmp_path)
    assert names_in(model) == prepare(frame, context).schema.feature_names()
    assert model.score(frame, y) > 0.3


def test_a_search_for_bins_leaves_out_a_row_number():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 2)), columns=["a", "b"])
    y = np.arange(3000) >= 1500
    table = table.assign(sample_id=np.arange(3000) + 1001, a=table["a"] + y)
    model = MKLClassifier("binned").fit(table, y)
    assert not any("sample_id" in name for name in model.kernel_names_)
    assert 0.62 < model.score(table.assign(sample_id=9000), y) < 0.8


def test_starting_weights_fit_the_default_bank_of_a_table_with_dates():
    table = pd.DataFrame({"x": np.sin(np.arange(80)), "day": pd.date_range("2024", periods=80)})
    model = MKLClassifier(init=[1, 1, 1, 1]).fit(table, table["x"] > 0)
    assert model.kernel_weights_.shape == (4,)


@pytest.mark.parametrize(
    ("place", "line", "cause"),
    [(40, "Total,187,,", "line 42.*Total"), (0, "12:48,about 8,north,no", "line 2.*about 8")],
)
def test_a_stray_word_among_times_costs_no_column_and_no_row(place, line, cause, tmp_path):
    lines = [f"{k % 24:02}:{k:02},{k / 7:.2f},north,{'yes' if k % 2 else 'no'}" for k in range(40)]
    lines.insert(place, line)
    (path := tmp_path / "doses.csv").write_text("\n".join(["start,dose,site,label", *lines]))
    with pytest.raises(ValueError, match=cause):
        MKLClassifier().fit(path)
