"""Each kind of result as the rows of a CSV file, the first being its header."""

from __future__ import annotations

import csv
import math
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

from flowlab.base.files import replacing
from flowlab.base.text import text_cell
from flowlab.cli.json_output import Facts, digits_of, number
from flowlab.results.readout import record_of
from flowlab.sweeps.result import given_columns, plan_of, table_of

if TYPE_CHECKING:
    from flowlab import Sweep, Training, Trajectory
    from flowlab.analysis.comparison import Comparison

Rows = Iterator[Iterable[object]]


def write(path: Path, rows: Rows) -> None:
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8", errors="replace") as file:
        csv.writer(file).writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    """A value as the writer should get it. NaN becomes None, which is written as a blank."""
    if isinstance(value, str):
        return text_cell(value)
    return None if isinstance(value, float) and math.isnan(value) else value


def _long(x: float | str | None) -> float | Decimal | None:
    """A number of the JSON. One with many digits is a string there, and must not be written as text."""
    return Decimal(x) if isinstance(x, str) else x


def trajectory(run: Trajectory, facts: Facts) -> Rows:
    """A row for each step, with all the digits that were asked for."""
    names = ["t", "loss", "excess_loss"] if facts["chart"] else ["t"]
    digits = digits_of(record_of(run).problem)
    yield [*names, *facts["coordinates"]]
    columns = [*(getattr(run.exact, name) for name in names), *run.exact.in_chart(facts["chart"]).T]
    for row in zip(*columns, strict=True):
        yield [_long(number(x, digits)) for x in row]


def comparison(_: Comparison, facts: Facts) -> Rows:
    yield ["chart", *next(iter(facts["charts"].values()))]
    for name, found in facts["charts"].items():
        yield [name, *(found | {"t": _long(found["t"])}).values()]


def sweep(swept: Sweep, facts: Facts) -> Rows:
    names = plan_of(swept).names[: plan_of(swept).template.size]
    columns = [
        (f"start_{name}" if name in names else name, x.ravel()) for name, x in given_columns(swept).items()
    ]
    columns += table_of(swept, facts["chart"]).items()
    yield [name for name, _ in columns]
    for row in zip(*(values for _, values in columns), strict=True):
        yield [value.item() for value in row]


def training(run: Training, facts: Facts) -> Rows:
    names = "step", "t", "gain", "loss", "excess_loss"
    yield ["chain", *names, *facts["coordinates"]]
    for index in range(len(run)):
        chain = run[index]
        columns = [*(getattr(chain, name) for name in names), *chain.in_chart(facts["chart"]).T]
        for row in zip(*(column.tolist() for column in columns), strict=True):
            yield [index, *row]
