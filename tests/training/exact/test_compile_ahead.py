"""The second process that shares the first compilation."""

import subprocess
import sys

import psutil
import pytest

from oocmkl.training.exact import compile_ahead
from oocmkl.training.exact.compile_ahead import LEAST_MEMORY, compiling_ahead
from tests.plain import MKLClassifier
from tests.reference import problem


def helpers():
    return [own for own in psutil.Process().children() if "-P" in own.cmdline()]


@pytest.fixture
def first_time(monkeypatch):
    monkeypatch.setattr(compile_ahead, "awaits_first_compilation", lambda _: True)


def test_its_program_meets_the_solver_and_only_the_float64_tiles():
    program = compile_ahead._PROGRAM + (
        "from oocmkl.solvers.dual.smo import _iterate\n"
        "from oocmkl.kernels.compute.tiled import add_tiles\n"
        "print(_iterate.signatures[0][1].dtype, {str(s[5].dtype) for s in add_tiles.signatures})"
    )
    done = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["float32", "{'float64'}"], done.stderr


def test_it_ends_with_a_fit_that_fails(first_time):
    with pytest.raises(KeyError), compiling_ahead(2, LEAST_MEMORY):
        assert len(helpers()) == 1
        raise KeyError
    assert not helpers()


@pytest.mark.parametrize(("threads", "memory"), [(1, LEAST_MEMORY), (2, LEAST_MEMORY - 1)])
def test_it_needs_a_core_and_memory(first_time, threads, memory):
    with compiling_ahead(threads, memory):
        assert not helpers()


def test_a_fit_goes_on_where_no_process_can_start(first_time, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    assert MKLClassifier(n_jobs=2, memory="1GiB").fit(*problem()).stop_reason_ == "converged"


def test_none_starts_once_the_code_is_compiled():
    MKLClassifier().fit(*problem())
    with compiling_ahead(2, LEAST_MEMORY):
        assert not helpers()
