"""The manual's examples run and give the values that they state, and its links lead somewhere.

A comment `# → text` gives what its line prints or evaluates to. Within the text, … stands for anything.
"""

import ast
import contextlib
import io
import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
each_page = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)


def require(text, expression):
    with contextlib.redirect_stdout(io.StringIO()) as printed, np.printoptions(legacy="1.25"):
        value = expression()
        found = printed.getvalue().strip() or repr(value)
    assert re.fullmatch(".*".join(map(re.escape, text.split("…"))), found, re.S), found


def with_checks(example):
    lines, tree = example.splitlines(), ast.parse(example)
    stated = {k for k, line in enumerate(lines, 1) if "# → " in line}
    for node in [*ast.walk(tree)]:
        if isinstance(node, ast.Expr) and node.end_lineno in stated:
            stated.remove(node.end_lineno)
            text = lines[node.end_lineno - 1].split("# → ")[1]
            node.value = ast.parse(
                f"require({text!r}, lambda: ({ast.unparse(node.value)}))", mode="eval"
            ).body
    assert not stated
    return tree


def test_a_wrong_value_is_noticed():
    exec(compile(with_checks("2 / 3  # → 0.66…"), "", "exec"))
    with pytest.raises(AssertionError):
        exec(compile(with_checks("2 / 3  # → 0.67…"), "", "exec"))


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data/samples", tmp_path / "data/samples")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example", "require": require}
    for example in re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
        exec(compile(with_checks(example), page.name, "exec"), names)
    plt.close("all")


@each_page
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
