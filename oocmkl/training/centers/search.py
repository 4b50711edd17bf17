"""The pilot fits that come before the choice of centres, as a `Run` that can stop and resume."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.model.description import describe
from oocmkl.training.centers import saved_state
from oocmkl.training.centers.problem import CenterProblem
from oocmkl.training.centers.run import CenterStatus
from oocmkl.training.centers.solving import Centers, Pilot
from oocmkl.training.job.run import Run, Status
from oocmkl.training.settings import Settings


class CenterSearch(Run):
    """Small fits on the sample that choose the kernels. A stop yields the best one's model."""

    layout, sweeps = saved_state.SEARCH, 0

    def __init__(self, problem: CenterProblem, settings: Settings, context: Context) -> None:
        self.problem, self.settings, self.context = problem, settings, context
        self.pilot: Pilot | None = None
        self._best: dict[str, np.ndarray] = {}
        self._best_objective, self._has_worked = np.inf, False

    @property
    @abstractmethod
    def finished(self) -> bool:
        """Whether only the choice of centres is left."""

    @abstractmethod
    def decide(self) -> None:
        """Take in the finished pilot, or begin the next. If interrupted, it has changed nothing."""

    @abstractmethod
    def choose(self) -> Centers: ...

    @abstractmethod
    def new_pilot(self, centers: Centers, tol: float) -> Pilot: ...

    @abstractmethod
    def progress(self) -> dict[str, np.ndarray]:
        """All that the decisions depend on, apart from the pilot."""

    @abstractmethod
    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """The reverse of `progress`."""

    def step(self) -> None:
        self._has_worked = True
        if (pilot := self.pilot) is None or pilot.finished:
            self.decide()
            return
        pilot.solver.step()
        if pilot.finished and pilot.objective < self._best_objective:
            self._best, self._best_objective = self._model_arrays(pilot), pilot.objective

    def result(self) -> Centers:
        """The choice cannot be resumed, so a call that begins with it ignores the deadline."""
        with nullcontext() if self._has_worked else self.context.past_deadline():
            self.context.check()
            return self.choose()

    def halt(self) -> None:
        """Nothing runs between two steps."""

    def _model_arrays(self, pilot: Pilot) -> dict[str, np.ndarray]:
        with self.context.unstoppable():
            a = pilot.coefficients()
        a[:, -1] += self.problem.labels.offset
        state = saved_state.of_state(pilot.state)
        return saved_state.of_centers(pilot.centers) | state | {"coefficients": a}

    def _constant_pilot(self) -> Pilot:
        """A pilot that has not begun, and so predicts the best constant."""
        varying, product = ~self.problem.constant, self.settings.form.product
        kernel = np.array([0 if product else varying.argmax()])
        factors = varying / varying.sum() if product else None
        centers = Centers.at(self.problem, kernel, [np.zeros(1, np.int64)], factors)
        return self.new_pilot(centers, self.settings.tol)

    def arrays(self) -> dict[str, np.ndarray]:
        model = self._best or self._model_arrays(self.pilot or self._constant_pilot())
        arrays = model | self.progress() | {"search.objective": np.asarray(self._best_objective)}
        if (pilot := self.pilot) is None:
            return arrays
        in_hand = saved_state.of_centers(pilot.centers) | saved_state.of_state(pilot.state)
        in_hand |= {"tol": np.asarray(pilot.settings.tol), "rows": np.asarray(pilot.design.n_rows)}
        return arrays | {f"pilot.{name}": values for name, values in in_hand.items()}

    def centers_in(self, arrays: Mapping[str, np.ndarray]) -> Centers:
        header, description = describe(self.problem.description, None)
        return saved_state.centers_in(header, {**description, **arrays})

    def resume(self, layout: Any, arrays: Mapping[str, np.ndarray]) -> None:
        self.restore(arrays)
        self._best_objective = float(arrays["search.objective"])
        if self._best_objective < np.inf:
            self._best = saved_state.model_arrays_in(arrays)
        in_hand = {k.removeprefix("pilot."): v for k, v in arrays.items() if k.startswith("pilot.")}
        if not in_hand:
            return
        centers = self.centers_in(in_hand)
        self.pilot = pilot = self.new_pilot(centers, float(in_hand["tol"]))
        state = saved_state.state_in(in_hand)
        if in_hand["rows"] == pilot.design.n_rows:
            pilot.state = state
        else:  # Another budget has drawn another sample.
            pilot.start_from(state.groups)

    def status(self) -> Status:
        status = CenterStatus(self.problem.labels.n_weighted, len(self.problem.constant))
        if (pilot := self.pilot) is None:
            return status
        centers, rows = len(pilot.centers.numbers), pilot.design.n_rows
        return replace(status, support_vectors=centers, stage_rows=rows, swept=pilot.state.done)
