"""Each example runs as a user runs it. The scripts assert their own closed forms."""

import os
import pathlib
import re
import runpy
import subprocess
import sys

import pytest

import jaxbayes as jb

FOLDER = pathlib.Path(__file__).parents[1] / "examples"
SCRIPTS = sorted(path for path in FOLDER.glob("*.py") if path.stem != "quickstart")


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_an_example_meets_its_closed_form(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr()
    assert printed.out and not printed.err


def test_the_quickstart_prints_hubbles_constant_and_nothing_else(tmp_path):
    run = subprocess.run(
        [sys.executable, FOLDER / "quickstart.py"],
        capture_output=True,
        text=True,
        timeout=300,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(pathlib.Path(jb.__file__).parents[1])},
    )
    assert (run.returncode, run.stderr) == (0, "")
    assert "H0 = 423.937, sigma = 215.407" in run.stdout
    row = re.search(r"^H0 +(.*)", run.stdout, re.MULTILINE)[1]
    mean, _, _, lower, upper = map(float, row.split()[:5])
    # From 4,000 draws the mean's Monte Carlo error is under 1, and an HPD end's is about 4.
    assert mean == pytest.approx(423.937, abs=4)
    assert [lower, upper] == pytest.approx([338.77, 509.11], abs=15)
