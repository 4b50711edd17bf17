import io
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oocmkl import fit_path
from oocmkl.kernels import RBF
from tests.plain import MKLClassifier

plots = pytest.importorskip("oocmkl.plots", exc_type=ImportError)


def test_each_command_writes_its_picture(run, iris):
    run("train iris.csv -o m.mkl")
    run("plot weights m.mkl -o weights.png")
    run("plot convergence m.mkl -o convergence.pdf")
    run("plot path iris.csv -p 1,2 -o path.svg")
    run("plot importance m.mkl iris.csv -o importance.svg")
    run("plot contributions m.mkl iris.csv --row 3 -o row.svg")
    assert all("<svg" in Path(name).read_text() for name in ("importance.svg", "row.svg"))
    assert Path("weights.png").read_bytes().startswith(b"\x89PNG")
    assert Path("convergence.pdf").read_bytes().startswith(b"%PDF")
    assert "<svg" in Path("path.svg").read_text()
    assert ".png" in run("plot weights m.mkl -o weights.doc", 1).stderr


def test_pictures_show_the_model_and_names_stay_text(tumours):
    names = [r"$\broken{$", "_hidden"]
    kernels = [RBF(1, features=j, name=name) for j, name in enumerate(names)]
    fits = fit_path(MKLClassifier(kernels), *tumours, p=[2, 1])
    shares = fits[0].kernel_weights_ / fits[0].kernel_weights_.sum()

    weights, path = plots.plot_weights(fits[0]), plots.plot_path(fits)
    axes = weights.axes[0]
    bars = zip(axes.get_yticklabels(), axes.patches, strict=True)
    drawn = {label.get_text(): bar.get_width() for label, bar in bars}
    assert_allclose([drawn[name] for name in names], shares)
    lines = zip(path.legends[0].get_texts(), path.axes[0].lines, strict=True)
    drawn = {label.get_text(): line.get_ydata()[-1] for label, line in lines}
    assert_allclose([drawn[name] for name in names], shares)
    for figure in weights, path:
        figure.savefig(io.BytesIO())  # Read as mathtext, the first name would raise.
    gaps = plots.plot_convergence(fits[0]).axes[0].lines[0].get_ydata()
    assert_allclose(gaps, fits[0].history_["gap"], atol=1e-6)


def test_the_weights_picture_names_the_views_and_the_sum(tumours):
    X, y = tumours
    views = {"real": X, "noise": np.random.default_rng(0).normal(size=(len(y), 100))}
    model = MKLClassifier([RBF(features=name, name=name) for name in views]).fit(views, y)
    figure = plots.plot_weights(model, by="view")
    labels = {label.get_text() for label in figure.axes[0].get_yticklabels()}
    assert labels == {"real", "noise"}
    assert f"add up to {model.kernel_weights_.sum():.3g}." in figure.get_supxlabel()


def test_pictures_of_importance_and_contributions(iris):
    importance = {"a": (0.1, -0.1, 0.2), r"$\broken{$": (0.3, 0.2, 0.5)}
    (axes,) = (figure := plots.plot_importance(importance)).axes
    assert [bar.get_width() for bar in axes.patches] == [0.3, 0.1]
    ends = [segment[:, 0] for segment in axes.collections[0].get_segments()]
    assert_allclose(ends, [[0.2, 0.5], [-0.1, 0.2]])
    figure.savefig(io.BytesIO())
    X, y = iris
    model = MKLClassifier([RBF(features=j) for j in range(4)]).fit(X, y)
    (axes,) = plots.plot_contributions(model, X, row=70, top=2).axes
    widths = [bar.get_width() for bar in axes.patches]
    assert len(widths) == 4
    assert sum(widths) == pytest.approx(model.decision_function(X)[70].max(), abs=1e-4)
    assert model.predict(X)[70] in axes.get_xlabel()


def test_without_matplotlib_the_error_says_so(run, iris, monkeypatch):
    for parent, name in ("oocmkl", "plots"), ("oocmkl.cli", "pictures"):
        monkeypatch.delitem(sys.modules, f"{parent}.{name}", raising=False)
        monkeypatch.delitem(vars(sys.modules[parent]), name, raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "pip install matplotlib" in run("plot path iris.csv -o path.png", 1).stderr
