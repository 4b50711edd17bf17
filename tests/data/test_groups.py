"""However groups of columns are given, the model is that of the plain lists."""

import gzip

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from oocmkl import fit_path, load
from oocmkl.data.groups import read_gmt
from oocmkl.kernels import RBF, Linear
from tests.plain import MKLClassifier
from tests.reference import AS_GIVEN, Manhattan, problem

X, y = problem()
GENES = pd.DataFrame(X, columns=["TP53", "HLA-A*01", "HLA-A", "7157"])
LEVELS = pd.DataFrame(X, columns=pd.MultiIndex.from_product([["a", "b"], ["u", "v"]]))
MASK = np.array([True, True, False, False])
GMT = "a\thttp://x\tTP53\tHLA-A*01\tabsent\nb\tétude\tHLA-A\t7157\t\t\n\nnone\t\tother\n"


@pytest.fixture(scope="module")
def plain():
    return MKLClassifier([RBF(features=[0, 1]), RBF(features=[2, 3])]).fit(X, y)


@pytest.mark.parametrize(
    ("data", "features"),
    [
        (X, [{"a": [0, 1, 1], "b": slice(2, None)}]),
        (X, [{"a": MASK, "b": range(2, 4)}]),
        (X, [MASK.tolist(), ~MASK]),
        (X, [{1, 0}, frozenset({2, -1})]),
        (GENES, [{"a": {"TP53", "HLA-A*01", "absent"}, "b": GENES.columns[2:], "none": [np.nan]}]),
        (GENES, [{"TP53", "HLA-A*01", "absent"}, pd.Series(~MASK, GENES.columns)[::-1]]),
        (LEVELS, [LEVELS.columns]),
        (LEVELS, ["a", [("b", "u"), ("b", "v")]]),
        (
            {"rna": GENES.iloc[:, :3], "dna": GENES.iloc[:, 3:]},
            [{"a": ["TP53", 1], "b": ["rna/HLA-A", "dna"]}],
        ),
    ],
)
def test_every_form_gives_the_same_model(data, features, plain, tmp_path):
    model = MKLClassifier([RBF(features=each) for each in features])
    assert clone(model).fit(data, y).objective_ == pytest.approx(plain.objective_, rel=1e-6)
    assert model.plan(data, y).kernels == 8
    fit_path(model, data, y)[0].save(tmp_path / "m.mkl")
    loaded = load(tmp_path / "m.mkl")
    assert loaded.decision_function(data) == pytest.approx(plain.decision_function(X), abs=1e-4)


def test_gene_sets_name_the_views_and_what_is_absent_is_reported(tmp_path, caplog):
    (path := tmp_path / "sets.gmt").write_text(GMT, "utf-8")
    model = MKLClassifier([Linear(features=path), Manhattan(features=str(path))]).fit(GENES, y)
    assert model.kernel_names_ == ["a", "b", "a", "b"]
    assert model.kernels_[1].features == ["HLA-A", "7157"]
    assert list(model.view_importance(GENES, y)) == ["a", "b"]
    assert "skipped: 'absent', 'other'" in caplog.text
    assert "no column in X: 'none'" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        GMT.replace("\n", "\r\n").encode("utf-8-sig"),
        GMT.replace("\n", "\r").encode(),
        GMT.replace("TP53", '"TP53"').encode(),
        gzip.compress(GMT.encode(), mtime=0),
    ],
    ids=["windows", "old mac", "excel", "gzip"],
)
def test_a_gmt_file_as_people_save_it(content, tmp_path):
    (path := tmp_path / "sets.gmt").write_bytes(content)
    expected = {"a": ["TP53", "HLA-A*01", "absent"], "b": ["HLA-A", "7157"], "none": ["other"]}
    assert read_gmt(path) == expected


@pytest.mark.parametrize(
    ("features", "words"),
    [
        ({"a": ["ENSG01"]}, "'ENSG01', and X has 'TP53'"),
        ({"a": [7157]}, "give it as text"),
        ([True, False], "each of X's 4 columns"),
        ("a\t\tTGFβ\n".encode("cp1253"), "Save it as UTF-8"),
        (b"a b TP53\n", "line 1"),
        (b"a\t\tTP53\na\t\t7157\n", "second set"),
        (gzip.compress(GMT.encode(), mtime=0)[:-9], "damaged"),
    ],
    ids=range(7),
)
def test_bad_groups_name_their_cause(features, words, tmp_path):
    if isinstance(features, bytes):
        (tmp_path / "sets.gmt").write_bytes(features)
        features = tmp_path / "sets.gmt"
    with pytest.raises(ValueError, match=words):
        MKLClassifier([RBF(features=features)]).fit(GENES, y)


@pytest.mark.parametrize("key", ["kernels__0__gamma", "kernels__a__b__gamma", "kernels__gamma"])
def test_a_search_over_gamma_scores_as_svc_does(key):
    kernels, gammas = [RBF(9, name="a__b")], [0.05, 1]
    pipeline = make_pipeline(MKLClassifier(kernels, tol=1e-7, **AS_GIVEN))
    ours = GridSearchCV(pipeline, {f"mklclassifier__{key}": gammas}, cv=2).fit(X, y)
    theirs = GridSearchCV(SVC(tol=1e-7), {"gamma": gammas}, cv=2).fit(X, y)
    assert ours.cv_results_["mean_test_score"] == pytest.approx(
        theirs.cv_results_["mean_test_score"]
    )


def test_setting_a_kernels_parameter_leaves_the_users_kernels_alone():
    kernels = [RBF(1), Manhattan()]
    model = MKLClassifier(kernels).set_params(kernels__0__gamma=2, kernels__1__features=[0], C=3)
    assert (model.kernels[0].gamma, model.kernels[1].features, model.C) == (2, [0], 3)
    assert (kernels[0].gamma, kernels[1].features) == (1, None)
    assert MKLClassifier(**model.get_params()).C == 3
    for key, words in ("kernels__2__gamma", "from 0 to 1"), ("kernels__0__gama", "'gamma'"):
        with pytest.raises(ValueError, match=words):
            model.set_params(**{key: 1})
    with pytest.raises(ValueError, match="needs a list"):
        MKLClassifier().set_params(kernels__0__gamma=1)
