"""The benchmarks' pictures."""

from pathlib import Path

from tools.report import Row

DOTS_PER_INCH = 110


def draw_comparison(rows: list[Row], path: Path) -> None:
    """Each side's latest training time on each problem."""
    from matplotlib.figure import Figure

    latest = {(row["problem"], row["side"]): row for row in rows if "side" in row}
    problems = list(dict.fromkeys(problem for problem, _ in latest))
    figure = Figure((8, 1.6 + 0.28 * len(problems)), layout="constrained")
    axes = figure.subplots()
    for colour, side in enumerate(dict.fromkeys(side for _, side in latest)):
        axes.plot([], [], "o", color=f"C{colour}", label=side)
        for height, problem in enumerate(problems):
            row = latest.get((problem, side), {})
            if marker := row and {None: "o", "time limit": ">"}.get(row.get("ended")):
                axes.plot(row["fit_seconds"], height, marker, color=f"C{colour}")
    axes.set(xscale="log", xlabel="seconds to train (a triangle: stopped unfinished)")
    axes.set_yticks(range(len(problems)), problems)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=DOTS_PER_INCH)


def draw_scaling(rows: list[Row], path: Path) -> None:
    """Each method's time against the number of rows, and of kernels."""
    from matplotlib.figure import Figure

    figure = Figure((9, 3.6), layout="constrained")
    for axes, size in zip(figure.subplots(1, 2), ("rows", "kernels"), strict=True):
        runs = [row for row in rows if row["part"] == size]
        for colour, method in enumerate(dict.fromkeys(row["method"] for row in runs)):
            own = [row for row in runs if row["method"] == method]
            sizes, seconds = [row[size] for row in own], [row["seconds"] for row in own]
            axes.loglog(sizes, seconds, color=f"C{colour}", label=method)
            for row in own:
                marker = "o" if row["ended"] == "converged" else "^"
                axes.plot(row[size], row["seconds"], marker, color=f"C{colour}")
        axes.set(xlabel=size, ylabel="seconds (a triangle: unfinished)")
        axes.grid(alpha=0.3)
        if runs:
            axes.legend(frameon=False)
    figure.savefig(path, dpi=DOTS_PER_INCH)


def draw_scores(rows: list[Row], path: Path) -> None:
    """Each side's held-out score against its time, with its memory."""
    from matplotlib.figure import Figure

    latest = {(row["side"], row["size"]): row for row in rows if "side" in row and "AUC" in row}
    figure = Figure((7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for side in dict.fromkeys(side for side, _ in latest):
        points = [
            (row["fit_seconds"], row["AUC"], row["peak_MiB"])
            for row in latest.values()
            if row["side"] == side
        ]
        axes.plot(*list(zip(*points, strict=True))[:2], "o-", label=side)
        for seconds, score, memory in points:
            axes.annotate(
                f"{memory:,} MiB", (seconds, score), (4, -11), textcoords="offset points", size=8
            )
    axes.set(xscale="log", xlabel="seconds to train", ylabel="held-out AUC")
    axes.margins(0.12)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=DOTS_PER_INCH)


def draw_curves(rows: list[Row], path: Path) -> None:
    """For each table, each side's held-out score against its time."""
    from matplotlib.figure import Figure

    rows = sorted((row for row in rows if "value" in row), key=lambda row: row["fit_seconds"])
    scores = dict(sorted({row["table"]: row["score"] for row in rows}.items()))
    figure = Figure((0.5 + 3.4 * len(scores), 3.4), layout="constrained")
    panels = figure.subplots(1, len(scores), squeeze=False)[0]
    for axes, (table, score) in zip(panels, scores.items(), strict=True):
        for side in sorted({row["side"] for row in rows}, reverse=True):
            runs = [row for row in rows if (row["table"], row["side"]) == (table, side)]
            seconds, values = ([row[name] for row in runs] for name in ("fit_seconds", "value"))
            axes.plot(seconds, values, "o-", label=side)
        axes.set(title=table, xlabel="seconds to train")
        axes.set(xlim=(0, None), ylabel=f"held-out {score.replace('2', '²')}")
        axes.grid(alpha=0.3)
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=DOTS_PER_INCH)
