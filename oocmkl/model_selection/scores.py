"""The scoring functions under the names that the command line imports."""

from numpy import asarray as condensed

from oocmkl.model_selection.scoring import predicted_places as places
from oocmkl.model_selection.scoring import scores, to_score

__all__ = ["condensed", "places", "scores", "to_score"]
