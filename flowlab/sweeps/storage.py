"""Saving a sweep, and loading one. docs/sweeps.md describes the file."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Mapping

import h5py
import numpy as np

from flowlab.base.errors import FlowWarning
from flowlab.base.files import replacing, writable
from flowlab.numbers.json_values import typed
from flowlab.results.io.arrays import get
from flowlab.results.io.container import described_problem, described_programs
from flowlab.results.io.description import restore
from flowlab.results.io.user_parts import UserParts
from flowlab.sweeps.blank_file import SPARE_MESSAGES, BlankFile
from flowlab.sweeps.grids import Grid
from flowlab.sweeps.outcomes import PENDING, REASONS, ColumnArray, Outcomes, column_types
from flowlab.sweeps.plan import Plan
from flowlab.sweeps.result import Sweep
from flowlab.sweeps.rows import BOOKKEEPING, RowWriter, checksums, failures_of, place_of
from flowlab.sweeps.stored_starts import read_starts


def save(
    sweep: Sweep, plan: Plan, grid: Grid, given: Mapping[str, ColumnArray], path: str | os.PathLike[str]
) -> None:
    blank_file, messages = BlankFile(plan, grid), len(set(sweep.failures.values()))
    columns = {name: given[name] for name in column_types(plan)}
    with replacing(writable(path)) as draft:
        blank_file.create(draft, messages + (SPARE_MESSAGES if "pending" in sweep.counts else 0))
        with RowWriter(draft, plan, len(sweep)) as writer:
            writer.put(Outcomes(np.arange(len(sweep)), columns, sweep.failures))


def read(file: h5py.File) -> Sweep:
    """Read and check a sweep. It warns if some starts are pending."""
    described = described_problem(file)
    varied = tuple((typed(name, str), typed(k, int)) for name, k in described.get("varied", []))
    plan = Plan(
        restore(described, UserParts(programs=described_programs(file))),
        tuple(typed(name, str) for name in described["charts"]),
        varied,
    )
    count, types = math.prod(described["starts"]["shape"]), column_types(plan) | BOOKKEEPING
    # The reasons are read first. A sweep that is under way writes them last.
    order = sorted(types, key=lambda name: name != "reason")
    columns = {
        name: get(file, place_of(name, file), [count, *types[name].row], types[name].dtype.kind)
        for name in order
    }
    messages, is_pending = get(file, place_of("messages", file), [None], "S"), columns["reason"] == PENDING
    is_spoilt = ~is_pending & (checksums(columns, messages) != columns["checksum"])
    if is_spoilt.any():
        raise ValueError(
            f"start {is_spoilt.argmax()} does not match its checksum; the same call would mend it"
        )
    if columns["reason"].max() >= len(REASONS):
        raise ValueError(f"/reason holds {columns['reason'].max()}; expected less than {len(REASONS)}")
    for name, (_, _, blank) in types.items():
        columns[name][is_pending] = blank
    sweep = Sweep(plan, read_starts(file, plan, described["starts"]), columns, failures_of(columns, messages))
    if is_pending.any():
        advice = "Make the same call, with the same out=, to go on."
        warnings.warn(
            f"{is_pending.sum()} of {count} starts are pending. {advice}", FlowWarning, stacklevel=3
        )
    return sweep
