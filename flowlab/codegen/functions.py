"""Functions of several numbers that can be evaluated, with their derivatives, in any arithmetic."""

from __future__ import annotations

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import gmpy2
import numpy as np

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_BITS, most_bits_of_sum
from flowlab.codegen.kernel import Kernel, OnColumns
from flowlab.numbers.formats import FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import NAN, precision, rounded, vector
from flowlab.numbers.table import Table
from flowlab.tracing.eager import Eager
from flowlab.tracing.program import Program, Variable

Pointwise = Callable[[Any], Any]
OnArray = Callable[[np.ndarray], Any]


class Function(ABC):
    """The first input is the time, and a tangent is taken with respect to the others."""

    inputs: int
    outputs: int
    # True if it can only be computed in float64, so that no guard digits would help.
    floats_only = False
    # A large field gives its Jacobian in float64, and has no tangent. LAPACK then does the algebra.
    jacobian: Callable[[np.ndarray], np.ndarray] | None = None
    is_symmetric = False
    # True if it is known not to depend on the time.
    is_autonomous = False
    # What a call from Python counts as, in the limit on work.
    cost = 1
    # A sum over samples or nodes, or a routine of linear algebra, runs only in compiled code, and with at
    # most these bits.
    has_loops, most_bits = False, MAX_BITS
    has_quadrature = False

    @abstractmethod
    def in_mpfr(self, tangent: bool = False, dither: Arithmetic | None = None) -> Pointwise:
        """The function of one point, for use at the current precision."""

    def __call__(self, inputs: Sequence[Any] | np.ndarray) -> np.ndarray:
        return vector(self.in_mpfr()(inputs))

    def kernel(
        self, state: Arithmetic, working: Arithmetic, tangent: bool = False, dither: bool = False
    ) -> Kernel:
        """A kernel on arrays of `state`, which computes with at least the bits of `working`."""
        working = Arithmetic(max(state.bits, working.bits, 128))
        with precision(working.bits):
            pointwise = self.in_mpfr(tangent, working if dither else None)

        def on_columns(inputs: np.ndarray) -> np.ndarray:
            with precision(working.bits):
                values = [x for point in state.unpack(inputs.T).tolist() for x in pointwise(point)]
            return state.narrow(values).reshape(inputs.shape[1], -1).T

        return self.python_kernel(on_columns, state, tangent)

    def python_kernel(self, evaluate: OnColumns, state: Arithmetic, tangent: bool = False) -> Kernel:
        return Kernel.of_python(
            evaluate, state, 2 * self.inputs - 1 if tangent else self.inputs, self.outputs
        )


class Traced(Function):
    """A program with values for its parameters. Two are equal if both of these are."""

    def __init__(self, program: Program, parameters: Sequence[Any] = (), *, unrolls: bool = True) -> None:
        """Without `unrolls`, no machine code is written for it, and the compiled interpreter runs it."""
        self.program, self.parameters, self.unrolls = program, parameters, unrolls
        self.inputs = program.inputs
        self.outputs = program.outputs
        self._at_precision: dict[int, Pointwise] = {}

    @property
    def has_loops(self) -> bool:  # type: ignore[override]
        return self.program.has_loops

    @property
    def has_quadrature(self) -> bool:  # type: ignore[override]
        return self.program.has_quadrature

    @functools.cached_property
    def is_autonomous(self) -> bool:  # type: ignore[override]
        return not self.program.trace(FLOAT64.bits)[0].code.reads_time

    @functools.cached_property
    def most_bits(self) -> int:  # type: ignore[override]
        if not self.has_loops:
            return MAX_BITS
        recorded, constants = self.program.trace(FLOAT64.bits)
        samples = max((len(x) for x in (*self.parameters, *constants) if type(x) is Table), default=0)
        return most_bits_of_sum(samples, is_double="row" in recorded.code.operations)

    @functools.cached_property
    def _key(self) -> tuple[Any, ...]:
        # The float 0.1 means 1/10, and an mpf that equals it does not.
        return self.program, *self.parameters, *map(type, self.parameters)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_at_precision": {}}

    def jacobian_by(self, variable: Variable) -> Traced:
        return Traced(self.program.jacobian(variable), self.parameters)

    def __call__(self, inputs: Sequence[Any] | np.ndarray) -> np.ndarray:
        bits = gmpy2.get_context().precision
        if bits not in self._at_precision:
            self._at_precision[bits] = self.in_mpfr()
        return vector(self._at_precision[bits](inputs))

    def in_mpfr(self, tangent: bool = False, dither: Arithmetic | None = None) -> Pointwise:
        if self.has_loops:
            return self._compiled_at_points(tangent)
        trace, constants = self.program.trace(max(gmpy2.get_context().precision, 128))
        # Only sums read tables.
        values = [0 if type(x) is Table else x for x in (*self.parameters, *constants)]
        parameters = list(map(rounded, dither.widened(values, dither=True) if dither else values))
        return (trace.tangent if tangent else trace.code).in_mpfr(parameters)

    def kernel(
        self, state: Arithmetic, working: Arithmetic, tangent: bool = False, dither: bool = False
    ) -> Kernel:
        working = state if working.bits <= state.bits else working
        if working.bits > self.most_bits:
            working = Arithmetic(self.most_bits)
            if state > working:
                return super().kernel(state, working, tangent, dither)
        trace, constants = self.program.trace(working.bits)
        code = trace.tangent if tangent else trace.code
        values = [*self.parameters, *constants]
        if found := _compiler().native_kernel(code, state, working, values, dither, self.unrolls):
            return Kernel(found[0], found[1], state, self.outputs, keep_alive=values)
        return super().kernel(state, working, tangent, dither)

    def _compiled_at_points(self, tangent: bool) -> Pointwise:
        own = Arithmetic.holding(min(max(gmpy2.get_context().precision, 128), self.most_bits))
        kernel, lock = self.kernel(own, own, tangent), threading.Lock()

        def evaluate(point: Sequence[Any]) -> np.ndarray:
            with lock:
                return own.unpack(kernel(own.narrow([*point])[:, None])[:, 0])

        return evaluate


