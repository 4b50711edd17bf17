"""Pick 5 of 30 measurements with a product of kernels, which sees how features act together.

The data is scikit-learn's copy of the Wisconsin diagnostic breast cancer set.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from oocmkl import MKLClassifier

tumours = load_breast_cancer()
X_train, X_test, y_train, y_test = train_test_split(tumours.data, tumours.target, random_state=0)

# With no kernels given, a product has one for each column. A weight of 0 drops that column.
selector = MKLClassifier(combine="product", p=1, max_kernels=5).fit(X_train, y_train)
everything = MKLClassifier().fit(X_train, y_train)

weights = selector.feature_importances_
for column in np.argsort(-weights)[: np.count_nonzero(weights)]:
    print(f"{weights[column]:6.3f}  {tumours.feature_names[column]}")
print(f"held-out accuracy with all 30 {everything.score(X_test, y_test):.3f}")
print(f"held-out accuracy with these {selector.score(X_test, y_test):.3f}")
