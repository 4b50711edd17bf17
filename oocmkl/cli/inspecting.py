"""The command that shows what a model has learned."""

from oocmkl.cli.models import load_model, summary
from oocmkl.cli.options import Options
from oocmkl.cli.output import show


def inspect(options: Options) -> None:
    estimator, as_json = load_model(options), options["as_json"]
    names = "combine", "C", "epsilon", "p", "lam", "tol"
    settings = {name: getattr(estimator, name, None) for name in names}
    if estimator.regularizer is not None:
        settings |= {"p": None, "regularizer": repr(estimator.regularizer)}
    report = summary(estimator, as_json, options["by"], options["top"])
    report |= settings | {"probabilities": hasattr(estimator, "predict_proba")}
    if results := getattr(estimator, "cv_results_", None):
        tried = zip(results["param_C"].tolist(), results["mean_test_score"].tolist(), strict=True)
        report |= {"C": estimator.C_, "search": [{"C": C, "score": score} for C, score in tried]}
    show(report, as_json)
