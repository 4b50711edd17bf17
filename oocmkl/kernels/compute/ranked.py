"""A family that reads its columns by their ranks."""

from dataclasses import dataclass

import numpy as np

from oocmkl.kernels.column_maps import ColumnMap
from oocmkl.kernels.compute.batch import Batch, dense
from oocmkl.kernels.compute.profiles import Sink
from oocmkl.kernels.compute.tiled import TiledPart
from oocmkl.kernels.compute.tiles import Tiles, pack


@dataclass(frozen=True)
class RankedPart:
    """Rows are mapped as they are packed, so a pair of them costs what it does in any tile."""

    tiled: TiledPart
    column_map: ColumnMap
    cost: float
    row_bytes: int
    most_columns: int

    def pack(self, batch: Batch) -> Tiles:
        return pack(self.column_map(dense(batch.columns(self.tiled.columns))))

    def add(
        self, rows: Tiles, columns: Tiles, sink: Sink, out: np.ndarray, totals: np.ndarray
    ) -> None:
        self.tiled.add(rows, columns, sink, out, totals)

    def add_diagonal(self, rows: Tiles, sink: Sink, out: np.ndarray) -> None:
        self.tiled.add_diagonal(rows, sink, out)
