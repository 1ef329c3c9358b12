"""The file of a trajectory."""

from __future__ import annotations

import json
import os
from urllib.parse import quote

import h5py
import numpy as np
from numpy.typing import NDArray

from flowlab.base import progress
from flowlab.base.errors import InputError
from flowlab.flows.problems.problem import FlowProblem, Problem
from flowlab.numbers.checks import FLOAT_DIGITS
from flowlab.numbers.json_values import typed
from flowlab.results.flow_record import FlowRecord, record_for
from flowlab.results.io.arrays import dimension, get, member, put
from flowlab.results.io.container import described_problem, described_programs, integer, real, text, writing
from flowlab.results.io.dense import MOST_BITS, WORK, read_solution, write_solution
from flowlab.results.io.description import describe, restore
from flowlab.results.io.programs import describe_programs
from flowlab.results.io.subspace import read_formulation, write_subspace
from flowlab.results.io.user_parts import UserParts
from flowlab.results.record import Column, Record, Stored
from flowlab_charts.chart import AtlasChart, Weights

# A table with more numbers than this may be saved without its decimals.
_LARGE_TABLE = 500_000


@progress.if_slow("saving the run")
def save(record: Record, path: str | os.PathLike[str]) -> None:
    user_parts = UserParts()
    described = describe(record.problem, user_parts)
    with writing(path, "trajectory", described, describe_programs(record.problem, user_parts)) as file:
        write(file, record, user_parts)


def link_name(name: str) -> str:
    """A chart's name as that of a dataset. Anything but letters, digits, - and _ is escaped as in a URL."""
    return quote(name, safe="", errors="replace").replace(".", "%2E") or "%"


def _places(problem: Problem) -> dict[str, Column]:
    """Each of a run's columns, by the path of its dataset."""
    if not isinstance(problem, FlowProblem):
        return {"t": "t", "y": None}
    charts = {f"charts/{link_name(name)}": chart for name, chart in problem.named_charts.items()}
    return {"t": "t", "loss": "loss", "excess_loss": "excess_loss", **charts}


def write(file: h5py.File, record: Record, user_parts: UserParts) -> None:
    """Write a run's attributes, tables and steps into a file that has its root attributes."""
    solution = record.solution
    file.attrs.update(
        fingerprint="",
        finished=int(record.is_finished),
        end_reason=str(solution.reason),
        end_t=float(solution.t),
        end_message=record.message,
        **({} if record.error is None else {"error": float(record.error)}),
        **{name: getattr(solution.work, name) for name in WORK},
    )
    places = {place: column for place, column in _places(record.problem).items() if _is_known(record, column)}
    exact, time = file.create_group("exact"), dimension(file, "t", record.floats("t"))
    in_decimals = [place for place, column in places.items() if _needs_decimals(record, column)]
    file.attrs["tables"] = json.dumps(list(places))
    exact.attrs.update(bits=record.bits, tables=json.dumps(in_decimals))
    for place, column in places.items():
        axes = [time, *_column_axis(file, place, column, record.problem.size)]
        if column != "t":
            put(file, place, record.floats(column), axes)
        if isinstance(column, AtlasChart):
            file[place].attrs["columns"] = [str(name) for name in column.coordinates]
        if place in in_decimals:
            if isinstance(column, AtlasChart):
                axes = [time, coordinate_axis(exact, place, column)]
            put(exact, _exact_place(place), record.decimals(column), axes)
        if (
            isinstance(record, FlowRecord)
            and isinstance(column, AtlasChart)
            and _is_resampled(record, column)
        ):
            _write_between(file.require_group("between"), place, record.resampled(column), column)
    write_solution(file.create_group("dense"), solution, user_parts)
    write_subspace(file["dense"], record.formulation)


def _is_known(record: Record, column: Column) -> bool:
    """Whether a column can be computed. A user's chart may lack the map that leads to it."""
    try:
        record.floats(column)
    except InputError:
        if not isinstance(column, AtlasChart) or column.is_weights:
            raise
        return False
    return True


