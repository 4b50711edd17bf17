"""Training: joins data, kernels, solvers and storage."""
