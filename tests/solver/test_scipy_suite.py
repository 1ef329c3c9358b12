"""SciPy's own tests of `solve_ivp`, from the installed SciPy, with `fl.Radau` for its Radau."""

import ast
import inspect
from pathlib import Path

import pytest
from scipy.integrate import _ivp

import flowlab as fl

SOURCE = Path(_ivp.__file__).parent / "tests/test_ivp.py"
pytestmark = pytest.mark.skipif(not SOURCE.exists(), reason="this SciPy comes without its tests")


class WithoutCounts(ast.NodeTransformer):
    """Drops the assertions on numbers of calls, which describe one method, and pytest's marks."""

    def visit_Assert(self, node):
        counts = any(getattr(part, "attr", "") in ("nfev", "njev", "nlu") for part in ast.walk(node))
        return ast.copy_location(ast.Pass(), node) if counts else node

    visit_Expr = visit_Assert

    def visit_FunctionDef(self, node):
        node.decorator_list = []
        return self.generic_visit(node)


TREE = WithoutCounts().visit(ast.parse(SOURCE.read_text() if SOURCE.exists() else ""))
NAMES = [
    node.name
    for node in TREE.body
    if getattr(node, "name", "").startswith("test_")
    and ("Radau" in ast.unparse(node) or "method" in [argument.arg for argument in node.args.args])
]


@pytest.mark.parametrize("name", NAMES)
def test_with_flowlabs_method(name, monkeypatch):
    monkeypatch.setitem(_ivp.ivp.METHODS, "Radau", fl.Radau)
    scope = {}
    exec(compile(TREE, str(SOURCE), "exec"), scope)
    scope["Radau"], test = fl.Radau, scope[name]
    fixtures = {"method": "Radau", "num_parallel_threads": 1}
    test(*(fixtures[argument] for argument in inspect.signature(test).parameters))