def _exact_place(place: str) -> str:
    """A column's path within /exact. In netCDF, a dataset named after a dimension must be that dimension."""
    return "time" if place == "t" else place


def coordinate_axis(group: h5py.Group, place: str, chart: AtlasChart) -> h5py.Dataset:
    """The axis of a chart's coordinates, beside the table at `place`.

    At the root, xarray would multiply the rows of every table by its length.
    """
    return dimension(group, f"{place}_coordinate", [str(name) for name in chart.coordinates])


def _column_axis(file: h5py.Group, place: str, column: Column, width: int) -> list[h5py.Dataset]:
    """The axes of a column after that of time: one for a state, and none for a number."""
    if isinstance(column, AtlasChart):
        return [coordinate_axis(file, place, column)]
    return [dimension(file, "component", range(width))] if column is None else []


def _write_between(group: h5py.Group, place: str, values: NDArray[np.bytes_], chart: AtlasChart) -> None:
    lengths = {"step": values.shape[0], "node": values.shape[1]}
    axes = [group[name] if name in group else dimension(group, name, n) for name, n in lengths.items()]
    name = place.removeprefix("charts/")
    put(group, name, values, [*axes, coordinate_axis(group, name, chart)])


def _needs_decimals(record: Record, column: Column) -> bool:
    """Whether to save a column's decimals.

    A large table does without, if float64 holds all that was asked for and the steps can give the rest.
    """
    is_large = not isinstance(column, str) and record.floats(column).size > _LARGE_TABLE
    is_precise = record.problem.accuracy.goal < 10.0**-FLOAT_DIGITS
    return not is_large or is_precise or any(chart.is_user for chart in record.problem.given_charts)


def _is_resampled(record: Record, column: Column) -> bool:
    """Whether `at` would need a user's chart to get from the steps to this table's chart."""
    if not isinstance(column, AtlasChart) or not any(segment.steps for segment in record.solution.segments):
        return False
    if not (column.is_user or column.is_weights):
        return False
    charts = {segment.frame.chart for segment in record.solution.segments}
    return any(chart != column and (chart.is_user or column.is_user) for chart in charts)


def read(file: h5py.File, user_parts: UserParts) -> Record:
    """Read and check a run. It gets those of the user's functions that are in `user_parts`."""
    user_parts.programs = described_programs(file)
    problem, dense = restore(described_problem(file), user_parts), member(file, "dense")
    formulation = read_formulation(dense, problem)
    solution = read_solution(dense, formulation.integrated.problem, user_parts)
    if solution.ending is None or text(file, "end_reason") != solution.reason:
        raise ValueError("the attribute 'end_reason' does not agree with /dense")
    record, exact = record_for(formulation, solution), member(file, "exact")
    record.bits = integer(exact, "bits", 2, MOST_BITS)
    tables, in_decimals = (typed(json.loads(text(node, "tables")), list) for node in (file, exact))
    for place in tables + in_decimals:
        member(file, typed(place, str), h5py.Dataset)
    count, steps = len(get(file, "t", [None])), sum(segment.steps for segment in solution.segments)
    for place, column in _places(problem).items():
        # A user's chart may have no map from the weights, and a later flowlab may know more charts.
        if place not in tables and not isinstance(column, str | Weights | None):
            continue
        shape = [count] if isinstance(column, str) else [count, record.problem.size]
        has_decimals = place in in_decimals or isinstance(column, str)
        decimals = get(exact, _exact_place(place), shape, "S") if has_decimals else None
        record.stored[column] = Stored(get(file, place, shape), decimals)
        if _is_resampled(record, column):
            between = get(file, place.replace("charts/", "between/"), [steps, None, record.problem.size], "S")
            if between.shape[1] < 3:
                raise ValueError(f"/between has {between.shape[1]} nodes; expected at least 3")
            record.between[column] = between
    record.is_finished = bool(integer(file, "finished", 0, 1))
    record.error = real(file, "error") if record.is_finished and problem.accuracy.digits else None
    return record
