"""The benchmarks behind the manual's figures. In the project's root, run `python -m tools`."""
