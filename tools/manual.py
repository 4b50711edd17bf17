"""Running the code in the manual, for the tests and to renew what the pages show of its output.

A page's blocks run in order, in an empty folder. Of a shell block, the `oocmkl` lines run. A block
directly below `<!-- not run -->` is left out. A `text` block that follows one holds its output. A
block that has a `title` is a file of that name.
"""

import io
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any

from click.testing import CliRunner

from oocmkl.cli import main
from tools.report import IMAGES, ROOT, Options, Row

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]}

BLOCK = re.compile(
    r"^(?P<skipped><!-- not run -->\n)?"
    r'```(?P<kind>\w*)(?: title="(?P<file>[^"]+)")?\n(?P<code>.*?)^```\n'
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)


def _run_commands(code: str) -> None:
    for line in re.findall(r"^oocmkl (.*)", code.replace("\\\n", ""), re.MULTILINE):
        result = CliRunner().invoke(main, shlex.split(line, comments=True), catch_exceptions=False)
        if result.exit_code:
            raise RuntimeError(f"oocmkl {line} failed:\n{result.output}")
        print(result.stdout, end="")


def run_page(page: Path) -> tuple[str, dict[str, Any]]:
    """Run a page in the current folder. This gives its text with new outputs, and its variables."""
    variables: dict[str, Any] = {"__name__": "__main__"}

    def run_block(block: re.Match[str]) -> str:
        if block["skipped"]:
            return block[0]
        with redirect_stdout(io.StringIO()) as printed:
            if block["file"]:
                Path(block["file"]).write_text(block["code"], encoding="utf-8")
            elif block["kind"] == "python":
                exec(compile(block["code"], page.name, "exec"), variables)
            elif block["kind"] == "sh":
                _run_commands(block["code"])
        if block["output"] is None:
            return block[0]
        lines = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
        return f"{block.string[block.start() : block.start('output')]}{lines}```\n"

    return BLOCK.sub(run_block, page.read_text(encoding="utf-8")), variables


def refresh(options: Options) -> Iterator[Row]:
    """Run the manual's code, and write its output and its pictures into the pages."""
    for name in options.chosen(PAGES):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            began = time.perf_counter()
            text, _ = run_page(PAGES[name])
            for picture in Path().glob("*.png"):
                if f"images/{picture.name})" in text:
                    shutil.copyfile(picture, IMAGES / picture.name)
        PAGES[name].write_text(text, encoding="utf-8")
        yield {"page": name, "seconds": time.perf_counter() - began}
