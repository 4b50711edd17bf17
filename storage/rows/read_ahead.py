"""When scattered rows of a mapped file should be fetched one by one.

The system reads ahead of every page that it fetches, so scattered rows would bring in the whole
file. Our own files have a second map on which that is switched off. A user's map is not ours to
change, so its rows are requested in advance, which costs a system call for each.
"""

import numpy as np

# Rows further apart than this are quicker to fetch one by one than with all that lies between.
SCATTERED_BYTES = 32 << 10

# Rows of this many bytes are read from a disk in any order about as fast as in turn.
LEAST_SEEK_BYTES = 256 << 10

# Shorter rows are not worth a system call each, nor are rows with a smaller mean step between them.
LEAST_PREFETCH_BYTES, LEAST_PREFETCH_STEP = 2048, 2.5


def wastes_read_ahead(rows: np.ndarray, row_bytes: int) -> bool:
    """Whether to read these rows through a map without read-ahead."""
    far = np.abs(np.diff(rows)) * row_bytes > SCATTERED_BYTES
    return bool(row_bytes <= SCATTERED_BYTES and 2 * np.count_nonzero(far) > len(far))


def prefetch_pays(rows: np.ndarray, row_bytes: int) -> bool:
    """Whether to request these rows of a user's map in advance."""
    if not (LEAST_PREFETCH_BYTES <= row_bytes < LEAST_SEEK_BYTES and len(rows)):
        return False
    return bool(np.ptp(rows) > LEAST_PREFETCH_STEP * len(rows))
