"""What each part of SPG saves: the comparison in Jain, Vishwanathan and Varma (KDD 2012)."""

from collections.abc import Iterator

from oocmkl import MKLClassifier
from oocmkl.solvers.spg.loop import Method
from tools.datasets import SMALL_SETS
from tools.isolation import Meter, isolated
from tools.problems import Problem, small_bank
from tools.report import Options, Row

# Plain projected gradient, with the non-monotone rule, with the spectral step, and with both.
METHODS = {
    "PGD": Method(spectral=False, nonmonotone=False),
    "+N": Method(spectral=False),
    "+S": Method(nonmonotone=False),
    "+N+S": Method(),
    "+N+S, fixed precision": Method(precision_tuning=False),
    "default": Method(accelerated=True),
}
MOST_SECONDS = 2


def _solves(problem: Problem, method: Method) -> str:
    """A run that ends without converging is marked ">"."""

    class Variant(MKLClassifier):
        _method = method

    model = problem.estimator(Variant, max_time=MOST_SECONDS).fit(problem.X, problem.y)
    return f"{'' if model.stop_reason_ == 'converged' else '>'}{model.n_svm_solves_:,}"


def _each_method(meter: Meter, problem: Problem) -> Row:
    _solves(problem.miniature(), Method())
    return {name: _solves(problem, method) for name, method in METHODS.items()}


def switches(options: Options) -> Iterator[Row]:
    """SVM solves on six small sets, with each part of SPG turned off."""
    for name in options.chosen(SMALL_SETS):
        problem = small_bank(options.data, name, p=1.1)
        yield {"set": name} | problem.size | isolated(_each_method, problem).value
