"""What is public keeps working. A line may be added to public_names.txt, or gain an optional argument."""

import inspect
import re
from pathlib import Path

import pytest

import flowlab as fl
from flowlab.cli.parser import parser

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


@pytest.mark.parametrize(("package", "above"), [("charts", "flowlab|studies"), ("flowlab", "studies")])
def test_imports_run_one_way(package, above):
    for path in (Path(__file__).parents[1] / package).rglob("*.py"):
        assert not re.search(rf"^\s*(from|import) ({above})\b", path.read_text(encoding="utf-8"), re.M), path


def test_studies_use_only_public_names():
    for path in (Path(__file__).parents[1] / "studies").rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        assert not re.search(r"^\s*(from|import) (charts|flowlab\.(?!meanfield\b))", source, re.M), path
