"""A trained model: its scaling, its file and its predictions."""

from oocmkl.model.moved import answer_to_old_names

# An estimator's pickle names its own class first, whose module imports this package.
answer_to_old_names()
