"""Whether a US flight of 2001 arrived late: a large and noisy problem with natural views."""

from pathlib import Path

import numpy as np

from tools.datasets import z_scores
from tools.problems import Group, Problem

DAY, WEEKDAY, HOUR, DISTANCE = [0], [1], [2], [3]
ORIGIN, DESTINATION = [4, 5], [6, 7]

KERNELS = [
    Group((8,), columns=HOUR),
    Group((1000,), columns=DAY),
    Group((2,), columns=WEEKDAY + HOUR),
    Group((4,), columns=ORIGIN + DESTINATION),
    Group((8,), columns=DAY + ORIGIN),
    Group((8,), columns=DAY + DESTINATION),
    Group((2,), columns=HOUR + ORIGIN + DESTINATION),
    Group((0.25,)),
]

TEST_ROWS = 75_000


def flights(folder: Path, n_rows: int) -> Problem:
    import pandas as pd

    table = pd.read_parquet(folder / "flights.parquet").sample(n_rows + TEST_ROWS, random_state=0)
    positions, clock = pd.read_csv(folder / "airports.csv.gz", index_col="iata"), table["date"].dt
    columns = [clock.dayofyear, clock.dayofweek, clock.hour + clock.minute / 60, table["distance"]]
    columns += [positions.loc[table["origin"]], positions.loc[table["destination"]]]
    X, y = z_scores(np.column_stack(columns)), np.where(table["delay"] > 0, 1, -1)
    return Problem(X[:n_rows], y[:n_rows], KERNELS, C=1, p=2, test=(X[n_rows:], y[n_rows:]))
