"""Zeros of the gradient to any digits, also where the Hessian is singular."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq
from mpmath import mpf

from flowlab.base import progress
from flowlab.base.errors import AccuracyError, InputError
from flowlab.base.limits import MAX_EXACT_ORDER
from flowlab.models.points import Location, Point
from flowlab.numbers.checks import checked_digits
from flowlab.numbers.eigenvalues import eigenvalues
from flowlab.numbers.matrices import identity, solve
from flowlab.numbers.multiprecision import bits_for, confirmed, for_user, precision, round_up
from flowlab.numbers.types import ExactArray, NumberArray

if TYPE_CHECKING:
    from flowlab.models.definition import Definition

# From a point to the values of some equations there, and their Jacobian.
Equations = Callable[[ExactArray], tuple[ExactArray, ExactArray]]

_MOST_STEPS = 300
# An iteration that gets this many times as far from the origin as its guess is on its way to infinity.
_FAR = 1e6
_NOT_CONVERGED = (
    "Newton's method did not converge to a critical point from this guess. "
    "Give one that is nearer, such as the end of a longer run. There may be none at finite weights"
)


@dataclass(frozen=True, eq=False)
class CriticalPoint:
    """A zero of the gradient.

    Attributes
    ----------
    point : Point
        Where it lies, in the weights.
    loss : float or mpf
        The loss there.
    eigenvalues : ndarray, shape (n,)
        The eigenvalues of the Hessian in the weights, ascending.
    index, nullity : int
        How many of them are negative, and how many are zero.
    """

    point: Point
    loss: float | mpf
    eigenvalues: NumberArray
    index: int
    nullity: int

    def __repr__(self) -> str:
        kind = f"index {self.index} and nullity {self.nullity}"
        return f"<CriticalPoint of {kind}, loss {float(self.loss):.10g}: {self.point}>"


def stationarity(definition: Definition, size: int) -> Equations:
    """The equations ∇L = 0 in the weights, with the Hessian as their Jacobian."""
    if size > MAX_EXACT_ORDER:
        raise InputError(
            f"the model has {size} weights; expected at most {MAX_EXACT_ORDER} for a critical point"
        )
    weights = definition.weights(size)
    gradient, hessian = (definition.function(name, weights) for name in ("gradient", "hessian"))
    return lambda x: (np.ravel(gradient(x)), np.reshape(hessian(x), (size, size)))


def converge(equations: Equations, x: ExactArray, most_steps: int = _MOST_STEPS) -> ExactArray | None:
    """A root near x, as accurate as the current precision and its multiplicity allow, or None.

    Levenberg and Marquardt's steps, damped by the residual, converge quadratically to a point of a manifold
    of roots (Yamashita and Fukushima, 2001). At a multiple root they shrink geometrically, and are summed.
    """
    bits, x = gmpy2.get_context().precision, x + mpfr(0)
    farthest, is_slow = _FAR * (1 + max(abs(x))), False
    lengths: list[mpfr] = []
    for _ in range(most_steps):
        if is_slow and lengths[-1:] < [1e-2]:
            # A step that is damped far more returns to the bottom of a curved valley of the residual.
            x = x - _step(*equations(x), 1 + max(abs(x)), 1 / 2)
        (values, J), scale = equations(x), 1 + max(abs(x))
        if not all(map(gmpy2.is_finite, [*values, *J.flat])) or scale > farthest:
            return None
        if not values.any():
            return x
        step = _step(values, J, scale, 1)
        length = max(abs(step)) / scale
        if lengths:
            is_slow = length > lengths[-1] / 256
        lengths.append(length)
        if length < gmpy2.exp2(-bits // 2) or (length < gmpy2.exp2(-bits // 4) and is_slow):
            # A step may also be short because the residual is least here without being zero.
            rounding = abs(J).max() * scale * gmpy2.exp2(-2 * bits // 3)
            return x - step if max(abs(values)) <= max(4 * max(abs(J @ step)), rounding) else None
        older, ratio = [0, 0, *(b / a for a, b in itertools.pairwise(lengths))][-2:]
        if length < 1e-2 and 0.4 < ratio < 0.95 and abs(ratio - older) < 0.005:
            step, lengths = step * round(1 / (1 - ratio)), []
        x = x - step
    return None


def _step(values: ExactArray, J: ExactArray, scale: mpfr, power: float) -> ExactArray:
    """A Levenberg-Marquardt step, whose damping goes as this power of the residual."""
    bits, largest = gmpy2.get_context().precision, abs(J).max() or 1
    damping = largest * max(max(abs(values)) / scale / largest, gmpy2.exp2(-3 * bits // 5)) ** power
    with precision(2 * bits):
        return solve(J.T @ J + identity(len(J.T)) * damping**2, J.T @ values)


def refined(definition: Definition, guess: ExactArray, wanted: int) -> tuple[ExactArray, ExactArray]:
    """The critical point near `guess`: its weights, and an array of the loss and the Hessian's eigenvalues.

    Each number has `wanted` bits, or is exactly zero.
    """
    equations, weights = stationarity(definition, len(guess)), definition.weights(len(guess))
    widest = min(max(2048, round_up(12 * wanted, 64)), definition.bits_with(len(guess)))
    x, found = guess, []
    for bits in (min(136, widest // 2), widest // 2, widest):
        with precision(bits):
            if (root := converge(equations, x)) is None:
                raise AccuracyError(_NOT_CONVERGED)
            x = root
            found.append(
                (x, np.append(definition.function("loss", weights)(x), eigenvalues(equations(x)[1])))
            )
    with precision(widest):
        root, numbers = (
            confirmed(coarse, fine, wanted, (1 + max(abs(fine))) * gmpy2.exp2(-widest // 5))
            for coarse, fine in zip(*found[1:], strict=True)
        )
    if root is None or numbers is None:
        raise AccuracyError(
            f"the critical point is too degenerate to settle in {widest}-bit arithmetic. Ask for fewer digits"
        )
    with precision(widest):
        # A gradient may be below the rounding errors of the largest curvature, and yet far from a zero.
        gradient, H = equations(x)
        allowed = (1 + max(abs(root))) * gmpy2.exp2(-wanted)
        if all(numbers[1:]) and not max(abs(solve(H, gradient))) <= allowed:
            raise AccuracyError(_NOT_CONVERGED)
    return root, numbers


@progress.if_slow("refining a critical point")
def critical_point(guess: Location, digits: int | None) -> CriticalPoint:
    """The critical point that Newton's method reaches from `guess`, classified."""
    definition, wanted = guess.definition, bits_for(17 if digits is None else checked_digits(digits)) + 8
    with precision(guess.most_bits // 4):
        x, numbers = refined(definition, guess.in_chart(None), wanted)
    # Weights that are equal at the root round to one number.
    held = [mpq(mpfr(weight, wanted + 64)) for weight in x]
    loss, *sizes = numbers
    return CriticalPoint(
        Point(Location(definition, definition.weights(len(x)), held)),
        for_user(loss, digits),
        for_user(np.array(sizes), digits),
        sum(size < 0 for size in sizes),
        sum(size == 0 for size in sizes),
    )
