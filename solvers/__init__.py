"""The optimizers. They see kernels through `protocols.Gram` and know nothing of files."""
