"""Which rows are solved together.

A working set is a run of neighbouring rows, and a halo of free support vectors from outside it.
Without the halo the runs undo each other's work, and sweeps converge slowly. A narrow kernel needs
the rows just across the run's border and a wide one rows from everywhere, so the halo is drawn by
each kernel's affinity to the run.
"""

from dataclasses import dataclass

import numpy as np

from oocmkl.solvers.dual.duals import Dual, free_among
from oocmkl.solvers.dual.state import SvmState
from oocmkl.solvers.protocols import Gram

# The halo's share of a working set. More saves sweeps, but its rows change in every round.
HALO_SHARE = 0.12

# Affinity is measured to this many of the run's rows, from this many working sets' worth of others.
PROBES, POOL = 192, 48

# The share that is drawn at random. Through those rows, runs that are far apart agree on the
# intercept, and a run that holds only one class gets started. They slow a pass, so their share is
# larger where sets are solved at once, which is where passes are short.
RANDOM_SHARE, RANDOM_SHARE_AT_ONCE = 0.015, 0.05

# The sets in a round if they are solved in turn. A pass costs less for several sets' changes.
IN_TURN = 4

# A pilot is tried with more than this many times its rows.
PILOT_FROM = 2

# Each sweep cuts the runs in other places: its start moves on by the golden ratio.
ROTATION = 0.618


@dataclass(frozen=True)
class WorkingSets:
    gram: Gram
    dual: Dual
    state: SvmState
    size: int
    most_rows: int  # whose margins may be in flight at once
    seed: int
    most_in_a_round: int = 1
    at_once: int = 1  # of those

    def pilot(self, size: int) -> np.ndarray | None:
        """Evenly spaced rows for the very first round, or None if the rows are few."""
        n = len(self.state.active)
        if self.state.rounds or n <= PILOT_FROM * size or self.state.beta.any():
            return None
        return np.arange(size) * n // size

    def expected_support(self) -> float:
        """The rows that are support vectors of some task, and half of the other candidates."""
        support = self.state.beta.any(axis=0)
        others = self.state.candidate.any(axis=0) & ~support
        return float(np.count_nonzero(support) + np.count_nonzero(others) / 2)

    def next(self, task: int) -> list[tuple[np.ndarray, int]]:
        """A task's next working sets, which share no row; and the candidates swept after each.

        The candidates are cut into stretches, which take turns to give a run. So the sets of
        one round lie far apart.
        """
        state = self.state
        candidates = np.flatnonzero(state.candidate[task])
        if (total := len(candidates)) <= self.size:
            return [(candidates, total)]
        random_share = RANDOM_SHARE_AT_ONCE if self.at_once > 1 else RANDOM_SHARE
        n_runs = -(-total // int(self.size * (1 - HALO_SHARE - random_share)))
        stretches = max(1, min(self.most_in_a_round, (n_runs + (self.at_once > 1)) // 2))
        if 1 < self.at_once <= stretches:  # Each round then has the same work for every thread.
            stretches -= stretches % self.at_once
            n_runs += -n_runs % self.at_once
        first = min(-(-int(state.swept[task]) * n_runs // total), n_runs - 1)
        turns = range(
            first, min(first + (min(stretches, IN_TURN) if state.coupled else stretches), n_runs)
        )
        order = np.argsort(np.arange(n_runs) * stretches % n_runs, kind="stable")
        edges = total * np.arange(n_runs + 1) // n_runs + int(state.sweeps * ROTATION % 1 * total)
        runs = [candidates[np.arange(*edges[k : k + 2]) % total] for k in order[turns]]

        random, stride = (
            np.random.default_rng([self.seed, state.rounds, task]),
            total // (POOL * self.size) + 1,
        )
        taken, sets = np.zeros(len(state.active), bool), []
        taken[np.concatenate(runs)] = True
        for turn, run in zip(turns, runs, strict=True):
            others = candidates[random.integers(stride) :: stride]
            others = others[~taken[others]]
            drawn = random.choice(others, min(int(random_share * self.size), len(others)))
            rows = np.unique(np.concatenate([run, self._halo(task, run, others, random), drawn]))
            taken[rows] = True
            sets.append((rows, total * (turn + 1) // n_runs))
        return sets

    def _halo(
        self, task: int, run: np.ndarray, others: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """Free support vectors from outside the run, drawn by their kernel values with it."""
        beta, wanted = self.state.beta, int(self.size * HALO_SHARE)
        pool = free_among(self.dual, task, beta[task], others)
        if len(pool) > (most := max(self.most_rows, wanted)):
            pool = np.sort(random.choice(pool, most, replace=False))
        if len(pool) <= wanted:
            return pool
        probes = free_among(self.dual, task, beta[task], run)
        probes = probes if len(probes) >= PROBES // 4 else run
        probes = np.sort(random.choice(probes, min(len(probes), PROBES), replace=False))
        ones = np.zeros((len(beta), len(probes)))
        ones[task] = 1
        affinity = np.abs(self.gram.apply(pool, probes, ones, self.state.approximate)[:, task])
        # Each kernel gets a share by the root of its weight, however small its values are.
        shares = np.sqrt(np.abs(self.gram.mixture(task))) / (affinity.sum(axis=1) + 1e-300)
        odds = shares @ affinity
        # The earliest of exponential clocks are a draw without replacement.
        clocks = random.exponential(size=len(pool)) / (odds + 1e-12 * odds.max() + 1e-300)
        return pool[np.argpartition(clocks, wanted)[:wanted]]
