"""Shards whose rows are read by a cluster's workers."""

import operator

import numpy as np
import pandas as pd

from oocmkl import DataFile
from oocmkl.context import open_context
from oocmkl.data.cells import value_hash
from oocmkl.training.cluster.shards import ClusterShards, open_remote_inputs
from oocmkl.training.prepare.shards import Shard
from tests.clusters import distributed, two_workers


def test_workers_read_a_remote_tables_columns_before_encoding(tmp_path):
    rows = np.arange(300)
    numbers, cities = np.where(rows % 7, rows, np.nan), np.array(["Lima", "Oslo", "Rome"])[rows % 3]
    frame = pd.DataFrame({"a": numbers, "city": cities, "y": rows % 2})
    frame.to_parquet(path := tmp_path / "table.parquet", row_group_size=100, index=False)
    with (
        two_workers(600 << 20) as cluster,
        distributed.Client(cluster) as client,
        open_context(64 << 20, 1) as context,
    ):
        data, _, _ = open_remote_inputs(DataFile(path, label="y"), None, None, context)
        whole = Shard.of(data.columns, data.labels, None, context.check)
        shards = ClusterShards(whole, client, context)
        blocks = shards.fold(lambda shard: [shard.X.read(0, len(shard))], operator.add)
    assert [len(block) for block in blocks] == [100, 100, 100]
    read_numbers, codes = np.vstack(blocks).T
    np.testing.assert_array_equal(read_numbers, numbers)
    assert codes.tolist() == list(map(value_hash, cities))