@functools.cache
def _compiler() -> ModuleType:
    """Imported late, because LLVM is slow to load and much can be done without it."""
    from flowlab.codegen import compiler

    return compiler


class Opaque(Function):
    """A Python function that cannot be traced. Its derivative is taken by differences."""

    def __init__(
        self,
        function: OnArray,
        inputs: int,
        outputs: int,
        floats_only: bool,
        *,
        on_stand_ins: OnArray | None = None,
        perturbed: OnArray | None = None,
        strict: OnArray | None = None,
        note: str = "",
    ) -> None:
        """`perturbed` computes in floats with other rounding errors, and `strict` raises the domain errors of
        `math` as errors of arithmetic. `note` says why it is not traced.
        """
        self.strict = strict or function
        self.on_floats, self.perturbed = function, perturbed or function
        self.on_stand_ins = on_stand_ins or function
        self.inputs, self.outputs, self.floats_only, self.note = inputs, outputs, floats_only, note
        self._failure: tuple[ValueError, np.ndarray] | None = None

    @property
    def error(self) -> ValueError | None:
        """The last error that was taken for NaN, unless it is one of arithmetic or of `math`'s domains."""
        if self._failure is None:
            return None
        try:
            with np.errstate(all="ignore"):
                self.strict(
                    np.array([float(x.value if isinstance(x, Eager) else x) for x in self._failure[1]])
                )
        except ValueError:
            return self._failure[0]
        except ArithmeticError:
            pass
        return None

    def _evaluate(self, function: OnArray, x: np.ndarray) -> np.ndarray:
        try:
            with np.errstate(all="ignore"):
                return np.ravel(function(x))
        except InputError:
            raise
        except (ArithmeticError, ValueError) as error:
            # A trial step has left the function's domain, and will be shortened.
            self._failure = (error, x) if isinstance(error, ValueError) else None
            return np.full(self.outputs, np.nan)

    def _in_floats(self, dither: Any) -> Callable[[Any], np.ndarray]:
        function = self.perturbed if dither and self.floats_only else self.on_floats
        return lambda point: self._evaluate(function, np.array(point, dtype=float)).astype(float)

    def in_mpfr(self, tangent: bool = False, dither: Arithmetic | None = None) -> Pointwise:
        def value(point: Sequence[Any]) -> np.ndarray:
            if self.floats_only:
                return vector(map(gmpy2.mpfr, self._in_floats(dither)(point).tolist()))
            results = self._evaluate(self.on_stand_ins, vector(Eager(+x) for x in point))
            return vector(Eager(NAN).like(y).value for y in results)

        bits = FLOAT64.bits if self.floats_only else gmpy2.get_context().precision
        return self._differenced(value, bits, object) if tangent else value

    def kernel(
        self, state: Arithmetic, working: Arithmetic, tangent: bool = False, dither: bool = False
    ) -> Kernel:
        if max(state, working) != FLOAT64:
            return super().kernel(state, working, tangent, dither)
        value = self._in_floats(dither)
        pointwise = self._differenced(value, state.bits, float) if tangent else value
        return self.python_kernel(lambda X: np.array([pointwise(x) for x in X.T]).T, state, tangent)

    def _differenced(self, value: Callable[[Any], np.ndarray], bits: int, dtype: Any) -> Callable[[Any], Any]:
        def change(point: Sequence[Any]) -> np.ndarray:
            x, direction = np.array(point[: self.inputs], dtype), np.array([0, *point[self.inputs :]], dtype)
            size = abs(x @ direction) or 1e-8 * max(abs(x[1:])) or 1e-8
            step = size * 2.0 ** -min(bits // 2, 200)
            return (value(x + step * direction) - value(x)) / step

        return change
