"""`help()` on an estimator tells all that it takes and has."""

import doctest
import inspect
import re

import pytest

from oocmkl import MKLClassifier, MKLOneClass, MKLRegressor, estimators
from tests.reference import problem


def names_in(kind, section):
    text = re.search(rf"^{section}\n-+\n(.*?)^\w+\n---", kind.__doc__, re.M | re.S)[1]
    return re.findall(r"^(\w+) : .+\n    \S", text, re.M)


@pytest.mark.parametrize("kind", [MKLClassifier, MKLOneClass, MKLRegressor])
def test_every_parameter_attribute_and_method_is_described(kind):
    assert names_in(kind, "Parameters") == list(inspect.signature(kind).parameters)
    public = [name for name in [*dir(kind), *vars(kind().fit(*problem()))] if name[0] != "_"]
    attributes = {name for name in public if name.endswith("_")}
    assert set(names_in(kind, "Attributes")) == attributes | {"feature_names_in_"}
    methods = [getattr(kind, name, None) for name in public]
    assert all(method.__doc__ for method in methods if inspect.isfunction(method))


def test_the_examples_hold():
    failed, attempted = doctest.testmod(estimators)
    assert attempted
    assert not failed
