"""Pictures of fitted estimators. Each is a matplotlib Figure, to be saved with `savefig`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oocmkl.model.contributions import BASELINE

try:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter
except ImportError as error:
    raise ImportError("Pictures need matplotlib: pip install matplotlib") from error

__all__ = ["plot_contributions", "plot_convergence", "plot_importance", "plot_path", "plot_weights"]

# Users' names are drawn as they are, whatever dollar signs they hold.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}

# More than these cannot be read: the characters of a name, and the classes named on an axis.
_LONGEST_NAME, _MOST_NAMED_CLASSES = 40, 40

_WIDTH_INCHES, _DOTS_PER_INCH = 8.0, 150


def plot_weights(estimator: Any, *, by: str = "kernel", top: int = 20) -> Figure:
    """The `top` largest shares of the weight: bars or, with weights for each class, a grid."""
    table = estimator.weight_table(by, explain=True)
    names, shares = _shares(estimator, table)
    shown = _largest(shares.mean(axis=0), top)
    figure = _figure(1.9 + 0.28 * len(shown))
    axes = figure.subplots()
    if (shares == shares[0]).all():
        bars = axes.barh(range(len(shown)), shares[0, shown])
        axes.bar_label(bars, fmt="{:.1%}", padding=3)
        axes.set(xlabel="Share of the total weight", xmargin=0.12, ylim=(len(shown) - 0.5, -0.5))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    else:
        image = axes.imshow(shares[:, shown].T, aspect="auto", cmap="Blues", vmin=0)
        figure.colorbar(image, label="Share", format=PercentFormatter(1))
        ticks = range(0, len(shares), -(-len(shares) // _MOST_NAMED_CLASSES))
        kind = "class" if "class" in table else "target"
        labels = [_short(table[kind][tick * len(names)]) for tick in ticks]
        crowded = len(labels) * max(map(len, labels)) > 55
        axes.set_xticks(ticks, labels, rotation=90 * crowded, **_PLAIN)
        axes.set_xlabel(kind.capitalize())
    labels = [_short(names[k]) for k in shown]
    axes.set_yticks(range(len(shown)), labels, **_PLAIN)
    axes.set_title(_title(f"Weight by {by}", len(shown), len(names)))
    least, most = (f"{end(table['weight_sum']):.3g}" for end in (min, max))
    caption = f"The weights add up to {least}" + f" to {most}, by task" * (least != most) + "."
    figure.supxlabel(caption, fontsize="small")
    return figure


def plot_importance(importance: Mapping[str, Any], *, top: int = 20) -> Figure:
    """The result of `view_importance`, with its intervals. One that reaches 0 is grey."""
    names, (means, lows, highs) = list(importance), np.array(list(importance.values())).T
    shown = _largest(means, top)
    figure = _figure(1.6 + 0.28 * len(shown))
    axes = figure.subplots()
    reach = [(means - lows)[shown], (highs - means)[shown]]
    colours = np.where(lows[shown] > 0, "C0", "lightgrey")
    axes.barh(range(len(shown)), means[shown], xerr=reach, color=colours, capsize=3)
    _name_bars(axes, [names[k] for k in shown])
    axes.set_xlabel("Held-out score lost without it, with a 95% interval")
    axes.set_title(_title("Importance", len(shown), len(names)))
    return figure


def plot_contributions(
    estimator: Any,
    X: Any,
    *,
    row: int = 0,
    task: int | None = None,
    top: int = 20,
    by: str = "view",
) -> Figure:
    """What each view adds to one row's decision value: by default, that of the winning task."""
    by_view = estimator.row_contributions(X, [row], by)
    base_name = "baseline" if BASELINE in by_view else "intercept"
    base = estimator.intercept_ + by_view.pop(BASELINE, [0])[0]
    parts = np.array([part[0] for part in by_view.values()])
    totals = parts.sum(axis=0) + base
    task = int(totals.argmax()) if task is None else task
    if not 0 <= task < len(totals):
        raise ValueError(f"task must be None or from 0 to {len(totals) - 1}, not {task!r}.")
    shown, names = _largest(np.abs(parts[:, task]), top), list(by_view)
    bars = [(names[k], parts[k, task]) for k in shown]
    if rest := len(names) - len(shown):
        bars.append((f"{rest:,} more", np.delete(parts[:, task], shown).sum()))
    labels, values = zip(*bars, (base_name, base[task]), strict=True)
    figure = _figure(1.6 + 0.28 * len(values))
    axes = figure.subplots()
    colours = [*("C0" if value > 0 else "C1" for value in values[:-1]), "lightgrey"]
    axes.bar_label(axes.barh(range(len(values)), values, color=colours), fmt="{:+.3g}", padding=3)
    _name_bars(axes, labels)
    axes.use_sticky_edges = False
    axes.set(xmargin=0.15, title=f"Row {row}: the parts add up to {totals[task]:.3g}")
    meaning = "Contribution"
    if hasattr(estimator, "classes_"):
        meaning += f" towards {_short(estimator.fitted_model.task_labels()[task])}"
    axes.set_xlabel(meaning, **_PLAIN)
    return figure


