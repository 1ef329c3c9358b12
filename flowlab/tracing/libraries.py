"""Substitutes for the functions of math, mpmath, NumPy and SciPy, which also take stand-ins for numbers."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import mpmath
import numpy as np

from flowlab.numbers.types import Number, NumberArray, NumberOrArray
from flowlab.tracing import interpolators
from flowlab.tracing.arrays import Function, StandIn, as_array, choose, fillable, find_stand_in, is_number
from flowlab.tracing.linear_algebra import Like, sparse_product
from flowlab.tracing.namespaces import package_of

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

    SparseMatrix: TypeAlias = sparray | spmatrix


def for_stand_ins(like: Like, value: object) -> object:
    """A substitute for `value` that also takes stand-ins, or `value` itself if it needs none."""
    if type(value) is float:
        for in_math, exact, multiple in _CONSTANTS:
            if value is in_math:
                return like(exact) * multiple
        return value
    if type(value) is np.ufunc:
        return _ufunc(value)
    if _is_sparse(value):
        return _Sparse(value)
    if interpolators.is_interpolator(value):
        return interpolators.Interpolator(value)
    if not callable(value) or is_number(value):
        return value
    if value is max or value is min:
        return _EXTREMES[value]
    package = _package(value)
    if package in ("math", "mpmath"):
        return _scalar_functions().get(id(value), value)
    return _OnArrays(value) if package in ("numpy", "scipy") and hasattr(value, "__name__") else value


def perturbing(value: object) -> object:
    """A substitute for a transcendental function with other rounding errors, or else `value` itself.

    It shows how far the rounding errors of a function that computes in floats reach its result.
    """
    if not callable(value):
        return value
    name = getattr(value, "__name__", "")
    is_special = isinstance(value, np.ufunc) and getattr(np, name, None) is not value
    if not (is_special or (name in _TRANSCENDENTAL and _package(value) in ("math", "numpy"))):
        return value

    def perturbed(*arguments: object, **options: object) -> object:
        result = value(*arguments, **options)
        if options or np.asarray(result).dtype != np.float64 or isinstance(result, tuple):
            return result
        # At zero these functions are exact, and an equilibrium there has to stay one.
        return result * (1 - 2.0**-53 * (np.asarray(arguments[-1]) != 0))

    return perturbed


def with_arithmetic_errors(value: object) -> object:
    """A substitute for a function of `math` whose domain error is an `ArithmeticError`, not a `ValueError`.

    Any other value is returned as it is.
    """
    if not (callable(value) and _package(value) == "math"):
        return value

    def strict(*arguments: object, **options: object) -> object:
        try:
            return value(*arguments, **options)
        except ValueError as error:
            raise FloatingPointError from error

    return strict


def _package(value: object) -> str:
    if isinstance(value, type):
        return "mpmath" if value is mpmath.mpf else ""
    return "numpy" if isinstance(value, np.ufunc) else package_of(getattr(value, "__module__", None))


_TRANSCENDENTAL = frozenset(
    "exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh erf erfc gamma lgamma "  # noqa: SIM905
    "asin acos atan asinh acosh atanh arcsin arccos arctan arcsinh arccosh arctanh".split()
)

# The constants of `math`, each as a multiple of one of mpmath's. `math.pi` stands for π, however it was
# imported or named. An equal float, such as `np.pi`, stands for the decimal that it prints as, like any
# other. So only identity can tell them apart.
_CONSTANTS = (math.pi, mpmath.pi, 1), (math.tau, mpmath.pi, 2), (math.e, mpmath.e, 1)

# The functions of math and mpmath that are not a method of the same name.
_FORMULAS: dict[str, Function] = {
    **{
        f"a{name}": operator.methodcaller(f"arc{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "atan2": lambda y, x: y.arctan2(x),
    "log": lambda x, base=None: x.log() if base is None else x.log() / base.log(),
    "ln": lambda x: x.log(),
    "pow": operator.pow,
    "power": operator.pow,
    "hypot": lambda first, *others: functools.reduce(lambda a, b: a.hypot(b), others, first.hypot(0)),
    "sec": lambda x: 1 / x.cos(),
    "csc": lambda x: 1 / x.sin(),
    "cot": lambda x: x.cos() / x.sin(),
    "sech": lambda x: 1 / x.cosh(),
    "csch": lambda x: 1 / x.sinh(),
    "coth": lambda x: 1 / x.tanh(),
    "sinpi": lambda x: (x * mpmath.pi).sin(),
    "cospi": lambda x: (x * mpmath.pi).cos(),
    "sigmoid": lambda x: x.expit(),
    "ncdf": lambda x, mean=0, deviation=1: ((x - mean) / deviation).ndtr(),
    "nint": lambda x: x.rint(),
    "frac": lambda x: x % 1,
    "mpf": operator.pos,
    "mpmathify": operator.pos,
}
# The functions that mean something else in mpmath than in math.
_IN_MPMATH: dict[str, Function] = {"fmod": operator.mod, "cbrt": lambda x: x ** (x.like(1) / 3)}
_METHODS = (
    "sqrt cbrt exp exp2 expm1 log1p log2 log10 sin cos tan sinh cosh tanh erf erfc "
    "fabs sign floor ceil trunc fmod copysign radians degrees"
)


@functools.cache
def _scalar_functions() -> dict[int, Function]:
    """The substitutes for the functions of math and mpmath, by the id of the original."""

    def method(name: str) -> Function:
        return lambda x, *others: getattr(x, name)(*others)

    formulas = {name: method(name) for name in _METHODS.split()} | _FORMULAS
    found = {}
    for module, exceptions in ((math, {}), (mpmath, _IN_MPMATH)):
        for name, formula in (formulas | exceptions).items():
            if (original := getattr(module, name, None)) is not None:
                found[id(original)] = _on_scalars(original, formula)
        found[id(module.fsum)] = _on_iterable(module.fsum, sum)
    found[id(math.isclose)] = _isclose
    return found


def _isclose(a: Number, b: Number, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> object:
    if find_stand_in([a, b]) is None:
        return math.isclose(a, b, rel_tol=rel_tol, abs_tol=abs_tol)
    return abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)


def _on_scalars(original: Function, formula: Function) -> Function:
    """A function that applies `formula` if any argument is a stand-in, and otherwise `original`."""

    def substitute(*arguments: object, **options: object) -> object:
        stand_in = find_stand_in(arguments)
        if stand_in is None or options:
            return original(*arguments, **options)
        return formula(*map(stand_in.like, arguments))

    return substitute


def _on_iterable(original: Function, formula: Function) -> Function:
    """As `_on_scalars`, for a function of one iterable."""

    def substitute(items: Iterable[object], **options: object) -> object:
        items = list(items)
        return original(items, **options) if find_stand_in(items) is None or options else formula(items)

    return substitute


def _extreme(original: Function, beats: Callable[[Number, Number], object]) -> Function:
    """`max` or `min` as a selection. As in Python, an item replaces the best so far only if it beats it."""

    def better(best: Number, item: Number) -> Number:
        return choose(beats(item, best), item, best)

    def substitute(*arguments: Any, **options: object) -> object:
        items = list(arguments[0]) if len(arguments) == 1 else arguments
        if options or not items or not all(isinstance(x, StandIn) or is_number(x) for x in items):
            return original(items, **options)
        return functools.reduce(better, items)

    return substitute


_EXTREMES = {max: _extreme(max, operator.gt), min: _extreme(min, operator.lt)}


_Axis = int | tuple[int, ...] | None


def _logsumexp(
    a: NumberOrArray, axis: _Axis = None, b: NumberOrArray | None = None, keepdims: bool = False
) -> NumberOrArray:
    a = as_array(np.array(a, dtype=object, ndmin=1))
    if axis is None:
        total = np.logaddexp.reduce(a.ravel())
    else:
        total = np.logaddexp.reduce(a, axis=axis, keepdims=True)
    if b is not None:
        total = total + np.log(np.sum(np.exp(a - total) * b, axis=axis, keepdims=True))
    kept = np.array(total, dtype=object, ndmin=a.ndim)
    return kept if keepdims else np.squeeze(kept, axis)[()]


def _log_softmax(x: NumberOrArray, axis: _Axis = None) -> NumberOrArray:
    return as_array(np.array(x, dtype=object)) - _logsumexp(x, axis, keepdims=True)


# SciPy's functions that are neither ufuncs nor NumPy's.
_OF_SCIPY: dict[str, Function] = {
    "logsumexp": _logsumexp,
    "log_softmax": _log_softmax,
    "softmax": lambda x, axis=None: np.exp(_log_softmax(x, axis)),
    "splev": interpolators.splev,
}
# These make a new array, which the function may go on to fill.
_CONSTRUCTORS = frozenset(
    "array zeros ones empty full eye identity diag zeros_like ones_like empty_like full_like copy".split()  # noqa: SIM905
)
# These take a list as one array, and not as several.
_TAKE_LISTS = frozenset(
    "solve inv det max min amax amin clip where interp round isclose allclose nan_to_num".split()  # noqa: SIM905
)


class _OnArrays:
    """A function of NumPy or SciPy, which gets and gives arrays of stand-ins as `Array`s."""

    def __init__(self, function: Function, takes_lists: bool = False) -> None:
        self._function, self._name = function, getattr(function, "__name__", "")
        self._takes_lists = takes_lists or isinstance(function, np.ufunc) or self._name in _TAKE_LISTS

    def __getattr__(self, name: str) -> object:
        found = getattr(self._function, name)
        return _OnArrays(found, self._takes_lists) if callable(found) else found

    def __call__(self, *arguments: object, **options: object) -> object:
        function, name = self._function, self._name
        given = [self._argument(x) for x in arguments]
        if find_stand_in(given) is not None:
            if name == "isscalar":
                return isinstance(given[0], StandIn)
            if name in ("solve", "inv", "det") and not options:
                function = getattr(np.linalg, name)
            function = _OF_SCIPY.get(name, function)
            if name in ("array", "asarray") or name.endswith("_like"):
                given = [object if _is_float_type(x) else x for x in given]
                options = {key: object if _is_float_type(x) else x for key, x in options.items()}
        result = function(*given, **options)
        if _is_sparse(result):
            return _Sparse(result)
        return fillable(result) if name in _CONSTRUCTORS else as_array(result)

    def _argument(self, value: object) -> object:
        if self._takes_lists and isinstance(value, list | tuple) and find_stand_in(value) is not None:
            value = np.array(value, dtype=object)
        return as_array(value)


_ufunc = functools.lru_cache(maxsize=256)(_OnArrays)


def _is_float_type(value: object) -> bool:
    return value is float or value is np.float64


def _is_sparse(value: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(value)


class _Sparse:
    """A sum of SciPy's sparse matrices, each with a factor that may be a stand-in."""

    __array_ufunc__ = None

    def __init__(self, matrix: SparseMatrix, *terms: tuple[Number, SparseMatrix]) -> None:
        """`terms` are pairs of a factor and a matrix. With none, the sum is `matrix` alone."""
        self._matrix, self._is_bare = matrix, not terms
        self._terms = terms or ((1, matrix),)

    def __getattr__(self, name: str) -> object:
        if not self._is_bare and name != "shape":
            raise AttributeError(name)
        found = getattr(self._matrix, name)
        return _OnArrays(found) if callable(found) else found

    @property
    def T(self) -> _Sparse:
        return _Sparse(self._matrix.T, *((factor, matrix.T) for factor, matrix in self._terms))

    def __matmul__(self, other: NumberOrArray) -> NumberArray:
        other = np.array(other, dtype=object)
        if other.shape[:1] != self._matrix.shape[1:]:
            raise ValueError("the shapes of a sparse matrix and an array do not match")
        products = []
        for factor, matrix in self._terms:
            entries = matrix.tocoo()
            product = sparse_product(matrix.shape[0], entries.row, entries.col, entries.data, other)
            products.append(product if self._is_bare else product * factor)
        return as_array(functools.reduce(operator.add, products))

    dot = __matmul__

    def __rmatmul__(self, other: NumberOrArray) -> NumberArray:
        return (self.T @ np.transpose(other)).T

    def __rmul__(self, number: Number) -> _Sparse:
        if not (isinstance(number, StandIn) or is_number(number)):
            return NotImplemented
        return _Sparse(self._matrix, *((factor * number, matrix) for factor, matrix in self._terms))

    def __mul__(self, other: NumberOrArray) -> _Sparse | NumberArray:
        is_product = isinstance(other, np.ndarray) and sys.modules["scipy.sparse"].isspmatrix(self._matrix)
        return self @ other if is_product else self.__rmul__(other)

    def __truediv__(self, number: Number) -> _Sparse:
        return self.__rmul__(1 / number)

    def __neg__(self) -> _Sparse:
        return self.__rmul__(-1)

    def __add__(self, other: _Sparse) -> _Sparse:
        return _Sparse(self._matrix, *self._terms, *other._terms)

    def __sub__(self, other: _Sparse) -> _Sparse:
        return self + -other
