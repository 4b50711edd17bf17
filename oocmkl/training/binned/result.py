"""The model of a run's arrays, whether they come from a fit or from its checkpoint."""

from dataclasses import replace
from itertools import zip_longest

import numpy as np

from oocmkl.data.schema import Schema
from oocmkl.kernels.binned.index import BinIndex
from oocmkl.kernels.binned.keys import features_of
from oocmkl.model.binned.coding import Coding
from oocmkl.model.binned.model import BinnedModel
from oocmkl.model.binned.specs import name_of
from oocmkl.training.binned.run import coefficients_of
from oocmkl.training.job.codec import Arrays
from oocmkl.training.job.run import outcome_of
from oocmkl.training.job.saved_weights import weights_in


def model_of(
    schema: Schema,
    classes: np.ndarray | None,
    coding: Coding,
    index: BinIndex,
    user_names: list[str | None],
    arrays: Arrays,
    reason: str,
) -> BinnedModel:
    """The model keeps only the features that its kernels read."""
    groups, scales = weights_in(arrays), np.array(arrays["bins.scales"])
    weights, intercept = np.array([w.d for w in groups]), np.array(arrays["intercept"])
    used = features_of(index.kernels).tolist()
    kernels = [
        tuple(cut._replace(feature=used.index(cut.feature)) for cut in cuts)
        for cuts in index.kernels
    ]
    names = [
        name or name_of(cuts, coding.features, schema)
        for cuts, name in zip_longest(index.kernels, user_names)
    ]
    sums, unit = arrays["binned.sums"], float(arrays["binned.unit"])
    objectives, gaps = [w.objective for w in groups], [w.proved_gap for w in groups]
    return BinnedModel(
        classes=classes,
        weights=weights,
        intercept=intercept,
        outcome=outcome_of(objectives, gaps, sum(w.solves for w in groups), reason, arrays),
        input_schema=schema,
        coding=coding.only(used),
        index=replace(index, kernels=kernels),
        scales=scales,
        names=names,
        coefficients=coefficients_of(
            sums, index.slot_starts, (weights * scales).T, len(intercept), unit
        ),
    )