def _name_bars(axes: Any, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [_short(name) for name in names], **_PLAIN)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.axvline(0, color="black", linewidth=0.8)


def plot_convergence(estimator: Any) -> Figure:
    """The relative duality gap and the number of support vectors against time."""
    history = estimator.history_
    if not len(history["seconds"]):
        raise ValueError("Training stopped before it had measured a gap: there is nothing to draw.")
    figure = _figure(5.0)
    above, below = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    gaps = np.maximum(history["gap"], estimator.tol / 1000)  # A gap of 0 has no logarithm.
    above.semilogy(history["seconds"], gaps, marker=".")
    above.axhline(estimator.tol, color="grey", linestyle="--", label="tol")
    above.set(title="Convergence", ylabel="Relative duality gap")
    above.legend()
    below.plot(history["seconds"], history["support_vectors"], marker=".")
    counted = "Bins" if hasattr(estimator, "bin_coef_") else "Support vectors"
    below.set(xlabel="Seconds", ylabel=counted, ymargin=0.1)
    below.set_ylim(bottom=0)
    below.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    return figure


def plot_path(estimators: Sequence[Any], *, by: str = "kernel", top: int = 10) -> Figure:
    """Shares of the weight against p, averaged over classes, for the result of `fit_path`."""
    fits = sorted(estimators, key=lambda estimator: estimator.p)
    if len({fit.p for fit in fits}) != len(fits) or len(fits) < 2:
        raise ValueError("A path needs two or more values of p, each once, and one value of C.")
    tables = [_shares(fit, fit.weight_table(by)) for fit in fits]
    names, shares = tables[0][0], np.array([by_task.mean(axis=0) for _, by_task in tables])
    shown = _largest(shares.max(axis=0), top)
    figure = _figure(4.5)
    axes = figure.subplots()
    lines = axes.plot(shares[:, shown], marker="o")
    axes.set_xticks(range(len(fits)), [f"{fit.p:g}" for fit in fits])
    axes.set(xlabel="p", ylabel="Share of the total weight")
    axes.set_title(_title(f"Weight by {by}", len(shown), len(names)))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    # The names go in afterwards, since a legend drops those that begin with an underscore.
    legend = figure.legend(lines, ["name"] * len(lines), loc="outside right upper")
    for text, kernel in zip(legend.get_texts(), shown, strict=True):
        text.set(text=_short(names[kernel]), **_PLAIN)
    return figure


def _figure(height: float) -> Figure:
    return Figure((_WIDTH_INCHES, height), dpi=_DOTS_PER_INCH, layout="constrained")


def _shares(estimator: Any, table: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The names, and a row of shares for each set of weights."""
    shares = table["share"].reshape(len(np.atleast_2d(estimator.kernel_weights_)), -1)
    return table["name"][: shares.shape[1]], shares


def _largest(values: np.ndarray, top: int) -> np.ndarray:
    if top < 1:
        raise ValueError(f"top must be 1 or more, not {top!r}.")
    return np.argsort(-values, kind="stable")[:top]


def _short(name: Any) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"


def _title(subject: str, shown: int, total: int) -> str:
    return subject + f": the largest {shown} of {total:,}" * (shown < total)
