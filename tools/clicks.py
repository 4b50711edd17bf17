"""A generated table of clicks: three text columns, three numbers and a label.

The users have a million values. The label is noisy, and depends on each category and on pairs of
columns. A row takes 93 bytes as an Arrow table, strings included.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from oocmkl.runtime.spans import spans

# For each text column, the number of its values and their form.
TEXT = {
    "user": (1_000_000, "member-{:08}@mail.example.com"),
    "page": (2000, "/catalogue/products/{:04}"),
    "city": (60, "district-{:03}"),
}
GROUP_ROWS, GROUPS_AT_ONCE, TEST_ROWS = 250_000, 8, 200_000


@cache
def _categories(column: str) -> tuple[pa.Array, np.ndarray]:
    """A text column's values, and the effect of each."""
    count, form = TEXT[column]
    effects = np.random.default_rng(count).standard_normal(count, np.float32)
    return pa.array(map(form.format, range(count)), pa.string()), effects


def clicks(count: int, seed: int) -> tuple[pa.Table, np.ndarray]:
    """Rows, and their true log-odds. A column's first values are its most frequent."""
    random, columns, effects = np.random.default_rng(seed), {}, []
    for column in TEXT:
        values, effect_of = _categories(column)
        codes = (len(values) * random.random(count) ** 2).astype(np.int32)
        columns[column] = values.take(codes)
        effects.append(effect_of[codes])
    user, page, city = effects
    hour = 24 * random.random(count, np.float32)
    price, age = random.standard_normal((2, count), np.float32)
    odds = 0.5 * user + 0.5 * page + 0.6 * np.sin(hour * (np.pi / 12) + 2 * city)
    odds += 0.6 * np.tanh(price * age) + 0.3 * city * np.tanh(price) - 0.5
    clicked = (random.random(count, np.float32) * (1 + np.exp(-odds)) < 1).astype(np.int8)
    columns |= {"hour": hour, "price": np.exp(price), "age": 40 + 8 * age, "clicked": clicked}
    return pa.table(columns), odds


def held_out() -> tuple[pa.Table, np.ndarray, np.ndarray]:
    """Rows that no file has, with their labels and their true log-odds."""
    table, odds = clicks(TEST_ROWS, 0)
    return table.drop_columns("clicked"), table["clicked"].to_numpy(), odds


def table_bytes(n_rows: int) -> int:
    """The size in memory. Each column's strings are equally long."""
    return n_rows * clicks(1000, 0)[0].nbytes // 1000


def write(path: Path, n_rows: int) -> None:
    def group(span: slice) -> pa.Table:
        return clicks(span.stop - span.start, span.start + 1)[0]

    groups, schema = list(spans(n_rows, GROUP_ROWS)), clicks(1, 0)[0].schema
    options = {"use_dictionary": ["page", "city"], "write_statistics": False}
    with pq.ParquetWriter(path, schema, **options) as writer, ThreadPoolExecutor(1) as pool:
        for some in spans(len(groups), GROUPS_AT_ONCE):
            for table in pool.map(group, groups[some]):
                writer.write_table(table)
