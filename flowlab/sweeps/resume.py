"""`out=`: the file that a sweep fills as it runs, and from which the same call goes on."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import h5py

from flowlab.base.errors import InputError
from flowlab.base.files import has_contents, replacing, writable
from flowlab.results.io.checkpoints import first_difference, other_function
from flowlab.results.io.container import described_problem, reading, text
from flowlab.results.io.lock import sole_writer
from flowlab.sweeps.blank_file import SPARE_MESSAGES, BlankFile
from flowlab.sweeps.grids import Grid
from flowlab.sweeps.plan import Plan
from flowlab.sweeps.rows import RowWriter


@contextlib.contextmanager
def opened(plan: Plan, starts: Grid, out: str | os.PathLike[str]) -> Iterator[RowWriter]:
    """The file of this sweep, made if it is not there. Any other file is left as it is."""
    target, blank_file = writable(out), BlankFile(plan, starts)
    if has_contents(target):
        with _writer(target, blank_file, len(starts)) as writer:
            # A finished file is only read, by any number of calls at once.
            if not len(writer.pending()):
                yield writer
                return
    with sole_writer(target):
        if not has_contents(target):
            with replacing(target) as draft:
                blank_file.create(draft, min(len(starts), SPARE_MESSAGES))
        with _writer(target, blank_file, len(starts)) as writer:
            yield writer


def _writer(target: Path, blank_file: BlankFile, count: int) -> RowWriter:
    """Open the rows of an existing file, after checking that it is this sweep's."""
    try:
        with reading(target) as file:
            objection = _objection(file, blank_file)
        if objection:
            raise InputError(f"{target} holds {objection}")
        return RowWriter(target, blank_file.plan, count)
    except InputError as error:
        raise InputError(f"{error}. Give out= another name, or delete the file") from None


def _objection(file: h5py.File, blank_file: BlankFile) -> str | None:
    """What the file holds, in words, if that is not this sweep."""
    if (kind := text(file, "kind")) != "sweep":
        return f"a {kind!r:.20}, and no sweep"
    if difference := first_difference(described_problem(file), blank_file.described):
        return f"a different sweep: {'other starts' if difference.startswith('starts') else difference}"
    difference = other_function(file, blank_file.plan.template, blank_file.programs)
    return difference and f"a different sweep: {difference}"
