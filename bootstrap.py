"""Install this checkout in a virtual environment, then run oocmkl or, for `test`, pytest.

The environment is .venv, or the folder that OOCMKL_VENV names.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("oocmkl needs Python 3.11 or newer.")

root = Path(__file__).resolve().parent
home = Path(os.environ.get("OOCMKL_VENV", root / ".venv")).resolve()
python = str(home / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
testing = sys.argv[1:2] == ["test"]

stamp = home / ("installed-test" if testing else "installed")
if not stamp.exists() or stamp.stat().st_mtime < (root / "pyproject.toml").stat().st_mtime:
    print(f"Installing into {home}", file=sys.stderr)
    venv.create(home, with_pip=True, symlinks=os.name != "nt")
    project = ".[test]" if testing else "."
    if subprocess.call([python, "-m", "pip", "install", "--quiet", "-e", project], cwd=root):
        sys.exit("The installation failed.")
    stamp.touch()

if testing:
    arguments = sys.argv[2:] or ["-n", "logical", "--maxprocesses", "4", "--dist", "worksteal"]
    sys.exit(subprocess.call([python, "-m", "pytest", *arguments], cwd=root))
sys.exit(subprocess.call([python, "-m", "oocmkl", *sys.argv[1:]]))
