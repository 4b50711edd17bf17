"""Benchmarks. From the project's root, run one as `python -m tools.NAME --help`."""
