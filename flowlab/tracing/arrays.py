"""NumPy's functions on stand-ins for numbers, and on whole arrays of them.

NumPy's loops over objects turn each comparison into a bool. The functions here keep it as a stand-in.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from flowlab.numbers.types import Number, NumberArray, NumberOrArray
from flowlab.tracing import linear_algebra

if TYPE_CHECKING:
    from flowlab.tracing.scalar import Scalar

# A function of a library or of a user, which may take and return anything.
Function = Callable[..., Any]

_NUMBERS = int, float, Real, Decimal, np.bool_


def is_number(value: object) -> bool:
    """Whether this is a real number of Python, NumPy, gmpy2 or mpmath. A stand-in is none."""
    return isinstance(value, _NUMBERS) or hasattr(value, "_mpf_")


class StandIn:
    """An object that takes the place of a number or of a truth value in a call of a function."""

    __slots__ = ()

    def like(self, number: Number) -> Scalar:
        """`number` as a real stand-in of the same kind as this one: for a symbol, on the same tape."""
        raise NotImplementedError

    def choose(self, then: Number, otherwise: Number) -> Number:
        """`then` if this is true, else `otherwise`."""
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> object:
        name = ufunc.__name__
        if not any(isinstance(x, np.ndarray) for x in inputs) and not options and method == "__call__":
            if all(isinstance(x, StandIn) or is_number(x) for x in inputs):
                action = _action(self, name)
                return NotImplemented if action is None else action(*inputs)
            if name in _OPERATORS:
                return NotImplemented
        result = _elementwise(self, ufunc, method, inputs, options)
        is_array = name in _COMPARISONS or any(isinstance(x, Array) for x in inputs)
        return as_array(result) if is_array else result

    def __array_function__(
        self, function: Function, types: object, arguments: Iterable[object], options: Mapping[str, object]
    ) -> object:
        if function in _FUNCTIONS:
            return as_array(_FUNCTIONS[function](*arguments, **options))
        return _by_numpy(function, arguments, options)


class Array(np.ndarray):
    """An array of objects, some of which may be stand-ins.

    With floats alone, it acts as an array of floats.
    """

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> object:
        targets = options.get("out", ())
        if "where" in options:
            options["where"] = _index(options["where"])
        if targets:
            options["out"] = tuple(map(_bare, targets))
        stand_in = find_stand_in(inputs)
        if stand_in is not None and ufunc is np.matmul and not options and _is_large_product(*inputs):
            return as_array(_skipping_zeros(*inputs))
        if stand_in is None or ufunc.__name__ in _NATIVE:
            convert = _bare if stand_in is not None or method == "at" else _as_floats
            result = getattr(ufunc, method)(*map(convert, inputs), **options)
        else:
            result = _elementwise(stand_in, ufunc, method, inputs, options)
        return targets[0] if targets and result is not NotImplemented else as_array(result)

    def __array_function__(
        self, function: Function, types: object, arguments: Iterable[Any], options: Mapping[str, object]
    ) -> object:
        if find_stand_in(arguments) is None and function not in _FILLING:
            floats = [_as_floats(x) for x in arguments]
            return fillable(_by_numpy(function, floats, options))
        if function is np.dot and not options and _is_large_product(*arguments):
            return as_array(_skipping_zeros(*arguments))
        if function in _FUNCTIONS:
            return as_array(_FUNCTIONS[function](*arguments, **options))
        return as_array(_by_numpy(function, arguments, options))

    def __getitem__(self, key: object) -> Any:
        return np.ndarray.__getitem__(self, key if type(key) is int else _index(key))

    def __setitem__(self, key: Any, value: NumberOrArray) -> None:
        if _is_mask(key) and key.shape == self.shape and np.ndim(value) == 0:
            key, value = ..., _where(key, value, self)
        np.ndarray.__setitem__(self, _index(key), value)

    def astype(self, dtype: Any, *others: Any, **options: Any) -> Any:
        stand_in, kind = find_stand_in([self]), np.dtype(dtype)
        if stand_in is not None and kind == np.float64:
            return as_array(np.frompyfunc(stand_in.like, 1, 1)(_bare(self)))
        if stand_in is not None and kind.kind == "i":
            return self * 1 if _is_mask(self) else _bare(self).astype(dtype)
        return as_array(_bare(self).astype(dtype, *others, **options))

    def clip(self, min: NumberOrArray | None = None, max: NumberOrArray | None = None) -> NumberOrArray:  # type: ignore[override]
        return _clip(self, min, max)


def as_array(value: object) -> Any:
    """An array of objects as an `Array`, and anything else as it is."""
    return value.view(Array) if type(value) is np.ndarray and value.dtype == object else value


def fillable(value: object) -> Any:
    """An array of floats as one that can also hold stand-ins, and anything else as it is."""
    if type(value) is np.ndarray and value.dtype == np.float64 and value.ndim > 0:
        return as_array(value.astype(object))
    return as_array(value)


def find_stand_in(values: Iterable[object]) -> StandIn | None:
    """The first stand-in among `values`, or within those that are arrays, lists or tuples."""
    for value in values:
        if isinstance(value, StandIn):
            return value
        if isinstance(value, np.ndarray):
            value = value.flat if value.dtype == object else ()
        elif not isinstance(value, list | tuple):
            continue
        if (found := find_stand_in(value)) is not None:
            return found
    return None


def choose(truth: object, then: Number, otherwise: Number) -> Number:
    """`then` if `truth` holds, else `otherwise`. A stand-in selects between them, and does not branch."""
    if isinstance(truth, StandIn):
        return truth.choose(then, otherwise)
    return then if truth else otherwise


def _bare(value: object) -> Any:
    """A stand-in or an `Array` as a plain array of objects, which NumPy handles without calling back."""
    if isinstance(value, StandIn):
        return np.array(value, dtype=object)
    return value.view(np.ndarray) if isinstance(value, Array) else value


def _as_floats(value: object) -> object:
    """Replace each `Array` that holds only plain numbers by a numeric array, also within lists and tuples."""
    if isinstance(value, list | tuple):
        return type(value)(map(_as_floats, value))
    if isinstance(value, Array) and all(isinstance(x, int | float | np.bool_) for x in value.flat):
        return np.array(value.tolist()).reshape(value.shape)
    return _bare(value)


def _is_large_product(matrix: object, vector: NumberOrArray, *others: object) -> bool:
    """Whether these are a large numeric matrix and a vector, whose product should skip the matrix's zeros."""
    if type(matrix) is not np.ndarray or matrix.dtype.kind not in "fi" or matrix.ndim != 2:
        return False
    return not others and matrix.size > 1000 and matrix.shape[1:] == np.shape(vector)


