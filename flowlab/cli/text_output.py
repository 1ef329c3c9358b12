"""Each kind of result in words, for a reader at a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeVar

import mpmath
import numpy as np

from flowlab.base.text import printable, table
from flowlab.cli.json_output import Facts, digits_of, event_name
from flowlab.results.readout import flow_record_of, record_of
from flowlab.sweeps.result import plan_of

if TYPE_CHECKING:
    from flowlab import Sweep, Training, Trajectory
    from flowlab.analysis.comparison import Comparison

_MOST_ROWS, _MOST_COLUMNS = 9, 6
# A chart has strayed if it deviates by this many times the accuracy asked for.
_STRAYS = 1000

_Item = TypeVar("_Item")


def paragraph(text: str) -> str:
    return textwrap.fill(printable(text), 100, break_on_hyphens=False, break_long_words=False)


def _short(x: float | None, digits: int = 7) -> str:
    return "-" if x is None or not np.isfinite(float(x)) else f"{float(x):.{digits}g}"


def _few(items: list[_Item], most: int, rest: _Item) -> list[_Item]:
    """The first `most` items, and then `rest` if there are more."""
    return items if len(items) <= most else [*items[:most], rest]


def _heading(facts: Facts) -> str:
    if "model" not in facts:
        return "An equation, from t = {} to {}".format(*facts["t_span"])
    chart = "" if facts["integrated_in"] == "auto" else f", in the chart {facts['integrated_in']}"
    end = facts["t_end"]
    return f"{facts['flow']} on {facts['model']}, to t = {end if isinstance(end, str) else f'{end:g}'}{chart}"


def _accuracy(facts: Facts) -> str:
    if facts["digits"] is None:
        return f"rtol {facts['rtol']:g}, not checked"
    if facts["error"] is None or facts["error"] > 10.0 ** -facts["digits"]:
        return f"{facts['digits']} digits were asked for, and are NOT confirmed"
    return f"{facts['digits']} digits, confirmed by a second run (estimated error {facts['error']:.1e})"


def trajectory(run: Trajectory, facts: Facts) -> str:
    digits, end, work = digits_of(record_of(run).problem), facts["end"], run.work

    def long(x: float | str | None) -> str:
        with mpmath.workdps(digits + 10):
            return "-" if x is None else mpmath.nstr(mpmath.mpf(x), digits, min_fixed=-4)

    marks = [(p["t"], f"passes {p['reason']}") for p in facts["passages"]]
    marks += [(event["t"], event_name(record_of(run).problem, event["index"])) for event in facts["events"]]
    lines = [
        ["on the way", f"{what} at t = {long(t)}"] for t, what in sorted(marks, key=lambda m: float(m[0]))
    ]
    lines = _few(lines, _MOST_ROWS, ["", f"and {len(lines) - _MOST_ROWS} more"])
    lines.append(["end", f"{end['reason']} at t = {long(end['t'])}"])
    if "point" in end:
        values = _few([f"{name} = {long(x)}" for name, x in end["point"].items()], _MOST_COLUMNS, "...")
        lines += [[f"there, in {end['chart']}" if k == 0 else "", value] for k, value in enumerate(values)]
        lines.append(["last loss", long(facts["last"]["loss"])])
        if (excess := facts["last"]["excess_loss"]) not in (None, facts["last"]["loss"]):
            lines.append(
                ["", f"{abs(float(excess)):.4g} {'below' if float(excess) < 0 else 'above'} the plateau"]
            )
    lines += [
        ["accuracy", _accuracy(facts)],
        ["work", f"{work.steps:,} steps, {work.calls:,} calls of the field"],
    ]
    parts = [paragraph(_heading(facts)), paragraph(end["message"]), table(lines)]
    if "decay" in facts:
        parts.append(table([*_reading(facts)]))
    parts.append(_rows(run, facts))
    return "\n\n".join(parts)


def _reading(facts: Facts) -> Iterator[list[str]]:
    def groups(found: list[tuple[int, ...]]) -> str:
        return ", ".join(map(str, map(tuple, found)))

    plateaus = facts["plateaus"]
    for found in plateaus[:_MOST_ROWS]:
        yield ["plateau", f"loss {found['loss']:.7g} from t = {found['t_start']:.4g} to {found['t_end']:.4g}"]
        if found.get("index") is not None:
            merged = f", where the units {groups(found['clusters'])} coincide" if found["clusters"] else ""
            yield ["", f"beside a critical point of index {found['index']}{merged}"]
    if len(plateaus) > _MOST_ROWS:
        yield ["", f"and {len(plateaus) - _MOST_ROWS} more"]
    if not plateaus:
        yield ["plateau", "none"]
    law = facts["decay"]
    yield ["decay of the loss", law["law"]]
    if law["lojasiewicz"]:
        yield ["", f"Lojasiewicz exponent {_short(law['lojasiewicz'], 4)}"]
    yield ["merging units", groups(facts["clusters"]) or "none"]


def _rows(run: Trajectory, facts: Facts) -> str:
    """A table of a few rows, evenly spread over the run's."""
    y, has_loss = run.in_chart(facts["chart"]), facts["chart"] is not None
    chosen = np.linspace(0, len(y) - 1, min(len(y), _MOST_ROWS)).round().astype(int)
    names = ["t", "loss"] if has_loss else ["t"]
    rows = [[*names, *_few(facts["coordinates"], _MOST_COLUMNS, "...")]]
    for k in chosen:
        values = [run.t[k], *([run.loss[k]] if has_loss else []), *y[k, :_MOST_COLUMNS]]
        rows.append([*map(_short, values)])
    where = f", in {facts['chart']}" if has_loss else ""
    if np.isnan(y[chosen]).any():
        where += " (- where it does not reach)"
    return printable(f"{len(chosen)} of its {len(y):,} rows{where}:") + "\n" + table(rows, right=range(9))


