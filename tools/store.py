"""The default `store="auto"` beside "never" and "always", over shapes, kernels and budgets.

The ratio is the default's time over that of the better of the other two. "always" is stopped once
it has taken longer than "never".
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tools.isolation import Meter, Outcome, isolated
from tools.problems import clouds
from tools.report import Options, Row


class Case(NamedTuple):
    rows: int
    features: int
    distance: float  # between the classes: the less, the more support vectors
    kernel: str
    widths: int
    memory: str | None


CASES = {
    "large": Case(40_000, 4000, 2.0, "RBF", 3, None),
    "clean": Case(12_000, 2000, 2.0, "RBF", 3, "200MiB"),
    "noisy": Case(12_000, 2000, 1.2, "RBF", 3, "200MiB"),
    "very-noisy": Case(12_000, 2000, 0.4, "RBF", 3, "200MiB"),
    "ample-memory": Case(12_000, 2000, 1.2, "RBF", 3, None),
    "one-kernel": Case(12_000, 2000, 1.0, "RBF", 1, "200MiB"),
    "clean-histograms": Case(5000, 1000, 2.0, "ChiSquared", 2, "64MiB"),
    "noisy-histograms": Case(5000, 1000, 0.5, "ChiSquared", 2, "64MiB"),
    "wide-histograms": Case(5000, 2000, 0.5, "ChiSquared", 2, "64MiB"),
}

# A fit that is shorter than this many seconds is timed three times, and the least time counts.
SHORT = 2


def _fit(meter: Meter, case: Case, store: str) -> Row:
    from oocmkl import MKLClassifier, kernels

    X, y = clouds(case.rows, case.features, case.distance)
    X = np.exp(X / 2) if case.kernel == "ChiSquared" else X
    gammas = 4.0 ** (np.arange(case.widths) - (case.widths - 1) / 2) / (2 * X[:1000].var(0).sum())
    settings: dict[str, Any] = {"scale": None, "normalize": None, "C": 1, "memory": case.memory}
    model = MKLClassifier([getattr(kernels, case.kernel)(gammas.tolist())], **settings)
    for warming in "always", "never":
        model.set_params(store=warming).fit(X[:100], y[:100])
    with meter.phase("fit"):
        model.set_params(store=store).fit(X, y)
    return {"support_share": len(model.support_) / len(y)}


def _timed(case: Case, store: str) -> Outcome:
    outcomes = [isolated(_fit, case, store)]
    if outcomes[0].seconds["fit"] < SHORT:
        outcomes += [isolated(_fit, case, store) for _ in range(2)]
    return min(outcomes, key=lambda outcome: outcome.seconds["fit"])


def grid(options: Options) -> Iterator[Row]:
    """The default choice of whether to store kernels, beside both fixed choices."""
    for name in options.chosen(CASES):
        default, never = (_timed(CASES[name], store) for store in ("auto", "never"))
        always = isolated(_fit, CASES[name], "always", limit=never.seconds["fit"])
        better = min(never.seconds["fit"], always.seconds["fit"])
        yield {"case": name, **CASES[name]._asdict(), **default.value} | {
            "auto": default.seconds["fit"],
            "never": never.seconds["fit"],
            "always": always.seconds["fit"] if always.value else "longer",
            "ratio": default.seconds["fit"] / better,
        }