def _skipping_zeros(matrix: NumberArray, vector: object) -> NumberArray:
    rows, columns = matrix.nonzero()
    return linear_algebra.sparse_product(len(matrix), rows, columns, matrix[rows, columns], _bare(vector))


def _is_mask(key: object) -> bool:
    """Whether this is an `Array` of truth values. Unlike a real stand-in, they have the operator ~."""
    return isinstance(key, Array) and key.size > 0 and hasattr(key.flat[0], "__invert__")


def _index(key: object) -> Any:
    """An index with its masks as arrays of bools. The result's shape depends on them, so they must branch."""
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    return _bare(key).astype(bool) if _is_mask(key) else key


def _by_numpy(function: Function, arguments: Iterable[object], options: Mapping[str, object]) -> object:
    """Call NumPy's implementation of a function, without dispatching to `__array_function__` again."""
    return np.ndarray.__array_function__(np.empty(0), function, (np.ndarray,), tuple(arguments), options)


def _elementwise(
    stand_in: StandIn, ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
) -> object:
    """Apply a ufunc, or a method of it such as `reduce`, by its action on single stand-ins."""
    action = _action(stand_in, ufunc.__name__)
    if action is None:
        return NotImplemented
    if method == "reduce":
        options.pop("dtype", None)
        if options.get("axis", 0) is None and not options.get("keepdims"):
            inputs, options["axis"] = (np.ravel(inputs[0]),), 0
    if "out" in options:
        options["out"] = tuple(map(_bare, options["out"]))
    loop = getattr(np.frompyfunc(action, ufunc.nin, 1), method)
    result = loop(*(np.array(x, dtype=object) for x in inputs), **options)
    are_truths = isinstance(result, np.ndarray) and all(isinstance(x, np.bool_) for x in result.flat)
    return result.astype(bool) if are_truths else result


def _action(stand_in: StandIn, name: str) -> Function | None:
    """The function that the ufunc of this name applies to single values, or None if stand-ins have none."""
    if name in _LOGIC:
        return lambda *x: _LOGIC[name](*map(_truth, x))
    action = _OPERATORS.get(name) or getattr(type(stand_in.like(0)), name, None)
    return action and (lambda *x: action(*map(stand_in.like, x)))


def _truth(value: object) -> object:
    """A value as a truth value: a NumPy bool or a stand-in."""
    if not isinstance(value, StandIn):
        return np.bool_(value)
    return value if hasattr(value, "__invert__") else value != 0


def _where(condition: object, *choices: object) -> NumberOrArray:
    if not choices:
        return np.nonzero(np.array(condition, dtype=bool))
    return np.frompyfunc(choose, 3, 1)(*(np.array(x, dtype=object) for x in (condition, *choices)))


def _select(
    condlist: Iterable[object], choicelist: Iterable[NumberOrArray], default: NumberOrArray = 0
) -> NumberOrArray:
    pairs = reversed(list(zip(condlist, choicelist, strict=True)))
    return functools.reduce(lambda otherwise, pair: _where(*pair, otherwise), pairs, default)


