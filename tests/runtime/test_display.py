"""Progress as lines in a log, and as a bar on a terminal."""

import sys

import pytest

from oocmkl.runtime.display import Display


@pytest.mark.parametrize(
    ("verbose", "first_and_last", "expected"),
    [(True, True, "step 0\nstep 4\n"), (True, False, ""), (False, True, "")],
)
def test_short_work_logs_at_most_its_first_and_last_line(capsys, verbose, first_and_last, expected):
    with Display(verbose, first_and_last) as display:
        for step in range(5):
            display.update(f"step {step}")
    assert capsys.readouterr().err == expected


def test_a_terminal_gets_a_bar_with_the_last_position(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with Display(True, first_and_last=False, total=4, bar_format="{n}/{total} {desc}") as display:
        display.update("nearly", 3)
    assert "3/4 nearly" in capsys.readouterr().err
