"""What each command does. Each gives its result twice: for JSON, and as text."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shlex
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TypeGuard

import flowlab as fl
from flowlab.base.errors import InputError
from flowlab.base.files import replacing, writable
from flowlab.base.text import table
from flowlab.cli import arguments, csv_output, json_output, text_output
from flowlab.cli.json_output import Facts, Result
from flowlab.cli.lists import flat
from flowlab.cli.models import arguments as models
from flowlab.flows.problems.user_code import missing_functions
from flowlab.numbers.checks import whole
from flowlab.results.flow_record import FlowRecord
from flowlab.results.readout import flow_record_of, record_of

Report = tuple[Facts, str]

_FIGURES = ".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg"
_OUTPUTS = "out", "plot", "csv"


def run(given: Namespace) -> Report:
    return _follow(fl.integrate, given)


def sweep(given: Namespace) -> Report:
    return _follow(fl.sweep, given, workers=given.workers, client=given.scheduler)


def _follow(function: Callable[..., Result], given: Namespace, **keywords: object) -> Report:
    """Call `integrate` or `sweep` with the model, the flow and the starts that the options give."""
    _check_paths(given)
    model, starts = models.model_and_starts(given)
    result = function(
        model, arguments.flow(given), starts, given.t_end, **arguments.options(given), **keywords
    )
    facts, text = _report(given, result)
    columns = models.columns_used(model)
    lines = [f"The {what} are {', '.join(map(repr, names))}. " for what, names in columns.items() if names]
    return facts | columns, "\n\n".join(filter(None, [text_output.paragraph("".join(lines)), text]))


def show(given: Namespace) -> Report:
    _check_paths(given)
    return _report(given, fl.load(given.file), given.chart)


def compare(given: Namespace) -> Report:
    _check_paths(given)
    loaded = fl.load(given.file)
    if not _is_run_of_flow(loaded):
        kind = json_output.kind_of(loaded).replace(
            "trajectory", "solution of an equation, which has no charts"
        )
        raise InputError(f"{given.file} holds a {kind}; expected one trajectory of a flow")
    return _report(given, fl.compare(loaded, flat(given.charts, "--charts"), max_steps=given.max_steps))


def prove(given: Namespace) -> Report:
    if not isinstance(loaded := fl.load(given.file), fl.Trajectory):
        raise InputError(f"{given.file} holds a {json_output.kind_of(loaded)}; expected one trajectory")
    record = record_of(loaded)
    record.chart(given.chart)  # A wrong name is refused before the work.
    facts = json_output.proof(record, loaded.prove(given.digits), given.chart)
    return facts, text_output.proof(facts)


def explore(given: Namespace) -> Report:
    port = whole(given.port, "--port", 0, 65535)
    if importlib.util.find_spec("bokeh") is None:
        raise InputError(
            'the companion needs Bokeh; install flowlab with its extra: pip install ".[explore]"'
        )
    from flowlab.explore.server import serve

    with contextlib.suppress(KeyboardInterrupt):
        serve(given.file, port, not given.no_browser)
    return {}, ""


def _is_run_of_flow(result: Result) -> TypeGuard[fl.Trajectory]:
    return isinstance(result, fl.Trajectory) and isinstance(record_of(result), FlowRecord)


def _check_paths(given: Namespace) -> None:
    """Refuse, before any work, a file that cannot be written or that the command uses twice."""
    taken = {os.path.realpath(Path(given.file).expanduser()): "the file to read"} if "file" in given else {}
    if vars(given).get("data"):
        taken[os.path.realpath(Path(given.data).expanduser())] = "--data"
    for option in _OUTPUTS:
        if (path := vars(given)[option]) is None:
            continue
        place = os.path.realpath(writable(path))
        if place in taken:
            raise InputError(f"--{option} is {path!r}, and so is {taken[place]}; expected another file")
        taken[place] = f"--{option}"
    if given.plot is not None and Path(given.plot).suffix.lower() not in _FIGURES:
        raise InputError(
            f"--plot is {given.plot!r}; expected a name that ends in one of {', '.join(_FIGURES)}"
        )


def _report(given: Namespace, result: Result, chart: str | None = None) -> Report:
    """Describe a result, and write the table and the figure that were asked for."""
    kind = json_output.kind_of(result)
    facts = getattr(json_output, kind)(result, chart)
    if (
        given.command == "show"
        and _is_run_of_flow(result)
        and not missing_functions(record_of(result).problem)
    ):
        facts |= json_output.reading(result)
    text = getattr(text_output, kind)(result, facts)
    if given.csv:
        csv_output.write(writable(given.csv), getattr(csv_output, kind)(result, facts))
    if given.plot:
        _draw(writable(given.plot), result, chart)
    facts["files"] = {option: vars(given)[option] for option in _OUTPUTS if vars(given)[option]}
    parts = [text]
    if facts["files"]:
        parts.append(f"Wrote {', '.join(facts['files'].values())}.")
    if steps := _next_steps(given, result):
        parts.append("Next:\n" + "\n".join(table([["", f"# {why}"], ["", line]]) for why, line in steps))
    return facts, "\n\n".join(filter(None, parts))


def _draw(path: Path, result: Result, chart: str | None) -> None:
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    figure = result.plot(chart) if isinstance(result, fl.Trajectory | fl.Training) else result.plot()
    with replacing(path) as draft:
        figure.savefig(draft, dpi=150)
    plt.close(figure)


def _next_steps(given: Namespace, result: Result) -> list[tuple[str, str]]:
    """Commands that the user may want to run next, each after its purpose."""
    steps = []
    record = flow_record_of(result) if _is_run_of_flow(result) else None
    if given.command == "run" and record and record.is_passable and not given.through:
        words = ["flowlab", *_without(given.words, "--chart", *(f"--{option}" for option in _OUTPUTS))]
        steps.append(("continue analytically past this end", [*words, "--through"]))
    if given.out and not given.plot:
        figure = str(Path(given.out).with_suffix(".png"))
        steps.append(("draw it", ["flowlab", "show", given.out, "--plot", figure]))
    if given.out and record and len(record.problem.named_charts) > 1:
        steps.append(("see which charts can follow it, and at what cost", ["flowlab", "compare", given.out]))
    return [(why, shlex.join(words)) for why, words in steps]


def _without(words: list[str], *options: str) -> list[str]:
    """A command line less some options, each of which takes one value."""
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if before not in options and word.split("=")[0] not in options]