def _clip(
    a: NumberOrArray,
    a_min: NumberOrArray | None = None,
    a_max: NumberOrArray | None = None,
    *,
    min: NumberOrArray | None = None,
    max: NumberOrArray | None = None,
) -> NumberOrArray:
    for bound, limit in ((a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum)):
        a = a if bound is None else limit(as_array(a), bound)
    return a


def _interp(
    x: NumberOrArray,
    xp: object,
    fp: object,
    left: Number | None = None,
    right: Number | None = None,
    period: Number | None = None,
) -> NumberOrArray:
    stand_in = find_stand_in([x, xp, fp, left, right, period])
    knots, values = (np.array(v, dtype=object).tolist() for v in (xp, fp))
    if stand_in is None or len(knots) != len(values):
        raise ValueError("fp and xp are not of the same length")
    if period is not None:
        pairs = sorted(zip((knot % period for knot in knots), values, strict=True), key=lambda pair: pair[0])
        pairs = [(pairs[-1][0] - period, pairs[-1][1]), *pairs, (pairs[0][0] + period, pairs[0][1])]
        knots, values = map(list, zip(*pairs, strict=True))
        x, left, right = x % period, None, None

    def interpolate(point: Number) -> NumberOrArray:
        point = stand_in.like(point)
        value: NumberOrArray = point.interp(knots, values)
        value = value if left is None else _where(point < knots[0], left, value)
        return value if right is None else _where(point > knots[-1], right, value)

    return np.frompyfunc(interpolate, 1, 1)(np.array(x, dtype=object))


def _round(a: object, decimals: int = 0) -> NumberOrArray:
    return np.frompyfunc(lambda x: round(x, decimals), 1, 1)(np.array(a, dtype=object))


def _isclose(a: NumberOrArray, b: NumberOrArray, rtol: Number = 1e-5, atol: Number = 1e-8) -> Any:
    a, b = (as_array(np.array(x, dtype=object))[()] for x in (a, b))
    return abs(a - b) <= atol + rtol * abs(b)


def _nan_to_num(
    x: object, copy: bool = True, nan: Number = 0, posinf: Number | None = None, neginf: Number | None = None
) -> NumberOrArray:
    """`np.nan_to_num` by selections. It makes no guard, since no step could cross one into NaN."""
    stand_in, largest = find_stand_in([x]), np.finfo(float).max.item()
    if stand_in is None or not copy:
        raise TypeError("nan_to_num writes into its argument")

    def finite(value: Number) -> Number:
        value = stand_in.like(value)
        below = value.if_less(-largest / 2, -largest if neginf is None else neginf, value)
        above = (-value).if_less(0, largest if posinf is None else posinf, nan)
        return value.if_less(largest / 2, below, above)

    return np.frompyfunc(finite, 1, 1)(np.array(x, dtype=object))


def _on_matrices(function: Function) -> Function:
    """Adapt a function of `linear_algebra` to the arguments of its namesake in `np.linalg`."""

    def call(*arrays: object) -> object:
        stand_in = find_stand_in(arrays)
        assert stand_in is not None
        return function(stand_in.like, *(np.array(x, dtype=object) for x in arrays))

    return call


_COMPARISONS: dict[str, Function] = {
    "less": operator.lt,
    "greater": operator.gt,
    "less_equal": operator.le,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
_OPERATORS: dict[str, Function] = _COMPARISONS | {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "float_power": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "fabs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
}
_LOGIC: dict[str, Function] = {
    f"{kind}_{name}": action
    for kind in ("logical", "bitwise")
    for name, action in (("and", operator.and_), ("or", operator.or_), ("xor", operator.xor))
} | dict.fromkeys(("logical_not", "invert"), operator.invert)

# NumPy's loops over objects get these ufuncs right, since they compare nothing.
_NATIVE = frozenset({"add", "subtract", "multiply", "negative", "matmul", "vecdot", "matvec", "vecmat"})
# These write into their first argument, or return an array that is there to be written into.
_FILLING = frozenset({np.fill_diagonal, np.copyto, np.put, np.place, np.putmask, np.reshape, np.ravel})

_FUNCTIONS: dict[Function, Function] = {
    np.where: _where,
    np.select: _select,
    np.clip: _clip,
    np.interp: _interp,
    np.isclose: _isclose,
    np.allclose: lambda *given, **options: np.logical_and.reduce(
        np.ravel(_isclose(*given, **options)).view(Array)
    ),
    np.nan_to_num: _nan_to_num,
    np.round: _round,
    np.around: _round,
    np.linalg.solve: _on_matrices(linear_algebra.solve),
    np.linalg.inv: _on_matrices(linear_algebra.inverse),
    np.linalg.det: _on_matrices(linear_algebra.determinant),
}
