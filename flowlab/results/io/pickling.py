"""The record of a run in a pickle, as for another process.

A function that pickle cannot name goes as its traced program. cloudpickle would send its code and all that it
refers to, which only the same version of Python can read, and a loaded run has no code to send.
"""

from __future__ import annotations

import io
import pickle
import warnings
from collections.abc import Callable

import h5py

from flowlab.flows.problems.formulation import formulate
from flowlab.numbers.json_values import Json
from flowlab.results.flow_record import record_for
from flowlab.results.io import runs
from flowlab.results.io.container import creating
from flowlab.results.io.description import describe, restore
from flowlab.results.io.programs import describe_programs
from flowlab.results.io.user_parts import UserParts
from flowlab.results.record import Record
from flowlab.solver.solution import DenseSolution


def reduced(record: Record) -> tuple[Callable[..., Record], tuple[object, ...]]:
    """A function and its arguments that rebuild the record, as `__reduce__` gives them.

    If pickle cannot name one of the user's functions, as with a lambda, the run goes as the bytes of its
    file.
    """
    user_parts = UserParts()
    described = describe(record.problem, user_parts)
    # A run that was loaded goes as its file too, since that says in which span its steps lie.
    if record.stored or not _can_pickle(user_parts):
        image = io.BytesIO()
        with creating(image, "trajectory", described, describe_programs(record.problem, user_parts)) as file:
            runs.write(file, record, user_parts)
        return _from_image, (image.getvalue(), user_parts if _can_pickle(user_parts) else UserParts())
    return _from_parts, (described, user_parts, record.solution, record.error)


def _can_pickle(user_parts: UserParts) -> bool:
    try:
        # To name a function, pickle may look into every module, and some warn of that.
        with warnings.catch_warnings(action="ignore"):
            pickle.dumps(user_parts)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def _from_image(image: bytes, user_parts: UserParts) -> Record:
    with h5py.File(io.BytesIO(image), "r") as file:
        return runs.read(file, user_parts)


def _from_parts(
    described: Json, user_parts: UserParts, solution: DenseSolution, error: float | None
) -> Record:
    return record_for(formulate(restore(described, user_parts)), solution, error=error)
