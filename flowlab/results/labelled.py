"""Results as xarray's data sets. Each coordinate is a variable, so a data frame has one row a step."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from flowlab.numbers.types import FloatArray
from flowlab.results.flow_record import FlowRecord
from flowlab.results.record import Record
from flowlab_charts.chart import Chart

if TYPE_CHECKING:
    import xarray


def state_names(size: int) -> list[str]:
    return [f"y{k}" for k in range(size)]


def add_columns(
    variables: dict[str, FloatArray], names: Iterable[object], table: FloatArray, prefix: str
) -> None:
    """Add each column of `table` to `variables` under its name, with the prefix if that name is taken."""
    for name, column in zip(map(str, names), table.T, strict=True):
        variables[f"{prefix}_{name}" if name in variables else name] = column


def run_dataset(record: Record, chart: str | Chart | None) -> xarray.Dataset:
    """A run's rows. A flow has its losses, its weights, and its coordinates in `chart`."""
    import xarray

    variables = {"t": record.floats("t")}
    if isinstance(record, FlowRecord):
        variables |= {name: record.floats(name) for name in ("loss", "excess_loss")}
        for shown in dict.fromkeys([record.chart("weights"), record.chart(chart or record.error_chart)]):
            add_columns(variables, shown.coordinates, record.floats(shown), shown.name)
    else:
        add_columns(variables, state_names(record.problem.size), record.floats(record.chart(chart)), "state")
    attributes = {"end_reason": str(record.solution.reason), "end_message": record.message}
    return xarray.Dataset({name: ("t", x.copy()) for name, x in variables.items()}, attrs=attributes)
