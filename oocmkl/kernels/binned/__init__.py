"""Binned kernels: from rows' codes to their bins."""
