"""Functions of several numbers that can be evaluated, with their derivatives, in any arithmetic."""

from __future__ import annotations

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from types import ModuleType

import gmpy2
import numpy as np

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_BITS, most_bits_of_sum
from flowlab.codegen.kernel import Kernel, OnColumns
from flowlab.numbers.formats import FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import NAN, precision, rounded, vector
from flowlab.numbers.table import Table
from flowlab.numbers.types import ExactArray, FloatArray, Number, NumberArray, StoredArray
from flowlab.tracing.eager import Eager
from flowlab.tracing.program import Program, Variable

# The inputs or the outputs of a function at one point.
Numbers = Sequence[Number] | NumberArray
# A function of the `Numbers` at one point.
Pointwise = Callable[..., Numbers]
OnArray = Callable[[NumberArray], Numbers]


class Function(ABC):
    """A function from `inputs` numbers to `outputs` numbers, which gives a kernel in any arithmetic.

    The first input is the time. The *tangent* is the directional derivative by the other inputs. It takes a
    point and then a direction. To *dither* is to compute with other rounding errors, so as to measure them.
    """

    inputs: int
    outputs: int
    # True if it can only be computed in float64, so that no guard digits would help.
    floats_only = False
    # A large field gives its Jacobian in float64, and has no tangent. LAPACK then does the algebra.
    jacobian: Callable[[FloatArray], FloatArray] | None = None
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
        """The function or its tangent at one point, for use at the current precision.

        `dither` is the arithmetic by whose rounding the parameters are moved.
        """

    def __call__(self, inputs: Numbers) -> ExactArray:
        return vector(self.in_mpfr()(inputs))

    def kernel(
        self, state: Arithmetic, working: Arithmetic, tangent: bool = False, dither: bool = False
    ) -> Kernel:
        """A kernel on arrays of `state`, which computes with at least the bits of `working`."""
        working = Arithmetic(max(state.bits, working.bits, 128))
        with precision(working.bits):
            pointwise = self.in_mpfr(tangent, working if dither else None)

        def on_columns(inputs: StoredArray) -> StoredArray:
            with precision(working.bits):
                values = [x for point in state.unpack(inputs.T).tolist() for x in pointwise(point)]
            return state.narrow(values).reshape(inputs.shape[1], -1).T

        return self.python_kernel(on_columns, state, tangent)

    def python_kernel(self, evaluate: OnColumns, state: Arithmetic, tangent: bool = False) -> Kernel:
        """A kernel with the sizes of this function or of its tangent, which calls `evaluate` in Python."""
        return Kernel.of_python(
            evaluate, state, 2 * self.inputs - 1 if tangent else self.inputs, self.outputs
        )


class Traced(Function):
    """A program with values for its parameters. Two are equal if both of these are.

    Without `unrolls`, no machine code is written for it, and the compiled interpreter runs it.
    """

    def __init__(
        self, program: Program, parameters: Sequence[Number | Table] = (), *, unrolls: bool = True
    ) -> None:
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
    def _key(self) -> tuple[Hashable, ...]:
        # The float 0.1 means 1/10, and an mpf that equals it does not.
        return self.program, *self.parameters, *map(type, self.parameters)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_at_precision": {}}

    def jacobian_by(self, variable: Variable) -> Traced:
        """The function whose outputs are the entries of the Jacobian by `variable`."""
        return Traced(self.program.jacobian(variable), self.parameters)

    def __call__(self, inputs: Numbers) -> ExactArray:
        bits = gmpy2.get_context().precision
        if bits not in self._at_precision:
            self._at_precision[bits] = self.in_mpfr()
        return vector(self._at_precision[bits](inputs))

    def in_mpfr(self, tangent: bool = False, dither: Arithmetic | None = None) -> Pointwise:
        if self.has_loops:
            return self._compiled_at_points(tangent)
        trace, constants = self.program.trace(max(gmpy2.get_context().precision, 128))
        # Only sums read tables.
        values = [0 if isinstance(x, Table) else x for x in (*self.parameters, *constants)]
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
        """`in_mpfr` for a function with loops, which run only in compiled code."""
        arithmetic = Arithmetic.holding(min(max(gmpy2.get_context().precision, 128), self.most_bits))
        kernel, lock = self.kernel(arithmetic, arithmetic, tangent), threading.Lock()

        def evaluate(point: Numbers) -> ExactArray:
            with lock:
                return arithmetic.unpack(kernel(arithmetic.narrow([*point])[:, None])[:, 0])

        return evaluate


@functools.cache
def _compiler() -> ModuleType:
    """The module `compiler`. It is imported late, because LLVM is slow to load and often not needed."""
    from flowlab.codegen import compiler

    return compiler


class Opaque(Function):
    """A Python function that cannot be traced. Its derivative is taken by differences.

    `function` takes floats, and its variants default to it. `on_stand_ins` takes `Eager` numbers, `perturbed`
    computes in floats with other rounding errors, and `strict` raises the domain errors of `math` as errors
    of arithmetic. `note` tells the user why it is not traced.
    """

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
        self.strict = strict or function
        self.on_floats, self.perturbed = function, perturbed or function
        self.on_stand_ins = on_stand_ins or function
        self.inputs, self.outputs, self.floats_only, self.note = inputs, outputs, floats_only, note
        self._failure: tuple[ValueError, NumberArray] | None = None

    @property
    def error(self) -> ValueError | None:
        """The last error that was taken for NaN, unless it is one of arithmetic or of `math`'s domains."""
        if self._failure is None:
            return None
        error, point = self._failure
        try:
            with np.errstate(all="ignore"):
                self.strict(np.array([float(x.value if isinstance(x, Eager) else x) for x in point]))
        except ValueError:
            return error
        except ArithmeticError:
            pass
        return None

    def _evaluate(self, function: OnArray, x: NumberArray) -> NumberArray:
        try:
            with np.errstate(all="ignore"):
                return np.ravel(function(x))
        except InputError:
            raise
        except (ArithmeticError, ValueError) as error:
            # A trial step has left the function's domain, and will be shortened.
            self._failure = (error, x) if isinstance(error, ValueError) else None
            return np.full(self.outputs, np.nan)

    def _in_floats(self, dither: Arithmetic | bool | None) -> Callable[[Numbers], FloatArray]:
        function = self.perturbed if dither and self.floats_only else self.on_floats
        return lambda point: self._evaluate(function, np.array(point, dtype=float)).astype(float)

    def in_mpfr(self, tangent: bool = False, dither: Arithmetic | None = None) -> Pointwise:
        def value(point: Numbers) -> ExactArray:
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

    def _differenced(
        self, value: Callable[[Numbers], NumberArray], bits: int, dtype: type
    ) -> Callable[[Numbers], NumberArray]:
        """The tangent of `value` by a forward difference, in an arithmetic of these bits."""

        def change(point: Numbers) -> NumberArray:
            x: NumberArray = np.array(point[: self.inputs], dtype)
            direction: NumberArray = np.array([0, *point[self.inputs :]], dtype)
            size = abs(x @ direction) or 1e-8 * max(abs(x[1:])) or 1e-8
            step = size * 2.0 ** -min(bits // 2, 200)
            return (value(x + step * direction) - value(x)) / step

        return change
