"""An edited kernel or regularizer gets none of the old one's work, and an unedited one all."""

import os
import subprocess
import sys
from importlib import invalidate_caches

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oocmkl.training.job.fingerprints import of_object
from tests.plain import MKLClassifier

SOURCE = """
import functools, threading, types
from dataclasses import dataclass
import numpy as np
from numpy import exp as decay
from scipy.spatial.distance import cdist
from oocmkl.kernels import Kernel
from oocmkl.regularizers import Regularizer

POWER, TABLE, OPTIONS, UNUSED = 1.0, np.array([1.0, 2.0]), {"tags": {"a", "b", "c"}}, 5
CACHE, CALLS, TOTAL, LOCK = {}, [], 0, threading.Lock()
TALLY, SHARED = [0], types.SimpleNamespace(count=0, factor=1.13)

def inner(D, depth=0):
    return D**POWER if depth else inner(D, 1)

@functools.cache
def cached():
    return 1.01

def multiplier(factor):
    return lambda D: factor * D

def attached():
    return 1.02

class Helper:
    def get(self):
        return 1.03

class Base(Kernel):
    inherited = 1.04

class Mine(Base):
    gamma, calls, memo = 0.5, 0, {}
    times = staticmethod(multiplier(1.05))

    def __init__(self):
        super().__init__()
        self.attached, self.helper = attached, Helper()

    @property
    def width(self):
        return 1.06

    @functools.cached_property
    def lazy(self):
        return 1.07

    @staticmethod
    def static():
        return 1.08

    @classmethod
    def of_class(cls):
        return 1.09

    def __call__(self, A, B, shift=0.0, *, gain=1.1):
        # docstring
        global TOTAL
        with LOCK:
            TOTAL += 1
            Mine.calls += 1
            TALLY[0] += 1
            SHARED.count += 1
            CALLS.append(len(A))
            CACHE[len(CALLS)] = self.memo[len(CALLS)] = self.lazy
        nested = lambda D: D * 1.11
        D = nested(self.times(inner(cdist(A, B, "sqeuclidean")))) * cached() * TABLE[0]
        if "a" in OPTIONS["tags"] and "x" in {"x", "y", "z"}:
            D = D * np.prod((1, 1.12))
        return gain * decay(-self.gamma * D) + shift

@dataclass(frozen=True)
class Penalty(Regularizer):
    lam: float = 2.0
    share = 0.25

    def value(self, d):
        return self.lam * self.share * float(d @ d)

    def gradient(self, d):
        return 2 * self.lam * self.share * d
"""

EDITS = {
    "class attribute": ("0.5, 0", "5.0, 0"),
    "string": ("sqeuclidean", "cityblock"),
    "default": ("shift=0.0", "shift=0.1"),
    "global constant": ("= 1.0, np", "= 0.5, np"),
    "global array": ("[1.0, 2.0]", "[3.0, 2.0]"),
    "global set": ('{"a", "b"', '{"d", "b"'),
    "constant set": ('{"x", "y"', '{"w", "y"'),
    "helper's code": ("D**POWER", "D*POWER"),
    "imported name": ("import exp as", "import exp2 as"),
    "cached helper": ("1.01", "2"),
    "function in an attribute": ("1.02", "2"),
    "class of an attribute": ("1.03", "2"),
    "base class": ("1.04", "2"),
    "closure": ("1.05", "2"),
    "property": ("1.06", "2"),
    "cached property": ("1.07", "2"),
    "static method": ("1.08", "2"),
    "class method": ("1.09", "2"),
    "keyword default": ("gain=1.1", "gain=2"),
    "nested code": ("1.11", "2"),
    "tuple": ("1.12", "2"),
    "attribute of a global": ("1.13", "2"),
}

HARMLESS = {
    "moved lines": ("\n", "\n\n# A comment.\n"),
    "docstring": ("# docstring", '"""The kernel."""'),
    "class docstring": ("(Base):", '(Base):\n    """Mine."""'),
    "unused global": ("}}, 5", "}}, 6"),
}


def make(name="Mine", old="", new="", source=SOURCE):
    assert old in source
    exec(source.replace(old, new), scope := {"__name__": "script"})
    return scope[name]()


@pytest.fixture
def data():
    X = np.random.default_rng(0).normal(size=(60, 2))
    return X, X[:, 0] * X[:, 1] > 0


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_the_fingerprint(edit):
    assert of_object(make("Mine", *EDITS[edit])) != of_object(make())


@pytest.mark.parametrize("edit", HARMLESS)
def test_an_edit_without_effect_keeps_it(edit):
    assert of_object(make("Mine", *HARMLESS[edit])) == of_object(make())


def test_caches_and_counters_are_no_part_of_it():
    before = of_object(kernel := make())
    kernel(np.eye(2), np.eye(2))
    assert of_object(kernel) == before


def test_an_attribute_that_cannot_be_read_is_refused():
    (kernel := make()).rows = (row for row in range(3))
    with pytest.raises(ValueError, match="recognize Mine again"):
        of_object(kernel)


def test_it_is_the_same_in_a_script_with_another_hash_seed():
    ending = (
        "from oocmkl.training.job.fingerprints import of_object as f\n"
        "print(f(Mine()), f(Penalty()))"
    )
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        printed = subprocess.check_output([sys.executable, "-c", SOURCE + ending], env=environment)
        assert printed.decode().split() == [of_object(make()), of_object(make("Penalty"))]


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("import my_helpers", "return my_helpers.width()"),
        ("from my_helpers import width", "return width()"),
        ("", "from my_helpers import width; return width()"),
    ],
)
def test_it_covers_the_users_other_modules(top, body, tmp_path, monkeypatch):
    source = f"{top}\nfrom oocmkl.kernels import Kernel\nclass K(Kernel):\n  def f(self): {body}"
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def fingerprint(helpers):
        (tmp_path / "my_helpers.py").write_text(f"{helpers}\ndef width(): return WIDTH")
        invalidate_caches()
        result = of_object(make("K", source=source))
        del sys.modules["my_helpers"]
        return result

    assert fingerprint("WIDTH = 1") == fingerprint("WIDTH = OTHER = 1") != fingerprint("WIDTH = 2")


def test_a_store_serves_only_the_kernel_that_filled_it(data, tmp_path):
    def fit(kernel, **store):
        return MKLClassifier([kernel], tol=1e-5, **store).fit(*data).decision_function(data[0])

    store = {"store": "always", "store_dir": tmp_path}
    fit(make(), **store)
    fit(make("Mine", *HARMLESS["docstring"]), **store)
    assert len(list(tmp_path.glob("*/kernels.zarr"))) == 1
    edited = make("Mine", *EDITS["string"])
    assert_allclose(fit(edited, **store), fit(edited), atol=0.01)


@pytest.mark.parametrize("n_centers", [None, 20])
def test_a_job_refuses_an_edited_class(n_centers, data, tmp_path):
    def fit(kernel, penalty):
        job = {"workdir": tmp_path, "n_centers": n_centers}
        return MKLClassifier([kernel], regularizer=penalty, **job).fit(*data)

    fit(make(), make("Penalty"))
    with pytest.raises(ValueError, match="this changed: the kernels"):
        fit(make("Mine", *EDITS["class attribute"]), make("Penalty"))
    with pytest.raises(ValueError, match="this changed: regularizer"):
        fit(make(), make("Penalty", "0.25", "0.75"))
    assert fit(make(), make("Penalty")).stop_reason_ == "converged"