def proof(facts: Facts) -> str:
    end, deviation = facts["end"], facts["deviation"]
    rows = [[event["name"], f"t = {event['t']}"] for event in facts["events"]]
    rows.append([end["reason"], f"t = {end['t']}"])
    if "loss" in end:
        rows.append(["loss", end["loss"]])
    rows += map(list, facts["state"].items())
    run = (
        "has other events or another end"
        if deviation is None
        else f"is within {deviation:.1e} of it at the points checked"
    )
    verdict = f"The true solution is proved to lie in these balls, to {facts['proved_digits']} digits."
    return "\n".join(
        [
            paragraph(_heading(facts)),
            "",
            verdict,
            table([["", *row] for row in rows]),
            f"The stored run {run}.",
        ]
    )


def comparison(compared: Comparison, facts: Facts) -> str:
    run, entries = compared.run, compared.values()
    allowed = min(_STRAYS * 10.0 ** -digits_of(record_of(run).problem), 0.1)
    strays = [entry.name for entry in entries if entry.deviation > allowed]
    complete = [entry for entry in entries if entry.is_complete and entry.name not in strays]
    if complete:
        best = min(complete, key=lambda entry: entry.work.calls)
        verdict = f"Followed to the end: {', '.join(entry.name for entry in complete)}."
        if len(complete) > 1:
            verdict += f" Of these, {best.name} took the fewest calls."
    else:
        verdict = "None of these charts alone follows the run to its end."
    if strays:
        verdict += (
            f" Far from the given run: {', '.join(strays)}. A chart controls only its own coordinates,"
            " and may lose one that is a small difference of them, such as u."
        )
    if short := [entry.name for entry in entries if entry.run and record_of(entry.run).solution.end_point]:
        verdict += (
            f" Singular where the flow ends or passes an end: {', '.join(short)}."
            " Those stop a little before it, and take its time from a run that may change charts."
        )
    legend = (
        "The deviation is the largest difference from the given run, relative to each coordinate in "
        f"{flow_record_of(run).error_chart.name}. The condition's range is over the given curve."
    )
    if run.digits:
        legend += " Steps and calls include the runs that check the digits."
    heading = f"{_heading(facts['run'])}; {_accuracy(facts['run'])}"
    return "\n\n".join([paragraph(heading), repr(compared), paragraph(verdict), paragraph(legend)])


def sweep(swept: Sweep, facts: Facts) -> str:
    def span(spread: Facts) -> str:
        return " to ".join(dict.fromkeys(_short(spread[end], 4) for end in ("min", "max")))

    rows = [["end", "starts", "at t", "with the loss"]]
    rows += [[name, f"{e['count']:,}", span(e["t"]), span(e["loss"])] for name, e in facts["ends"].items()]
    lines = [["starts", " x ".join(map(str, facts["shape"]))]]
    lines += [["varied", name] for name in facts.get("varied", [])]
    for index, event in enumerate(facts["events"]):
        when = f", at t = {span(event['t'])}" if event["count"] else ""
        lines.append([event_name(plan_of(swept).template, index), f"{event['count']:,} starts{when}"])
    lines.append(["accuracy", _accuracy(facts)])
    lines += [[f"start {index}", message] for index, message in list(facts["failures"].items())[:3]]
    advice = (
        "The sweep is unfinished. The same command goes on with it." if "pending" in facts["counts"] else ""
    )
    return "\n\n".join(filter(None, [paragraph(_heading(facts)), table(lines), table(rows, (1,)), advice]))


def training(run: Training, facts: Facts) -> str:
    told = {"kind", "model", "rule", "message", "ends", "chart", "coordinates", "loss"}
    lines = [[name, value] for name, value in facts.items() if name not in told and value not in (None, [])]
    losses = dict.fromkeys(_short(facts["loss"][end]) for end in ("min", "max"))
    lines.append(["last loss", " to ".join(losses)])
    heading = f"Training by {facts['rule']} on {facts['model']}"
    return "\n\n".join([paragraph(heading), paragraph(facts["message"]), table(lines)])
