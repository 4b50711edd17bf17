"""Fits at several values of C and p, each of which starts from the last."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from oocmkl.model.base import Model
from oocmkl.model_selection.journal import Journal
from oocmkl.model_selection.samples import Labelled
from oocmkl.model_selection.study import Study, Unfinished, is_unfinished
from oocmkl.training.settings import Settings


def grid(settings: Settings, costs: Any, norms: Any) -> list[Settings]:
    """Each C and, within it, each p. None stands for the one that `settings` has."""
    costs = [settings.C] if costs is None else np.atleast_1d(costs).tolist()
    norms = [settings.p] if norms is None else np.atleast_1d(norms).tolist()
    if not (costs and norms):
        raise ValueError("C and p must each hold at least one value.")
    return [replace(settings, C=cost, p=norm) for cost, norm in product(costs, norms)]


def models(study: Study, points: Sequence[Settings]) -> Generator[Model, None, None]:
    """A model for each point. After a stop, the rest are unfinished too."""
    return _models(study, points, _journal(study))


def held_out_values(
    study: Study, points: Sequence[Settings], held: Labelled
) -> Generator[np.ndarray, None, None]:
    """The decision values (rows, tasks) that each point's model gives to `held`."""
    journal, rows = _journal(study), held.rows
    assert rows is not None
    # A validation file may change between two calls, so its values are not kept.
    if journal is None or held.X is not None:
        yield from _predicted(study, points, held, journal)
        return
    # The journal has every held-out row, since a job may resume with another budget and sample.
    all_rows = rows if held.drawn_from is None else held.drawn_from
    if any(journal.values(point, all_rows) is None for point in points):
        path = _predicted(study, points, replace(held, rows=all_rows), journal)
        for point, values in zip(points, path, strict=True):
            journal.keep_values(point, all_rows, values)
    for point in points:
        journal.forget_model(point)
        kept = journal.values(point, all_rows)
        assert kept is not None
        yield kept[all_rows.searchsorted(rows)]


def _journal(study: Study) -> Journal | None:
    return None if study.settings.workdir is None else Journal(study)


def _predicted(
    study: Study, points: Sequence[Settings], held: Labelled, journal: Journal | None
) -> Generator[np.ndarray, None, None]:
    with closing(_models(study, points, journal)) as path:
        for point, model in zip(points, path, strict=True):
            if is_unfinished(model):
                raise Unfinished(model, point)
            yield study.values(model, held)


def _models(
    study: Study, points: Sequence[Settings], journal: Journal | None
) -> Generator[Model, None, None]:
    if journal is None:
        yield from study.fit(points)
        return
    last = None
    for point in points:  # A checkpoint holds one problem, so each point is a job of its own.
        if (model := journal.model(point)) is None:
            (model,) = study.fit([replace(point, workdir=journal.workdir(point))], last)
            if not is_unfinished(model):
                journal.keep_model(point, model)
        last = model, point
        yield model
