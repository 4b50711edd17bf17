"""The solver for binned kernels: dual coordinate ascent on tables of sums."""
