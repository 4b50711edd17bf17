"""Training on binned kernels, in time linear in the rows (docs/binned.md)."""
