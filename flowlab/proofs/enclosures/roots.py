"""A zero of a system of equations, enclosed by Krawczyk's form of the interval Newton step."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from flint import arb, arb_mat, ctx

from flowlab.proofs.enclosures.formulas import Formula
from flowlab.proofs.enclosures.taylor_models import UNIT, BallArray, Unproved

_midpoints = np.frompyfunc(arb.mid, 1, 1)


def enclosed_root(equations: Formula, guess: Sequence[arb]) -> BallArray:
    """Balls that hold a zero near the guess. It is the only one in a box about them."""
    x, time = _midpoints(np.array(guess, dtype=object)), arb(0)
    for _ in range(4):
        try:
            Y = np.array(arb_mat(equations.derivatives(time, x)[:, 1:].tolist()).inv().mid().tolist())
        except ZeroDivisionError:
            raise Unproved("the plateau is degenerate") from None
        point, step = x, Y @ equations(time, x)
        x = _midpoints(point - step)
    offset = UNIT * (4 * max(entry.abs_upper() for entry in step) + arb(2) ** -ctx.prec)
    box = point + offset
    contraction = np.eye(len(x), dtype=object) - Y @ equations.derivatives(time, box)[:, 1:]
    image = point - step + contraction @ (box - point)
    if not all(map(arb.contains_interior, box, image)):
        raise Unproved("the plateau could not be enclosed")
    return image
