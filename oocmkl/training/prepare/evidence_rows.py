"""Which rows of a sample the evidence is taken from, and their labels as Gaussian outputs."""

import numpy as np

from oocmkl.training.prepare.wild_targets import winsorized

# More outputs are projected on this many.
MOST_OUTPUTS = 32
# A test of evidence gains from cutting tails early: at five median absolute deviations.
BULK = 0.5
# A row is left out if its weight is below this share of a heavy row's in its class.
LIGHT = 0.05
# Rows repeat their group if this share of them have its label, and there are so many groups.
REPEATING, FEWEST_GROUPS = 0.9, 20


def ranks_within(groups: np.ndarray) -> np.ndarray:
    """For each item, how many of its group come before it."""
    order, ranks = np.argsort(groups, kind="stable"), np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def independent_rows(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One row of each group if a group has one label, which any view could memorize; else all."""
    _, firsts, codes = np.unique(groups, return_index=True, return_inverse=True)
    repeats = len(firsts) >= FEWEST_GROUPS and np.mean(labels == labels[firsts][codes]) > REPEATING
    return np.sort(firsts) if repeats else np.arange(len(groups))


def balanced_order(
    labels: np.ndarray, weights: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """The rows that count, at random but with the classes in turn, so that rare ones are seen."""
    classes = labels if labels.dtype.kind != "f" else np.zeros(len(labels), int)
    heavy = np.zeros(classes.max() + 1)
    for c in np.unique(classes):
        heavy[c] = np.quantile(weights[classes == c], 0.9)
    order = random.permutation(np.flatnonzero(weights >= LIGHT * heavy[classes]))
    return order[np.argsort(ranks_within(classes[order]), kind="stable")]


def outputs_of(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Class indicators, or winsorized targets in their own units; standardized together."""
    if labels.dtype.kind != "f":
        count = labels.max() + 1
        many = count > MOST_OUTPUTS
        codes = random.normal(size=(count, MOST_OUTPUTS)) if many else np.eye(count)
        return standardized(codes[labels][:, int(count == 2) :])
    targets = winsorized(labels.reshape(len(labels), -1), BULK)
    for y in targets.T:
        y -= np.median(y)
        if y.any():
            y /= np.abs(y).max()  # Its squares then stay finite.
            y /= y.std()
    if targets.shape[1] > MOST_OUTPUTS:
        targets = targets @ random.normal(size=(targets.shape[1], MOST_OUTPUTS))
    return standardized(targets)


def standardized(outputs: np.ndarray) -> np.ndarray:
    """Centred, with variances that sum to 1. Constant outputs become 0."""
    size = np.sqrt(outputs.var(axis=0).sum())
    return (outputs - outputs.mean(axis=0)) / size if size > 1e-9 else 0 * outputs


def repeats_in(outputs: np.ndarray) -> float:
    """The number of independent outputs that standardized ones are worth."""
    return float(1 / (np.sum((outputs.T @ outputs / len(outputs)) ** 2) or 1))
