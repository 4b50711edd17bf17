"""Training on binned kernels, in time linear in the rows (docs/guides/methods.md)."""
