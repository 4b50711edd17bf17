"""An order of the rows in which neighbours in space are neighbours on disk: a kd-tree's leaves."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from oocmkl.runtime.compiled import compiled, inlined

# Rows in a leaf: well under a tile, since tiles do not start where leaves do.
LEAF = 32

# A node's split is chosen from at most this many of its rows.
MOST_INSPECTED = 512


class Tree(NamedTuple):
    feature: np.ndarray  # -1 at a leaf
    threshold: np.ndarray
    child: np.ndarray  # the left one; the right one follows it
    start: np.ndarray  # the node's rows in the sample's final order
    stop: np.ndarray


@inlined
def _choose_split(X: np.ndarray, index: np.ndarray, work: np.ndarray) -> tuple[int, float]:
    """The widest feature, so that a binary one is soon constant; the variance breaks ties."""
    low, high, total, square = work[0], work[1], work[2], work[3]
    stride = max(1, len(index) // min(MOST_INSPECTED, max(LEAF, len(index) // 8)))
    origin, count = X[index[0]], 0
    work[:] = 0
    for i in range(0, len(index), stride):
        row = X[index[i]]
        count += 1
        for j in range(len(row)):
            x = row[j] - origin[j]
            low[j], high[j] = min(low[j], x), max(high[j], x)
            total[j] += x
            square[j] += x * x
    best, feature, threshold = 0.0, -1, 0.0
    for j in range(len(origin)):
        mean = total[j] / count
        score = (high[j] - low[j]) ** 2 + 4 * (square[j] / count - mean * mean)
        if score > best and high[j] > low[j]:
            best, feature, threshold = score, j, origin[j] + (low[j] + high[j] + 2 * mean) / 4
    return feature, threshold


@compiled
def _grow(X: np.ndarray, index: np.ndarray, tree: Tree, work: np.ndarray) -> None:
    tree.start[0], tree.stop[0] = 0, len(X)
    node, used = 0, 1
    while node < used:
        start, stop = tree.start[node], tree.stop[node]
        if stop - start > LEAF and used + 2 <= len(tree.feature):
            feature, threshold = _choose_split(X, index[start:stop], work)
            middle = start
            for i in range(start, stop if feature >= 0 else start):
                if X[index[i], feature] <= threshold:
                    index[i], index[middle] = index[middle], index[i]
                    middle += 1
            if start < middle < stop:
                tree.feature[node], tree.threshold[node], tree.child[node] = (
                    feature,
                    threshold,
                    used,
                )
                tree.start[used], tree.stop[used] = start, middle
                tree.start[used + 1], tree.stop[used + 1] = middle, stop
                used += 2
        node += 1


@compiled
def _place(X: np.ndarray, tree: Tree, places: np.ndarray) -> None:
    for i in range(len(X)):
        node = 0
        while tree.feature[node] >= 0:
            node = tree.child[node] + (X[i, tree.feature[node]] > tree.threshold[node])
        places[i] = tree.start[node]


def spatial_order(sample: np.ndarray, blocks: Iterable[np.ndarray]) -> np.ndarray:
    """The order of the rows of all `blocks`, by a tree grown on a sample of them."""
    sample, size = np.require(sample, np.float32, ("C", "W")), len(sample) // 3 + 1
    tree = Tree(np.full(size, -1), np.empty(size), *np.empty((3, size), np.int64))
    _grow(sample, np.arange(len(sample)), tree, np.empty((4, sample.shape[1]), np.float32))
    del sample
    places = []
    for block in blocks:
        places.append(np.empty(len(block), np.int64))
        _place(np.require(block, np.float32, ("C", "W")), tree, places[-1])
    return np.argsort(np.concatenate(places), kind="stable")
