"""The command line. Only `main` is public."""

from oocmkl.cli.commands import main

__all__ = ["main"]
