"""The default C under class_weight="balanced"."""

from dataclasses import replace

from oocmkl.training.prepare.labels import Labels
from oocmkl.training.settings import Settings

# C falls with this power of the largest class weight. At 1 a rare row costs what any row would
# without weights, which still lets a kernel fit each by itself. Beyond 1.5 nothing more is gained.
POWER = 1.5


def with_balanced_cost(settings: Settings, labels: Labels) -> Settings:
    """The settings with a default C that is the lower, the rarer the rarest class is.

    At a higher cost a narrow kernel learns the few rare rows by heart, and finds no new ones.
    Centres and binned kernels, whose losses are smooth, keep their default.
    """
    is_default = settings.open_cost and settings.weighs_evidence and settings.C == 1
    is_exact = not (settings.on_centers or settings.on_bins)
    if not (is_default and is_exact and settings.class_weight == "balanced"):
        return settings
    return replace(settings, C=float(labels.class_weights.max() ** -POWER))
