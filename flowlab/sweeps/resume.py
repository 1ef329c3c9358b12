"""`out=`: the file that a sweep fills as it runs, and from which the same call goes on."""

from __future__ import annotations

import os
from typing import Any

from flowlab.base.errors import InputError
from flowlab.base.files import replacing, writable
from flowlab.io.checkpoints import first_difference
from flowlab.io.container import described_problem, reading, text
from flowlab.io.fingerprint import matches
from flowlab.models.points import Points
from flowlab.sweeps.file_layout import SPARE_MESSAGES, FileLayout
from flowlab.sweeps.plan import Plan
from flowlab.sweeps.rows import RowWriter


def opened(plan: Plan, starts: Points, out: str | os.PathLike[str]) -> RowWriter:
    """The file of this sweep, made if it is not there. Any other file is left as it is."""
    target, file_layout = writable(out), FileLayout(plan, starts)
    # An empty file, as from mkstemp, has nothing to lose.
    if not (target.exists() and target.stat().st_size):
        with replacing(target) as draft:
            file_layout.create(draft, min(len(starts), SPARE_MESSAGES))
    try:
        with reading(target) as file:
            objection = _objection(file, file_layout)
        if objection:
            raise InputError(f"{target} holds {objection}")
        return RowWriter(target, plan, len(starts))
    except InputError as error:
        raise InputError(f"{error}. Give out= another name, or delete the file") from None


def _objection(file: Any, file_layout: FileLayout) -> str | None:
    if (kind := text(file, "kind")) != "sweep":
        return f"a {kind!r:.20}, and no sweep"
    if difference := first_difference(described_problem(file), file_layout.described):
        return f"a different sweep: {'other starts' if difference.startswith('starts') else difference}"
    if not matches(text(file, "fingerprint"), file_layout.plan.template):
        return "a different sweep: one of your functions, or a number that it uses, is not the same"
    return None
