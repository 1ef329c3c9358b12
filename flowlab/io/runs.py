"""The file of a trajectory."""

from __future__ import annotations

import json
import os
import warnings
from typing import Any
from urllib.parse import quote

import h5py

from flowlab.arithmetic.checks import FLOAT_DIGITS
from flowlab.base.errors import FlowWarning
from flowlab.io.arrays import dimension, get, member, put
from flowlab.io.container import described_problem, integer, real, text, writing
from flowlab.io.dense import MOST_BITS, WORK, read_solution, write_solution
from flowlab.io.description import describe, restore
from flowlab.io.fingerprint import fingerprint
from flowlab.io.parts import typed
from flowlab.io.subspace import read_span, write_span
from flowlab.io.user_parts import UserParts, is_users
from flowlab.ivp.trajectory import Trajectory
from flowlab.problems.placeholders import given_charts
from flowlab.problems.problem import FlowProblem
from flowlab.results.record import Column, Rows, Stored, named_charts
from flowlab_charts import Chart, Weights

_LARGE_TABLE = 500_000


def save(run: Trajectory, path: str | os.PathLike[str]) -> None:
    own = UserParts()
    with writing(path, "trajectory", describe(run._problem, own)) as file:
        write(file, run, own, fingerprint(run._problem))


def link_name(name: str) -> str:
    """A chart's name as that of a dataset. Anything but letters, digits, - and _ is escaped as in a URL."""
    return quote(name, safe="", errors="replace").replace(".", "%2E") or "%"


def _layout(problem: Any) -> dict[str, Column]:
    """Where each of a run's arrays lies."""
    if not isinstance(problem, FlowProblem):
        return {"t": "t", "y": None}
    charts = {f"charts/{link_name(name)}": chart for name, chart in named_charts(problem).items()}
    return {"t": "t", "loss": "loss", "excess_loss": "excess_loss", **charts}


def write(file: h5py.File, run: Trajectory, own: UserParts, of_functions: str) -> None:
    rows, path = run._rows, run._solution
    assert path.ending is not None
    file.attrs.update(
        fingerprint=of_functions,
        finished=int(run.is_finished),
        end_reason=str(path.reason),
        end_t=float(path.t),
        end_message=path.ending.message(float(path.t)),
        **({} if run.error is None else {"error": float(run.error)}),
        **{name: getattr(run.work, name) for name in WORK},
    )
    layout = {place: column for place, column in _layout(run._problem).items() if rows.has(column)}
    exact, time = file.create_group("exact"), dimension(file, "t", rows.floats("t"))
    in_decimals = [place for place, column in layout.items() if _needs_decimals(rows, column)]
    file.attrs["tables"] = json.dumps(list(layout))
    exact.attrs.update(bits=rows.bits, tables=json.dumps(in_decimals))
    for place, column in layout.items():
        axes = [time, *_column_axis(file, place, column, rows.width)]
        if column != "t":
            put(file, place, rows.floats(column), axes)
        if isinstance(column, Chart):
            file[place].attrs["columns"] = [str(name) for name in column.coordinates]
        if place in in_decimals:
            put(exact, _exact_place(place), rows.decimals(column), axes)
        if _is_resampled(rows, column):
            _write_between(file.require_group("between"), place, rows.resampled(column), axes[-1])
    write_solution(file.create_group("dense"), path, own)
    write_span(file["dense"], run._problem)


def _exact_place(place: str) -> str:
    """In netCDF, a dataset that is named after a dimension must be that dimension."""
    return "time" if place == "t" else place


def _column_axis(file: h5py.File, place: str, column: Column, width: int) -> list[h5py.Dataset]:
    if isinstance(column, Chart):
        names = [str(name) for name in column.coordinates]
        return [dimension(file, f"{place.removeprefix('charts/')}_coordinate", names)]
    return [dimension(file, "component", range(width))] if column is None else []


def _write_between(group: h5py.Group, place: str, values: Any, coordinate: h5py.Dataset) -> None:
    lengths = {"step": values.shape[0], "node": values.shape[1]}
    axes = [group[name] if name in group else dimension(group, name, n) for name, n in lengths.items()]
    put(group, place.removeprefix("charts/"), values, [*axes, coordinate])


def _needs_decimals(rows: Rows, column: Column) -> bool:
    """A large table does without, if float64 holds all that was asked for and the steps can give the rest."""
    accuracy = rows.problem.accuracy
    is_large = not isinstance(column, str) and rows.floats(column).size > _LARGE_TABLE
    is_precise = (accuracy.rtol or 10.0 ** -(accuracy.digits or 0)) < 10.0**-FLOAT_DIGITS
    return not is_large or is_precise or any(map(is_users, given_charts(rows.problem)))


def _is_resampled(rows: Rows, column: Any) -> bool:
    """Whether `at` would need a user's chart to get from the steps to this table's chart."""
    if isinstance(column, str | None) or not any(segment.steps for segment in rows.solution.segments):
        return False
    if not (is_users(column) or isinstance(column, Weights)):
        return False
    charts = {segment.frame.chart for segment in rows.solution.segments}
    return any(chart != column and (is_users(chart) or is_users(column)) for chart in charts)


def read(file: h5py.File) -> Trajectory:
    run = read_with(file, UserParts())
    if not run.is_finished:
        warnings.warn(run.end.message, FlowWarning, stacklevel=3)
    return run


def read_with(file: h5py.File, own: UserParts) -> Trajectory:
    """The run, with those of the user's functions that are in `own`."""
    problem = restore(described_problem(file), own)
    read_span(member(file, "dense"), problem)
    path = read_solution(member(file, "dense"), problem, own)
    if path.ending is None or text(file, "end_reason") != path.reason:
        raise ValueError("the attribute 'end_reason' does not agree with /dense")
    rows, exact = Rows(problem, path), member(file, "exact")
    rows.bits = integer(exact, "bits", 2, MOST_BITS)
    tables, in_decimals = (typed(json.loads(text(node, "tables")), list) for node in (file, exact))
    for place in tables + in_decimals:
        member(file, typed(place, str), h5py.Dataset)
    count, steps = len(get(file, "t", [None])), sum(segment.steps for segment in path.segments)
    for place, column in _layout(problem).items():
        # A user's chart may have no map from the weights, and a later flowlab may know more charts.
        if place not in tables and not isinstance(column, str | Weights | None):
            continue
        shape = [count] if isinstance(column, str) else [count, rows.width]
        has_decimals = place in in_decimals or isinstance(column, str)
        decimals = get(exact, _exact_place(place), shape, "S") if has_decimals else None
        rows.stored[column] = Stored(get(file, place, shape), decimals)
        if _is_resampled(rows, column):
            between = get(file, place.replace("charts/", "between/"), [steps, None, rows.width], "S")
            if between.shape[1] < 3:
                raise ValueError(f"/between has {between.shape[1]} nodes; expected at least 3")
            rows.between[column] = between
    is_finished = bool(integer(file, "finished", 0, 1))
    is_checked = is_finished and problem.accuracy.digits is not None
    return Trajectory._of(rows, real(file, "error") if is_checked else None, is_finished)
