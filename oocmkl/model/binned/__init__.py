"""Models on binned kernels."""
