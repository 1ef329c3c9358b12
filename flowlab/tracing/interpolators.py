"""SciPy's interpolators of one variable, as piecewise polynomials that also take stand-ins."""

from __future__ import annotations

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from flowlab.numbers.exact import rational
from flowlab.numbers.types import FloatArray, Number, NumberArray, NumberOrArray
from flowlab.tracing.arrays import as_array, find_stand_in
from flowlab.tracing.partitions import Pieces
from flowlab.tracing.scalar import NeedsFloats
from flowlab.tracing.switches import SwitchingSymbol
from flowlab.tracing.tape import Symbol, Untraceable

if TYPE_CHECKING:
    from scipy.interpolate import BSpline, PPoly, UnivariateSpline, interp1d

    SciPyInterpolator: TypeAlias = BSpline | PPoly | UnivariateSpline | interp1d


@dataclass(frozen=True)
class _Curve:
    """A piecewise polynomial of a symbol, with `coefficients` as in SciPy's `PPoly`.

    Beyond the knots it has the values `below` and `above`, or extrapolates where they are None.
    """

    knots: FloatArray
    coefficients: NumberArray
    below: NumberOrArray | None = None
    above: NumberOrArray | None = None
    is_periodic: bool = False
    # Whether a knot belongs to the interval before it.
    is_right_closed: bool = False
    raises_outside: bool = False

    def __call__(self, x: Number) -> NumberOrArray:
        if not isinstance(x, Symbol):
            raise NeedsFloats("an interpolator computes in floats")
        first, last = self.knots[0], self.knots[-1]
        if self.raises_outside and isinstance(x, SwitchingSymbol) and (x < first or x > last):
            # The equation then runs on floats, where the interpolator itself raises the error.
            raise Untraceable("an interpolator is called out of its bounds")
        x = first + (x - first) % (rational(last) - rational(first)) if self.is_periodic else x
        columns = self.coefficients.reshape(*self.coefficients.shape[:2], -1)
        # A row has the interval's start, and then the coefficients of each component.
        rows = np.column_stack([self.knots[:-1], columns.transpose(1, 2, 0).reshape(columns.shape[1], -1)])
        listed = tuple(map(tuple, rows.tolist()))
        inner = tuple(self.knots[1:-1].tolist())
        start, *found = (
            x.piece(Pieces(inner, listed, self.is_right_closed)) if inner else map(x.like, listed[0])
        )
        values = [
            functools.reduce(lambda total, c: total * (x - start) + c, component)
            for component in np.array(found).reshape(columns.shape[2], -1)
        ]
        value = as_array(np.array(values).reshape(self.coefficients.shape[2:]))
        value = value if self.below is None else np.where(x < first, self.below, value)
        return value if self.above is None else np.where(x > last, self.above, value)


class Interpolator:
    """One of SciPy's interpolators, extended to stand-ins. On numbers it calls the original."""

    def __init__(self, original: SciPyInterpolator) -> None:
        self._original = original

    def __getattr__(self, name: str) -> object:
        found = getattr(self._original, name)
        return (lambda *given: Interpolator(found(*given))) if name.endswith("derivative") else found

    def __call__(self, x: NumberOrArray, nu: int = 0, **options: object) -> NumberOrArray:
        if options or (stand_in := find_stand_in([x])) is None:
            # `interp1d` takes no order of a derivative.
            return self._original(x, nu, **options) if nu else self._original(x, **options)
        curve = _curve_of(self._original.derivative(nu) if nu else self._original)
        points = np.array(x, object)
        values = np.array([curve(stand_in.like(point)) for point in points.flat], dtype=object)
        values = values.reshape(points.shape + curve.coefficients.shape[2:])
        places = np.arange(points.ndim)
        axis = getattr(self._original, "axis", 0) % (curve.coefficients.ndim - 1)
        return as_array(np.moveaxis(values, places, places + axis))[()]


def is_interpolator(value: object) -> bool:
    return type(value).__module__.startswith("scipy.interpolate") and callable(value)


def splev(x: NumberOrArray, tck: BSpline | tuple[FloatArray, FloatArray, int], der: int = 0) -> NumberOrArray:
    """SciPy's `splev`, extended to stand-ins."""
    from scipy.interpolate import BSpline

    return Interpolator(tck if isinstance(tck, BSpline) else BSpline(*tck))(x, der)


def _curve_of(given: SciPyInterpolator) -> _Curve:
    from scipy import interpolate

    if isinstance(given, interpolate.interp1d):
        return dataclasses.replace(_of_interp1d(given), raises_outside=given.bounds_error)
    if isinstance(given, interpolate.UnivariateSpline):
        knots, coefficients = given.get_knots(), given.get_coeffs()
        degree = len(coefficients) - len(knots) + 1
        spline = interpolate.BSpline(np.pad(knots, degree, "edge"), coefficients, degree)
        below, above = [(None, None), (0, 0), (np.nan, np.nan), spline(knots[[0, -1]])][given.ext]
        return _Curve(*_of_spline(spline), below, above, raises_outside=given.ext == 2)
    if isinstance(given, interpolate.BSpline):
        pieces = _of_spline(given)
    elif isinstance(given, interpolate.PPoly):
        pieces = given.x, given.c
    else:
        raise TypeError(f"a {type(given).__name__} is no piecewise polynomial of one variable")
    outside = None if given.extrapolate else np.nan
    return _Curve(*pieces, outside, outside, given.extrapolate == "periodic")


def _of_spline(spline: BSpline) -> tuple[FloatArray, FloatArray]:
    """The distinct knots of a spline, and its coefficients as in `PPoly`."""
    knots = np.unique(spline.t[spline.k : len(spline.t) - spline.k])
    orders = range(spline.k, -1, -1)
    slopes = (np.moveaxis(spline(knots[:-1], nu), spline.axis, 0) / math.factorial(nu) for nu in orders)
    return knots, np.array([*slopes])


def _of_interp1d(given: interp1d) -> _Curve:
    """The curve of an `interp1d`.

    Only private attributes tell its kind. Reading them is safe because SciPy has frozen this class, and
    because the trace is compared with the user's function.
    """
    kind, fill = vars(given)["_kind"], given.fill_value
    x, y = given.x.astype(float), np.moveaxis(given.y, given.axis, 0)
    ends: tuple[NumberOrArray | None, NumberOrArray | None]
    if isinstance(fill, str):  # It is "extrapolate".
        ends = None, None
    elif given.bounds_error:
        ends = np.nan, np.nan
    else:
        ends = fill if isinstance(fill, tuple) else (fill, fill)
    exact = np.frompyfunc(rational, 1, 1)
    if kind == "spline":
        knots, coefficients = _of_spline(vars(given)["_spline"])
        return _Curve(knots, coefficients.reshape(*coefficients.shape[:2], *y.shape[1:]), *ends)
    if kind == "linear":
        # A knot that is repeated marks a jump.
        kept = np.flatnonzero(np.diff(x))
        slopes = (np.diff(exact(y), axis=0)[kept].T / np.diff(exact(x))[kept]).T
        return _Curve(np.append(x[kept], x[-1]), np.array([slopes, y[kept]], dtype=object), *ends)
    middles = {"previous": x[1:], "next": x[:-1]}.get(kind, x[:-1] / 2 + x[1:] / 2)
    knots = np.concatenate([x[:1], middles, x[-1:]])
    return _Curve(knots, y[None], *ends, is_right_closed=kind in ("next", "nearest"))
