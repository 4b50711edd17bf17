"""The worked analysis reaches the conclusions that the manual draws from it."""

import runpy
from pathlib import Path

import pytest


def test_the_example_dismisses_the_noise(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples/which_views_matter.py"))
    weights, importance = names["weights"], names["importance"]
    assert names["model"].score(names["test"], names["y_test"]) > 0.94
    assert weights["share"][weights["name"] == "noise"] < 0.05
    assert importance["noise"].low <= 0 <= importance["noise"].high < 0.01
    assert importance["worst"].low > importance["mean"].high
    assert len(list(tmp_path.glob("view-*.png"))) == 3
