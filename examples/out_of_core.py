"""Train on a file of any size within a memory budget, in shifts that each resume the last.

    python examples/out_of_core.py [DATA] [--memory 256MiB] [--shift 600] [--folder job]

DATA is a table whose last column is the class, or a LIBSVM file. Without it, scikit-learn's
handwritten digits stand in, as odd against even. Kill the program at any time and run it again.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from oocmkl import MKLClassifier, convert, load

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", type=Path)
parser.add_argument("--memory", default="256MiB")
parser.add_argument("--shift", type=float, default=600, help="seconds of each call to fit")
parser.add_argument("--folder", type=Path, default=Path("job"))
arguments = parser.parse_args()

folder = arguments.folder
folder.mkdir(parents=True, exist_ok=True)
data = arguments.data or folder / "digits.csv"
if arguments.data is None and not data.exists():
    X, y = load_digits(return_X_y=True)
    np.savetxt(data, np.column_stack([X, y % 2]), fmt="%d", delimiter=",")

# The text is parsed once. Later runs find the store finished.
rows = convert(data, folder / "rows.zarr", memory=arguments.memory)
model = MKLClassifier(
    memory=arguments.memory, workdir=folder, max_time=arguments.shift, verbose=True
)
print(model.plan(rows))

while model.fit(rows).stop_reason_ == "max_time":
    model.save(folder / "model.mkl")  # Usable already, while training goes on.
model.save(folder / "model.mkl")

print(f"{model.stop_reason_}, with a gap of {model.duality_gap_:.2g}")
print("first predictions", load(folder / "model.mkl", memory=arguments.memory).predict(rows)[:10])
