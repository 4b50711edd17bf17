"""The manual's code runs as printed, and the tutorials' conclusions hold."""

import inspect
import re
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

from oocmkl import MKLClassifier, MKLOneClass, MKLRegressor
from tests.reference import problem
from tools.manual import BLOCK, PAGES, run_page

ROOT = Path(__file__).parents[2]
TUTORIALS = {"large-table", "several-views"}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a page in an empty folder, and gives its variables."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        text, variables = run_page(PAGES[name])
        shown = PAGES[name].read_text("utf-8")
        # Digits differ between machines, but a block that shows output must still print some.
        for blocks in BLOCK.finditer(text), BLOCK.finditer(shown):
            assert [block["code"] for block in blocks if block["output"] == ""] == []
        return variables

    return run


@pytest.mark.parametrize("name", [name for name in PAGES if name not in TUTORIALS])
def test_a_page_runs_in_an_empty_folder(name, run):
    run(name)


def test_the_tutorial_on_a_large_table(run):
    with pytest.warns(UserWarning, match="max_time"):
        page = run("large-table")
    model, importance = page["model"], page["importance"]
    assert model.stop_reason_ == "converged" and model.duality_gap_ < 1e-3
    assert hasattr(model, "bin_coef_") and page["auc"] > 0.65
    observed = page["outcomes"]["observed"].groupby(page["fifths"], observed=True).mean()
    assert observed["highest"] > 3 * observed["lowest"]
    assert max(importance, key=lambda name: importance[name].mean) == "departure"
    assert importance["carrier"].low > 0 and importance["visib"].low > 0
    assert page["by_hour"][12] > 1.5 * page["by_hour"][0]
    assert page["scored"]["probability_1"].to_numpy() == pytest.approx(page["risk"], abs=1e-5)
    assert len(list(Path().glob("*.png"))) == 2


def test_the_tutorial_on_several_views(run):
    page = run("several-views")
    accuracy, relied_on, needed = page["correct"].mean(), page["relied_on"], page["needed"]
    assert accuracy["learned weights"] >= accuracy.filter(like="alone").max() > 0.9
    assert abs(accuracy["learned weights"] - accuracy["plain average"]) < 0.02
    assert page["weights"]["noise"] < 0.01 and abs(relied_on["noise"].mean) < 0.001
    most_relied_on = pd.Series({name: each.mean for name, each in relied_on.items()}).nlargest(2)
    assert set(most_relied_on.index) == {"profiles", "shape"}
    assert max(needed, key=lambda name: needed[name].mean) == "shape" and needed["shape"].low > 0
    assert page["without"] > page["with_all"] - 0.03 > 0.9
    assert len(list(Path().glob("*.png"))) == 2


@pytest.mark.parametrize("page", [*PAGES.values(), ROOT / "CHANGELOG.md"], ids=lambda p: p.stem)
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


@pytest.mark.parametrize("kind", [MKLClassifier, MKLOneClass, MKLRegressor])
def test_the_page_of_parameters_is_complete(kind):
    text = (ROOT / "docs/reference/parameters.md").read_text("utf-8")
    fitted = kind().fit(*problem())
    attributes = [name for name in dir(fitted) if name.endswith("_") and name[0] != "_"]
    assert [name for name in attributes if f"`{name}`" not in text] == []
    for name, parameter in inspect.signature(kind).parameters.items():
        default = re.search(rf"^\| `{name}` \| (.*?) \|", text, re.MULTILINE)[1]
        assert parameter.default in [eval(value) for value in re.findall("`(.*?)`", default)], name


def run_example(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.parametrize("name", ["several_views.py", "feature_selection.py"])
def test_examples_learn(name, monkeypatch, capsys):
    assert float(run_example(name, monkeypatch, capsys).split()[-1]) > 0.93


def test_the_long_job_can_run_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        output = run_example("out_of_core.py", monkeypatch, capsys)
        assert "converged" in output
        assert "[0 1 0 1 0 1 0 1 0 1]" in output
