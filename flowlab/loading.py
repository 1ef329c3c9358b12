"""Reading a file of any kind. A reader is imported only for a file of its own kind."""

import os
import warnings
from typing import Any

from flowlab.base.errors import FlowWarning
from flowlab.ivp.trajectory import Trajectory
from flowlab.results.io import runs
from flowlab.results.io.container import reading, text
from flowlab.results.io.user_parts import UserParts


def load(path: str | os.PathLike[str]) -> Any:
    """The `Trajectory`, `Sweep` or `Training` in a file. No code is run from it."""
    with reading(path) as file:
        kind = text(file, "kind")
        if kind == "sweep":
            from flowlab.sweeps.storage import read as read_sweep

            return read_sweep(file)
        if kind == "training":
            from flowlab.training.storage import read as read_training

            return read_training(file)
        if kind != "trajectory":
            raise ValueError(f"its kind is {kind!r:.40}; expected one of trajectory, sweep, training")
        record = runs.read(file, UserParts())
    if not record.is_finished:
        warnings.warn(record.message, FlowWarning, stacklevel=2)
    return Trajectory(record)
