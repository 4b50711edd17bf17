"""Rows, kernel blocks and checkpoints on disk. Nothing here knows a kernel or a solver."""
