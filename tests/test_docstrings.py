"""`help` on a public name gives its parameters, its result and an example, and the example is right.

The examples may use `fl` and `np`, and write files into the current folder.
"""

import doctest
import enum
import functools
import inspect
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest

import flowlab as fl

# Users get these from a call, and do not construct them.
RESULTS = {"Measurement", "Point", "Prediction", "Reason", "Sweep", "Training", "Trajectory"}


def public(prefix, module):
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            yield from public(f"{prefix}{name}.", thing)
        elif callable(thing):
            yield prefix + name, thing
            bases = thing.__mro__ if inspect.isclass(thing) else ()
            for base in (base for base in bases if base.__module__.startswith("flowlab")):
                for key, member in vars(base).items():
                    is_shown = inspect.getattr_static(thing, key) is member and not key.startswith("_")
                    if is_shown and isinstance(member, property | functools.cached_property):
                        yield f"{prefix}{name}.{key}", member
                    elif is_shown and inspect.isroutine(member):
                        yield f"{prefix}{name}.{key}", getattr(thing, key)


# An inherited method counts once.
NAMES = {name: thing for thing, name in {thing: name for name, thing in [*public("", fl)][::-1]}.items()}


def section(text, title):
    found = re.search(rf"^{title}\n-+\n(.*?)(?=^\w+( \w+)?\n-+\n|\Z)", text, re.M | re.S)
    return found[1] if found else ""


@pytest.mark.parametrize("name", sorted(NAMES))
def test_help_is_complete_and_its_example_is_right(name, tmp_path, monkeypatch):
    thing, text = NAMES[name], inspect.cleandoc(NAMES[name].__doc__ or "")
    assert text
    if isinstance(thing, property | functools.cached_property):
        return
    if not (
        inspect.isclass(thing) and (thing.__name__ in RESULTS or issubclass(thing, Exception | enum.Enum))
    ):
        signature = inspect.signature(thing)
        listed = re.findall(
            r"\w+", " ".join(re.findall(r"^[\w*][\w*, ]*", section(text, "Parameters"), re.M))
        )
        assert set(listed) == set(signature.parameters) - {"self"}
        assert inspect.isclass(thing) or signature.return_annotation == "None" or section(text, "Returns")
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(section(text, "Examples"), {"fl": fl, "np": np}, name, None, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(test)
    plt.close("all")
    assert any(example.want for example in test.examples) and not outcome.failed
