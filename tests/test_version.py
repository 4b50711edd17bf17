import subprocess
import sys


def test_the_version_is_known_without_importing_anything_heavy():
    script = "import sys, oocmkl; print(oocmkl.__version__, 'numpy' in sys.modules)"
    version, heavy = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert tuple(map(int, version.split(".")[:2])) > (0, 2)
    assert heavy == "False"
