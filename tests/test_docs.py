"""The manual's code runs, and its API pages are complete."""

import inspect
import pathlib
import re
import sys
import textwrap
import types

import matplotlib.pyplot as plt
import pytest

import jaxbayes as jb

ROOT = pathlib.Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


def public_objects():
    objects = {name: getattr(jb, name) for name in jb.__all__ if callable(getattr(jb, name))}
    for name in ("checks", "conjugate", "plot", "priors"):
        module = getattr(jb, name)
        objects |= {f"{name}.{member}": getattr(module, member) for member in module.__all__}
    return objects


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_code_of_a_page_runs_as_one_script(page, tmp_path, monkeypatch):
    text, script = page.read_text("utf-8"), types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", script)  # so that its functions can be pickled
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    try:
        for block in BLOCK.finditer(text):
            # Blank lines make a traceback point at the page's own line.
            code = "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
            exec(compile(code, page, "exec"), vars(script))
    finally:
        plt.close("all")


def test_the_api_pages_list_every_public_name():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/api/*.md"))
    listed = set(re.findall(r"^::: jaxbayes\.(\S+)$", pages, re.MULTILINE))
    assert public_objects().keys() - listed == set()


def test_every_public_function_has_an_example():
    functions = {k: v for k, v in public_objects().items() if not inspect.isclass(v)}
    assert [name for name, value in functions.items() if ">>> " not in (value.__doc__ or "")] == []


def test_the_page_of_examples_shows_every_script():
    shown = re.findall(
        r'--8<-- "(examples/\w+\.py)"', (ROOT / "docs/examples.md").read_text("utf-8")
    )
    assert {ROOT / path for path in shown} == set(ROOT.glob("examples/*.py"))
