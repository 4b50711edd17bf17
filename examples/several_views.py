"""Which view of a handwritten digit tells it apart? Each digit gets its own weights.

The data is scikit-learn's copy of the UCI optical digits: 1,797 images of 8 by 8 pixels.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from oocmkl import MKLClassifier
from oocmkl.kernels import RBF, ChiSquared


def views(images: np.ndarray) -> dict[str, np.ndarray]:
    """Each view could as well be a DataFrame or the path of a file."""
    return {
        "top": images[:, :4].reshape(len(images), -1),
        "bottom": images[:, 4:].reshape(len(images), -1),
        "ink": np.hstack([images.sum(axis=1), images.sum(axis=2)]),  # by column and by row
    }


digits = load_digits()
train, test, y_train, y_test = train_test_split(digits.images, digits.target, random_state=0)
kernels = [
    RBF(features="top", name="top"),
    RBF(features="bottom", name="bottom"),
    ChiSquared(features="ink", name="ink"),
]

model = MKLClassifier(kernels, p=1.2).fit(views(train), y_train)

table = model.weight_table(by="view")
print("digit", *(f"{kernel.name:>7}" for kernel in kernels))
for digit in model.classes_:
    print(f"{digit:5}", *(f"{share:7.0%}" for share in table["share"][table["class"] == digit]))
print(f"held-out accuracy {model.score(views(test), y_test):.3f}")
