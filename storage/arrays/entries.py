"""Copy scattered entries out of the chunks of a three-dimensional array."""

from typing import NamedTuple

import numpy as np

from oocmkl.runtime.compiled import compiled

# Entries copied for one kernel before the next, where kernels are interleaved in the source:
# longer runs loop less, shorter ones find their cache lines still there.
INTERLEAVED_RUN = 256


class Picks(NamedTuple):
    """The indices along one axis that fall in one chunk."""

    chunk: int
    offsets: np.ndarray  # in the chunk
    places: np.ndarray  # in the result


def pick(index: np.ndarray, edges: np.ndarray) -> list[Picks]:
    """Split `index` by chunk, where chunk c covers edges[c] up to edges[c + 1]."""
    places = np.argsort(index)
    ascending = index[places]
    bounds = np.searchsorted(ascending, edges)
    counts = np.diff(bounds)
    # Unsigned indices spare the compiled loop its test for negative ones.
    offsets = (ascending - np.repeat(edges[:-1], counts)).astype(np.uintp)
    places = places.view(np.uintp)
    return [
        Picks(c, offsets[bounds[c] : bounds[c + 1]], places[bounds[c] : bounds[c + 1]])
        for c in np.flatnonzero(counts).tolist()
    ]


def copy_entries(
    source: np.ndarray, kernels: Picks, first: Picks, second: Picks, out: np.ndarray
) -> None:
    """Copy what is picked from `source` to its places in `out`. Bounds are not checked."""
    if abs(source.strides[1]) < abs(source.strides[2]):  # walk along the source's memory
        source, out, first, second = source.swapaxes(1, 2), out.swapaxes(1, 2), second, first
    if source.dtype in (np.float32, np.float64):
        _copy(source, *kernels[1:], *first[1:], *second[1:], out)
        return
    for kernel, kernel_place in zip(kernels.offsets, kernels.places, strict=True):
        for line, line_place in zip(first.offsets, first.places, strict=True):
            out[kernel_place, line_place, second.places] = source[kernel, line, second.offsets]


@compiled
def _copy(
    source: np.ndarray,
    kernels: np.ndarray,
    kernel_places: np.ndarray,
    lines: np.ndarray,
    line_places: np.ndarray,
    entries: np.ndarray,
    entry_places: np.ndarray,
    out: np.ndarray,
) -> None:
    run = INTERLEAVED_RUN if source.strides[0] < source.strides[2] else len(entries)
    for i in range(len(lines)):
        for start in range(0, len(entries), run):
            offsets, places = entries[start : start + run], entry_places[start : start + run]
            for k in range(len(kernels)):
                line, target = source[kernels[k], lines[i]], out[kernel_places[k], line_places[i]]
                for j in range(len(offsets)):
                    target[places[j]] = line[offsets[j]]
