"""`help()` on an estimator tells all that it takes and has, and agrees with the manual."""

import doctest
import inspect
import re
from pathlib import Path

import pytest

from oocmkl import MKLClassifier, MKLOneClass, MKLRegressor
from tests.reference import problem

ESTIMATORS = [MKLClassifier, MKLOneClass, MKLRegressor]

API = (Path(__file__).parents[2] / "docs/reference/parameters.md").read_text(encoding="utf-8")


def entries(cls, section):
    """The first line of each entry of a numpydoc section, by name."""
    text = re.search(rf"^{section}\n-+\n(.*?)^\w+\n---", cls.__doc__, re.M | re.S)[1]
    return dict(re.findall(r"^(\w+) : (.+)\n    \S", text, re.M))


def defaults_in_the_docs(cls):
    """The parameters that the hand-written tables give this estimator, with their defaults."""
    label = {MKLClassifier: "classifier", MKLRegressor: "regressor", MKLOneClass: "one class"}[cls]
    tables = API[API.index("\n## Parameters") : API.index("## Kernels")]
    defaults = {}
    for name, cell, meaning in re.findall(r"^\| `(\w+)` \| (.+?) \| (.+)$", tables, re.M):
        mark = re.match(r"(\w+ (class )?only|Classifier and regressor)\.", meaning)
        if mark is None or label in mark[0].lower():
            default = re.search(f"{label} `(.+?)`", cell) or re.match("`(.+?)`", cell)
            defaults[name] = eval(default[1])
    return defaults


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_the_parameters_and_defaults_are_those_of_the_docs(cls):
    expected = defaults_in_the_docs(cls)
    assert cls().get_params() == expected
    in_help = {name: line.split("default=")[1] for name, line in entries(cls, "Parameters").items()}
    assert in_help == {name: repr(default) for name, default in expected.items()}


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_every_attribute_and_method_is_described(cls):
    public = [name for name in object.__dir__(cls().fit(*problem())) if name[0] != "_"]
    attributes = {name for name in public if name.endswith("_")}
    assert set(entries(cls, "Attributes")) == attributes | {"feature_names_in_"}
    methods = [getattr(cls, name, None) for name in public]
    assert all(method.__doc__ for method in methods if inspect.isfunction(method))


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_the_example_holds(cls):
    example = doctest.DocTestParser().get_doctest(cls.__doc__, {}, cls.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed
