"""Reading a file of any kind. A reader is imported only for a file of its own kind."""

import os
import warnings
from typing import Any

from flowlab.base import progress
from flowlab.base.errors import FlowWarning
from flowlab.ivp.trajectory import Trajectory
from flowlab.results.io import runs
from flowlab.results.io.container import reading, text
from flowlab.results.io.user_parts import UserParts


def load(path: str | os.PathLike[str]) -> Any:
    """Read a run, a sweep or a training run from an HDF5 file. No code is run from the file.

    Parameters
    ----------
    path : str or path-like
        A file that `save` or `out=` wrote, in this release or an earlier one.

    Returns
    -------
    Trajectory, Sweep or Training
        What the file holds. An unfinished one comes with a `FlowWarning`.

    Raises
    ------
    InputError
        If the file is missing or damaged, is not flowlab's, or has a newer format.

    Examples
    --------
    >>> fl.solve(lambda t, y: -y, (0, 1), [1]).save("decay.h5")
    >>> round(float(fl.load("decay.h5").y[-1, 0]), 8)  # 1/e
    0.36787944
    """
    with progress.if_slow("reading the file"), reading(path) as file:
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
