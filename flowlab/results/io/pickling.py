"""The record of a run in a pickle, as for another process."""

from __future__ import annotations

import io
import pickle
import warnings
from collections.abc import Callable
from typing import Any

import h5py

from flowlab.flows.problems.formulation import formulate
from flowlab.results.flow_record import record_for
from flowlab.results.io import runs
from flowlab.results.io.container import creating
from flowlab.results.io.description import describe, restore
from flowlab.results.io.programs import describe_programs
from flowlab.results.io.user_parts import UserParts
from flowlab.results.record import Record
from flowlab.solver.solution import DenseSolution


def reduced(record: Record) -> tuple[Callable[..., Record], tuple[Any, ...]]:
    """If pickle cannot name one of the user's functions, as with a lambda, the run goes as its file."""
    described = describe(record.problem, own := UserParts())
    # A run that was loaded goes as its file too, since that says in which span its steps lie.
    if record.stored or not _can_pickle(own):
        image = io.BytesIO()
        with creating(image, "trajectory", described, describe_programs(record.problem, own)) as file:
            runs.write(file, record, own)
        return _from_image, (image.getvalue(), own if _can_pickle(own) else UserParts())
    return _from_parts, (described, own, record.solution, record.error)


def _can_pickle(own: UserParts) -> bool:
    try:
        # To name a function, pickle may look into every module, and some warn of that.
        with warnings.catch_warnings(action="ignore"):
            pickle.dumps(own)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def _from_image(image: bytes, own: UserParts) -> Record:
    with h5py.File(io.BytesIO(image), "r") as file:
        return runs.read(file, own)


def _from_parts(described: Any, own: UserParts, solution: DenseSolution, error: float | None) -> Record:
    return record_for(formulate(restore(described, own)), solution, error=error)
