"""LightGBM, and XGBoost in its external-memory mode, on the first rows of a table of clicks.

Both get the text as categories. Their histograms have a bin for each value, so only a column's most
frequent values are kept, and the others are missing.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tools.clicks import TEXT

LEAVES, RATE = 255, 0.1

# A model's predictions for coded rows, and its number of trees.
Fitted = tuple[Callable[[np.ndarray], Any], int]


@dataclass(frozen=True)
class CodedRows:
    path: Path
    n_rows: int
    most_categories: int

    @cached_property
    def _kept(self) -> dict[str, pa.Array]:
        first, kept = pq.ParquetFile(self.path).read_row_group(0), {}
        for column in TEXT:
            values, counts = pc.value_counts(first[column]).flatten()
            kept[column] = values.take(np.argsort(-counts.to_numpy())[: self.most_categories])
        return kept

    def coded(self, table: pa.Table) -> np.ndarray:
        columns = [
            pc.index_in(table[name], self._kept[name]) if name in TEXT else table[name]
            for name in table.column_names
        ]
        return np.stack([pc.cast(column, pa.float32()).to_numpy() for column in columns], axis=1)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        file, left = pq.ParquetFile(self.path), self.n_rows
        for group in range(file.num_row_groups):
            table = file.read_row_group(group).slice(0, left)
            yield self.coded(table.drop_columns("clicked")), table["clicked"].to_numpy()
            if not (left := left - len(table)):
                return


def lightgbm(rows: CodedRows, most_trees: int, deadline: float) -> Fitted:
    import lightgbm as lgb

    blocks, labels = zip(*rows, strict=True)
    data = lgb.Dataset(
        list(blocks), np.concatenate(labels), categorical_feature=list(range(len(TEXT)))
    )
    del blocks  # The Dataset frees them once it has binned them.
    settings = {"objective": "binary", "num_leaves": LEAVES, "learning_rate": RATE, "verbose": -1}
    booster = lgb.Booster(settings | {"force_col_wise": True}, data)
    for _ in range(most_trees):
        if booster.update() or time.monotonic() > deadline:
            break
    return booster.predict, booster.num_trees()


def xgboost(rows: CodedRows, most_trees: int, deadline: float) -> Fitted:
    import xgboost as xgb

    def types(X: np.ndarray) -> list[str]:
        return ["c" if j < len(TEXT) else "q" for j in range(X.shape[1])]

    class Batches(xgb.DataIter):
        _left: Iterator[tuple[np.ndarray, np.ndarray]] = iter(rows)

        def reset(self) -> None:
            self._left = iter(rows)

        def next(self, input_data: Any) -> bool:
            if (batch := next(self._left, None)) is not None:
                input_data(data=batch[0], label=batch[1], feature_types=types(batch[0]))
            return batch is not None

    settings = {"objective": "binary:logistic", "eta": RATE, "max_depth": 8}
    with tempfile.TemporaryDirectory() as folder:
        batches = Batches(cache_prefix=f"{folder}/cache")
        data = xgb.ExtMemQuantileDMatrix(batches, enable_categorical=True)
        booster = xgb.Booster(settings, [data])
        for number in range(most_trees):
            booster.update(data, number)
            if time.monotonic() > deadline:
                break
        booster = booster.copy()  # which holds no page of the folder
        del data
    return booster.inplace_predict, booster.num_boosted_rounds()


TREES = {"LightGBM": lightgbm, "XGBoost": xgboost}
