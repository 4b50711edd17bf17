"""Open what the user brings, for training or for prediction."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oocmkl.data.schema import Layout, Schema
from oocmkl.storage.sources import Source, as_source


@dataclass(frozen=True)
class Dataset:
    """Numeric rows, with the labels and weights that came with them."""

    source: Source
    schema: Schema
    labels: np.ndarray | None = None
    weights: np.ndarray | None = None


def open_training(
    X: Any,
    *,
    labelled: bool,
    memory: int,
    threads: int,
    folder: Callable[[], Path],
    check: Callable[[], None],
    report: Callable[[str], None],
) -> Dataset:
    """Open X and learn its schema."""
    source = as_source(X)
    return Dataset(source, Schema([Layout(source.shape[1])]))


def open_prediction(
    X: Any,
    schema: Schema,
    *,
    labelled: bool,
    memory: int,
    threads: int,
    folder: Callable[[], Path],
    check: Callable[[], None],
    report: Callable[[str], None],
    owner: str = "the model",
) -> Dataset:
    """Open X and encode it as the training data was."""
    source = as_source(X)
    if source.shape[1] != schema.n_inputs:
        raise ValueError(
            f"X has {source.shape[1]} features, but {owner} is expecting "
            f"{schema.n_inputs} features as input."
        )
    return Dataset(source, schema)
