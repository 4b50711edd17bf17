"""Held-out rows. A fold is left out by a weight of zero, so no row is copied or read again."""

from typing import Any

import numpy as np

from oocmkl.cli.inputs import Labelled
from oocmkl.cli.process import note


def held_out_masks(data: Labelled, classify: bool, count: int, seed: int) -> list[np.ndarray]:
    """Shuffled folds. Each class is spread evenly over them, so that every fit sees them all."""
    rows = np.arange(len(data.y)) if data.weights is None else np.flatnonzero(data.weights)
    rows = np.random.default_rng(seed).permutation(rows)
    if classify:
        _, codes, sizes = np.unique(data.y[rows], return_inverse=True, return_counts=True)
        if alone := int((sizes == 1).sum()):
            note(f"{alone} row(s), each the only one of its class, are never held out.")
        order = np.argsort(codes, kind="stable")
        rows = rows[order][sizes[codes[order]] > 1]
    if len(rows) < count * (1 if classify else 2):  # One row has no R².
        raise ValueError(f"{len(rows)} row(s) can be held out, which is too few for {count} folds.")
    fold_of = np.full(len(data.y), -1, np.int16)
    fold_of[rows] = np.arange(len(rows)) % count
    return [fold_of == fold for fold in range(count)]


def weights_without(data: Labelled, held: np.ndarray) -> np.ndarray:
    return np.where(held, 0.0, 1.0 if data.weights is None else data.weights)


def weights_of(data: Labelled, held: np.ndarray) -> np.ndarray:
    return np.ones(held.sum()) if data.weights is None else data.weights[held]


def decision_values(estimator: Any, data: Labelled, held: np.ndarray) -> np.ndarray:
    parts, done = [], 0
    for values, _, _ in estimator._stream(data.X):
        parts.append(values[held[done : done + len(values)]])
        done += len(values)
    return np.concatenate(parts)
