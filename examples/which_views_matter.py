"""A whole analysis: tune, validate, and report which views matter.

The data is scikit-learn's copy of the Wisconsin breast cancer set: ten properties of cell nuclei in
569 tumours, each as a mean, a standard error and a worst value. Those are three views. A fourth
view of pure noise is the control, which a sound analysis must dismiss.

The pictures are written to the current folder.
"""

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.model_selection import train_test_split

from oocmkl import MKLClassifier
from oocmkl.kernels import RBF
from oocmkl.plots import plot_contributions, plot_importance, plot_weights

tumours = load_breast_cancer(as_frame=True)
table, y = tumours.data, tumours.target_names[tumours.target]
noise = np.random.default_rng(0).normal(size=(len(table), 200))
table = table.join(pd.DataFrame(noise).add_prefix("noise "))
groups = {
    view: [name for name in table if view in name] for view in ("mean", "error", "worst", "noise")
}
train, test, y_train, y_test = train_test_split(table, y, test_size=0.4, stratify=y, random_state=0)

# Tune: C and the probabilities come from folds of the training rows.
model = MKLClassifier([RBF(features=groups)], C="auto", probability=True).fit(train, y_train)
print(f"C {model.C_:g}")

# Validate, on rows that played no part in that.
malignant, risk = y_test == "malignant", model.predict_proba(test)[:, 1]
print(f"held-out accuracy {model.score(test, y_test):.3f}")
print(f"held-out AUC {roc_auc_score(malignant, risk):.3f}")
print(f"held-out Brier score {brier_score_loss(malignant, risk):.3f}")

# Report: what training leaned on, and what each view is worth on new rows.
weights = model.weight_table(by="view")
importance = model.view_importance(test, y_test)
print("view   share  log loss added by permuting it")
for view, share in zip(groups, weights["share"], strict=True):
    mean, low, high = importance[view]
    print(f"{view:6} {share:5.0%}  {mean:6.3f} ({low:.3f} to {high:.3f})")

plot_weights(model, by="view").savefig("view-weights.png")
plot_importance(importance).savefig("view-importance.png")
plot_contributions(model, test, row=int(np.abs(risk - 0.5).argmin())).savefig("view-row.png")
