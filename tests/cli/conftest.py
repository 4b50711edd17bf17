import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris

from oocmkl.cli import main
from tests.plain import PLAIN


class Shell:
    """Runs commands in this process. No command may end in a traceback."""

    defaults = None  # by command, in place of the library's

    def __call__(self, line, code=0):
        arguments = line if isinstance(line, list) else line.split()
        result = CliRunner().invoke(
            main, arguments, catch_exceptions=False, default_map=self.defaults
        )
        assert result.exit_code == code, result.output
        return result

    def json(self, line, code=0):
        return json.loads(self(f"{line} --json", code).stdout, parse_constant=pytest.fail)

    def numbers(self, line):
        return np.loadtxt(self(line).stdout.splitlines())


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell()


@pytest.fixture
def plain(run):
    """Commands solve the problem of the estimators in tests/plain.py, unless their flags differ."""
    run.defaults = dict.fromkeys(("train", "cross-validate", "plan"), PLAIN)
    run.defaults["plot"] = {"path": PLAIN}


def saved(name, X, y):
    table = pd.DataFrame(X, columns=[f"f{j}" for j in range(X.shape[1])])
    table.assign(target=y).to_csv(name, index=False)
    return X, y


@pytest.fixture
def tumours(run):
    data = load_breast_cancer()
    return saved("tumours.csv", data.data[::3, :6], data.target_names[data.target[::3]])


@pytest.fixture
def iris(run):
    data = load_iris()
    return saved("iris.csv", data.data, data.target_names[data.target])


@pytest.fixture
def diabetes(run):
    return saved("diabetes.csv", *load_diabetes(return_X_y=True))
