"""Kernels between rows and centres: choosing the centres, and the pass over the rows."""
