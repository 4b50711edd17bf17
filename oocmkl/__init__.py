"""Out-of-core generalized multiple kernel learning."""

from pkgutil import extend_path

# `solvers` and `storage` sit beside this folder in a checkout, and inside it once installed.
__path__ = extend_path(__path__, __name__)
