"""The default C under class_weight="balanced"."""

from dataclasses import replace

from oocmkl.training.prepare.labels import Labels
from oocmkl.training.settings import Settings


def with_balanced_cost(settings: Settings, labels: Labels) -> Settings:
    """The settings with a default C at which no row costs more than it would without weights.

    At a higher cost a narrow kernel learns the few rare rows by heart, and finds no new ones.
    Centres and binned kernels, whose losses are smooth, keep their default.
    """
    is_default = settings.open_cost and settings.weighs_evidence and settings.C == 1
    is_exact = not (settings.on_centers or settings.on_bins)
    if not (is_default and is_exact and settings.class_weight == "balanced"):
        return settings
    return replace(settings, C=float(1 / labels.class_weights.max()))
