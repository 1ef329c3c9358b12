"""What is public keeps working. A line may be added to public_names.txt, or gain an optional argument."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import flowlab as fl
from flowlab.cli.parser import parser

ROOT = Path(__file__).parents[1]

# Users get these from a call, and do not construct them.
RESULTS = {"Measurement", "Point", "Prediction", "Reason", "Sweep", "Training", "Trajectory"}


def signature(function):
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature([p for p in bare if p.name != "self"]))


def members(prefix, kind):
    own = [base for base in kind.__mro__ if base.__module__.split(".")[0] in ("flowlab", "flowlab_charts")]
    names = {name for base in own for name in [*vars(base), *vars(base).get("__annotations__", ())]}
    for name in sorted(name for name in names if not name.startswith("_")):
        member = getattr(kind, name, None)
        yield f"{prefix}.{name}{signature(member) if inspect.isroutine(member) and callable(member) else ''}"


def surface(prefix, module):
    for name in module.__all__:
        thing, path = getattr(module, name), f"{prefix}.{name}"
        if inspect.ismodule(thing):
            yield from surface(path, thing)
        elif inspect.isclass(thing):
            yield path if name in RESULTS or issubclass(thing, Exception) else path + signature(thing)
            yield from members(path, thing)
        else:
            yield path + signature(thing) if callable(thing) else path


def flags():
    for name, command in parser()._subparsers._group_actions[0].choices.items():
        yield f"flowlab {name} " + " ".join(re.findall(r"--[\w-]+", command.format_usage()))


def test_the_names_signatures_and_flags_are_those_released():
    pinned = Path(__file__).with_name("public_names.txt").read_text(encoding="utf-8").splitlines()
    assert [*surface("fl", fl), *flags()] == pinned


def test_no_module_uses_a_private_name_of_another():
    # These belong to named tuples, mpmath and numba.
    foreign = {"_make", "_replace", "_mpf_", "_getvalue"}
    for path in [*(ROOT / "flowlab").rglob("*.py"), *(ROOT / "charts").rglob("*.py")]:
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        defined |= {
            node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        defined |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        used = {node.attr for node in attributes if ast.unparse(node.value) not in ("self", "super()")}
        used |= {alias.name for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names}
        assert {name for name in used - defined - foreign if re.match("_[^_]", name)} == set(), path


def test_a_users_own_charts_module_shadows_nothing(tmp_path):
    (tmp_path / "charts.py").write_text("raise SystemExit('the wrong charts were imported')")
    (tmp_path / "script.py").write_text("import flowlab as fl; print(fl.Perceptron('in').loss([1, 1, 1, 0]))")
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True).strip() == "0.0"


def test_studies_use_only_public_names():
    for path in (ROOT / "studies").rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        assert not re.search(r"^\s*(from|import) (flowlab_charts|flowlab\.(?!meanfield\b))", source, re.M), (
            path
        )
