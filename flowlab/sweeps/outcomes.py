"""What is kept of each start: one row in each of a few arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from flowlab.flows.problems.problem import FlowProblem
from flowlab.numbers.types import BoolArray, IntArray
from flowlab.sweeps.plan import Plan

# A reason is kept as its position here, in files too. New ones go at the end.
REASONS = (
    *("pending", "failed", "reached", "event", "step_unit", "derivative_unit", "linear_unit", "dead_unit"),
    *("left_chart", "not_unique", "blow_up", "not_finite", "work_limit"),
)
PENDING, FAILED, REACHED, EVENT = range(4)
# Files hold these words, by which a later call knows to try the start again.
WORKERS_DIED = "each worker that took this start died"


# A column has one row a start, of floats or of integers.
ColumnArray: TypeAlias = np.ndarray


class ColumnType(NamedTuple):
    """A column's dtype, the shape of one row, and what a row holds until its start has run."""

    dtype: np.dtype
    row: tuple[int, ...]
    blank: float


def column_types(plan: Plan) -> dict[str, ColumnType]:
    """The columns of a sweep, by their names."""
    real = np.dtype("<f8")
    losses = ("loss", "excess_loss") if isinstance(plan.template, FlowProblem) else ()
    return {
        **dict.fromkeys(("t", *losses, "error"), ColumnType(real, (), np.nan)),
        "steps": ColumnType(np.dtype("<i8"), (), 0),
        "event_times": ColumnType(real, (len(plan.template.events),), np.nan),
        **{f"charts/{name}": ColumnType(real, (plan.template.size,), np.nan) for name in plan.charts},
        "reason": ColumnType(np.dtype("u1"), (), PENDING),
    }


@dataclass
class Outcomes:
    """The rows of the starts at `indices`, and the messages of those that failed."""

    indices: IntArray
    columns: Mapping[str, ColumnArray]
    failures: dict[int, str] = field(default_factory=dict)

    @staticmethod
    def blank(plan: Plan, indices: IntArray) -> Outcomes:
        """The outcomes of starts that are still pending."""
        types = column_types(plan).items()
        count = len(indices)
        return Outcomes(indices, {name: np.full((count, *row), x, kind) for name, (kind, row, x) in types})

    def computed(self) -> Outcomes:
        """A copy in which no column is `Deferred`."""
        return Outcomes(self.indices, dict(self.columns), self.failures)


@dataclass(frozen=True)
class Deferred(Mapping[str, ColumnArray]):
    """Some `rows` of columns that are computed when asked for, since all would cost more than the runs."""

    recipes: Mapping[str, Callable[[], ColumnArray]]
    rows: IntArray | BoolArray

    def __getitem__(self, name: str) -> ColumnArray:
        with np.errstate(all="ignore"):
            return self.recipes[name]()[self.rows]

    def __iter__(self) -> Iterator[str]:
        return iter(self.recipes)

    def __len__(self) -> int:
        return len(self.recipes)


def joined(plan: Plan, parts: list[Outcomes]) -> Outcomes:
    """The outcomes of all the parts as one, in the order of their indices."""
    indices, types = np.concatenate([part.indices for part in parts]), column_types(plan)
    order = np.argsort(indices, kind="stable")

    def column(name: str) -> ColumnArray:
        return np.concatenate([part.columns[name] for part in parts], dtype=types[name].dtype)

    failures = {index: message for part in parts for index, message in part.failures.items()}
    return Outcomes(
        indices[order], Deferred({name: partial(column, name) for name in types}, order), failures
    )
