"""The command that shows what a model has learned."""

from oocmkl.cli.models import load_model, summary
from oocmkl.cli.options import Options
from oocmkl.cli.output import show


def inspect(options: Options) -> None:
    estimator, as_json = load_model(options), options["as_json"]
    parameters = estimator._arguments()
    settings = {k: parameters.get(k) for k in ("combine", "C", "epsilon", "p", "lam", "tol")}
    if estimator.regularizer is not None:
        settings |= {"p": None, "regularizer": repr(estimator.regularizer)}
    report = summary(estimator, as_json, options["by"], options["top"])
    show(report | settings | {"probabilities": "calibration" in estimator._extras}, as_json)
