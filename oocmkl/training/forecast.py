"""What a fit would need, from a sample of its rows."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.runtime.budget import format_size
from oocmkl.training.job.trainer import Trainer
from oocmkl.training.methods import METHODS, trainer_for
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.shards import OneShard
from oocmkl.training.prepare.survey import Inputs, Survey
from oocmkl.training.settings import Settings

# A plan suggests pairs if they would take at most this share of the time, and save so many seconds.
PAIRS_SHARE, LEAST_SAVED = 1 / 3, 10
# From so many rows, the plan of another method shows the time on binned kernels too.
LARGE_TABLE_ROWS = 100_000
# A quicker choice of kernels gets no line.
LEAST_SHOWN_SECONDS = 0.1


@dataclass(frozen=True)
class Plan:
    """Sizes are upper bounds, in bytes."""

    rows: int
    features: int
    kernels: int
    tasks: int
    dtype: str
    threads: int
    store: bool  # whether kernel blocks are kept in Zarr, and not recomputed
    rows_on_disk: bool
    memory_budget: int
    memory: int
    disk: int
    pass_seconds: float  # every row against every row, or against every centre
    model_bytes: int  # if every row is a support vector
    # Both solvers' rough times. The sizes above are those of the one that the fit would use.
    on_centers: bool = False
    centers: int = 0
    exact_seconds: float = 0.0  # if most rows become support vectors
    centers_seconds: float = 0.0
    ovo_seconds: float | None = None  # only if multi_class="ovo" would be much quicker
    shares: dict[str, int] = field(default_factory=dict)  # of `memory`, by purpose
    on_bins: bool = False
    searches_bins: bool = False  # If so, `kernels` is a usual number, and not a bound.
    binned_seconds: float | None = None
    # What precedes and follows the fit on all rows. Each solver's time includes it.
    search_fits: int = 0  # unless the best C lies at an end of the first range
    calibration_fits: int = 0
    choice_seconds: float = 0.0  # to choose the kernels, in every fold too

    def with_folds(
        self, search_fits: int, calibration_fits: int, share: float, choice_seconds: float
    ) -> "Plan":
        """The plan with these further fits, each on this `share` of the rows."""

        def total(seconds: Any, power: int) -> Any:
            fits = 1 + (search_fits + calibration_fits) * share**power
            return seconds and seconds * fits + choice_seconds

        return replace(
            self,
            search_fits=search_fits,
            calibration_fits=calibration_fits,
            choice_seconds=choice_seconds,
            exact_seconds=total(self.exact_seconds, 2),
            ovo_seconds=total(self.ovo_seconds, 2),
            centers_seconds=total(self.centers_seconds, 1),
            binned_seconds=total(self.binned_seconds, 1),
        )

    def to_json(self) -> dict[str, Any]:
        """These keys are what `oocmkl plan --json` prints."""
        return {
            "rows": self.rows,
            "features": self.features,
            "kernels": self.kernels,
            "tasks": self.tasks,
            "dtype": self.dtype,
            "threads": self.threads,
            "store": self.store,
            "rows_on_disk": self.rows_on_disk,
            "memory_budget": self.memory_budget,
            "memory": self.memory,
            "disk": self.disk,
            "pass_seconds": self.pass_seconds,
            "model_bytes": self.model_bytes,
            "on_centers": self.on_centers,
            "centers": self.centers,
            "exact_seconds": self.exact_seconds,
            "centers_seconds": self.centers_seconds,
            "ovo_seconds": self.ovo_seconds,
            "shares": self.shares,
            "on_bins": self.on_bins,
            "searches_bins": self.searches_bins,
            "binned_seconds": self.binned_seconds,
            "search_fits": self.search_fits,
            "calibration_fits": self.calibration_fits,
            "choice_seconds": self.choice_seconds,
        }

    def __str__(self) -> str:
        held = "mapped from disk" if self.rows_on_disk else "held in memory"
        exact = f"about {_duration(self.exact_seconds)} if most rows are support vectors"
        on_centers = f"about {_duration(self.centers_seconds)} with {self.centers:,} centres"
        lines = {
            "problem": f"{self.rows:,} rows, {self.features:,} features, {self.kernels:,} kernels, "
            f"{self.tasks:,} task(s), in {self.dtype}",
            "kernels": "stored in Zarr, if that pays"
            if self.store
            else "recomputed, or read in place",
            "rows": "read in order, once a pass" if self.on_centers else held,
            "RAM": f"up to {format_size(self.memory)} of {format_size(self.memory_budget)}",
            "shares": ", ".join(f"{name} {format_size(n)}" for name, n in self.shares.items()),
            "disk": f"up to {format_size(self.disk)}",
            "one pass": f"about {self.pass_seconds:.3g} s to compute, on {self.threads} thread(s)",
            "exact": exact if self.on_centers else f"{exact} (this fit)",
            "centres": on_centers + (" (this fit)" if self.on_centers else ' (n_centers="auto")'),
            "model": f"up to {format_size(self.model_bytes)}",
        }
        if not self.centers:  # They cannot serve this kind of problem.
            del lines["centres"]
        if self.ovo_seconds is not None:
            lines["pairs"] = f'about {_duration(self.ovo_seconds)} (multi_class="ovo")'
        if self.binned_seconds is not None:
            how = "this fit" if self.on_bins else 'kernels="binned"'
            lines["binned"] = f"about {_duration(self.binned_seconds)} ({how})"
        if self.choice_seconds >= LEAST_SHOWN_SECONDS:
            lines["choice"] = f"about {_duration(self.choice_seconds)} of that to choose kernels"
        if self.search_fits or self.calibration_fits:
            further = {"to choose C": self.search_fits, "to calibrate": self.calibration_fits}
            counts = " and ".join(f"{n} {purpose}" for purpose, n in further.items() if n)
            lines["fits"] = f"1 on all rows, with {counts}; the times count them all"
        if self.on_bins:
            del lines["exact"]
            lines |= self._lines_of_bins()
        return "\n".join(f"{name:<9} {text}" for name, text in lines.items())

    def _lines_of_bins(self) -> dict[str, str]:
        chosen = f"binned, found by a search: typically about {self.kernels:,}"
        return {
            "problem": f"{self.rows:,} rows, {self.features:,} columns, {self.tasks:,} task(s)",
            "kernels": chosen if self.searches_bins else f"{self.kernels:,} binned",
            "rows": "coded and shuffled, " + ("on disk" if self.rows_on_disk else "in memory"),
        }


def _duration(seconds: float) -> str:
    units = (("days", 86400), ("hours", 3600), ("minutes", 60))
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("s", 1))
    return f"{float(f'{seconds / size:.2g}'):,.10g} {name}"


def plan_of(inputs: Inputs, settings: Settings, context: Context) -> Plan:
    """The plan of the method that the settings choose, with the others' times beside it."""
    shards = OneShard(inputs.rows)
    survey = Survey(inputs, shards, Labels.of(shards, settings), digested=False)
    chosen = trainer_for(survey, settings, context)
    estimate, n_rows = chosen.plan(), survey.labels.n_weighted
    on_bins = chosen.name == "binned"  # No other method takes those kernels.
    others = {} if on_bins else _other_trainers(chosen)
    seconds = {name: others[name].seconds() for name in others.keys() & {"exact", "pairs"}}
    on_centers = estimate if estimate.centers else None
    with suppress(KeyError, ValueError):  # Centres may not serve this problem, or this budget.
        on_centers = others["centres"].plan()
    binned_seconds = estimate.seconds if on_bins else None
    if n_rows >= LARGE_TABLE_ROWS and not settings.stacked:
        with suppress(KeyError, ValueError):
            binned_seconds = others["binned"].plan().seconds
    is_exact = chosen.name in ("exact", "pairs")
    exact_seconds = estimate.seconds if is_exact else seconds.get("exact", 0.0)
    # One against the rest computes each entry once if half of the matrix is cached.
    cached = estimate.memory.get("columns", 0) >= n_rows**2 * np.dtype(estimate.dtype).itemsize // 2
    quick = min(PAIRS_SHARE * exact_seconds, exact_seconds - LEAST_SAVED)
    pairs_pay = chosen.name == "exact" and not cached and seconds.get("pairs", np.inf) < quick
    converted = sum(file.stat().st_size for file in context.input_folder().rglob("*"))
    return Plan(
        rows=n_rows,
        features=survey.data.schema.n_inputs if on_bins else survey.source.shape[1],
        kernels=estimate.kernels,
        tasks=estimate.tasks,
        dtype=estimate.dtype,
        threads=context.threads,
        store=bool(estimate.disk.get("kernel store")),
        rows_on_disk=estimate.rows_on_disk,
        memory_budget=context.memory,
        memory=int(sum(estimate.memory.values())),
        disk=int(converted + sum(estimate.disk.values())),
        pass_seconds=estimate.pass_seconds,
        model_bytes=estimate.model_bytes,
        on_centers=on_centers is estimate,
        centers=on_centers.centers if on_centers else 0,
        exact_seconds=exact_seconds,
        centers_seconds=on_centers.seconds if on_centers else 0.0,
        ovo_seconds=seconds["pairs"] if pairs_pay else None,
        shares={name: int(size) for name, size in estimate.memory.items() if size},
        on_bins=on_bins,
        searches_bins=settings.searches_bins,
        binned_seconds=binned_seconds,
    )


def _other_trainers(chosen: Trainer) -> dict[str, Trainer]:
    """By name, the trainers that other parameters would select for the same data."""
    others, unselected = {}, {name: getattr(Settings, name) for name in chosen.selected_by}
    for method in METHODS:
        with suppress(ValueError):  # The user's other parameters rule this method out.
            settings = replace(chosen.settings, **unselected | method.selected_by)
            trainer = trainer_for(chosen.survey, settings, chosen.context)
            if trainer.name == method.name != chosen.name:
                others[method.name] = trainer
    return others
