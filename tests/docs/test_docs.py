"""Run the examples and the code in the docs.

A page's blocks run in order, in a folder of small files and with X and y defined. Of a shell
block, the `oocmkl` lines run. A block directly below `<!-- not run -->` is left out.
"""

import inspect
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_breast_cancer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

from oocmkl import MKLClassifier, MKLOneClass, MKLRegressor, convert
from oocmkl.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = load_breast_cancer(as_frame=True)
    table = data.data.assign(diagnosis=data.target_names[data.target])
    train, test = table[::4], table[1::8]
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    test.iloc[:, :-1].to_csv("new.csv", index=False)
    X, y = train.iloc[:, :-1].to_numpy(), data.target[::4].to_numpy()
    np.save("rows.npy", X)
    np.save("labels.npy", y)
    convert("train.csv", "rows.zarr")
    np.save("stack.npy", np.dstack([rbf_kernel(part) for part in np.hsplit(scale(X), 3)]))
    return {"__name__": "__main__", "X": X, "y": y}


@each_page
def test_code_runs(page, names):
    blocks = [
        (kind, code) for skip, kind, code in BLOCK.findall(page.read_text("utf-8")) if not skip
    ]
    Path("kernels.toml").write_text("".join(code for kind, code in blocks if kind == "toml"))
    for kind, code in blocks:
        if kind == "python":
            exec(compile(code, page.name, "exec"), names)
        elif kind == "sh":
            for line in re.findall(r"^oocmkl (.*)", code.replace("\\\n", ""), re.MULTILINE):
                arguments = shlex.split(line, comments=True)
                result = CliRunner().invoke(main, arguments, catch_exceptions=False)
                assert result.exit_code == 0, f"{line}\n{result.output}"


@each_page
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


@pytest.mark.parametrize("kind", [MKLClassifier, MKLOneClass, MKLRegressor])
def test_the_api_page_is_complete(kind, names):
    text = (ROOT / "docs/api.md").read_text("utf-8")
    fitted = kind().fit(names["X"], names["y"])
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
