"""A user's Python function, traced once, so that a run does not change with what the function refers to."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import gmpy2
import numpy as np

from flowlab.base.errors import InputError
from flowlab.codegen import arguments, verification
from flowlab.codegen.functions import Function, Numbers, Opaque, Traced
from flowlab.codegen.placeholders import Placeholder, Stored, name_of
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.multiprecision import mpmath_precision, vector
from flowlab.numbers.table import Table
from flowlab.numbers.types import FloatArray, Number, NumberArray, SymbolArray
from flowlab.tracing import libraries
from flowlab.tracing.arrays import Array, is_number
from flowlab.tracing.code import recording
from flowlab.tracing.jitted import plain, traces_of
from flowlab.tracing.namespaces import Namespace
from flowlab.tracing.piecewise import PiecewiseTrace, Unrepeatable
from flowlab.tracing.program import Program, program_of
from flowlab.tracing.references import References
from flowlab.tracing.tape import Condition, Tape, Untraceable

# The most traces that a function under `jit` keeps.
_MOST_TRACES = 256
# What a function computes with mpmath while it is traced has this many bits.
_CONSTANT_BITS = 640
# A long trace is compared with its function at fewer points, so that about this many operations are.
CHECKED_OPERATIONS = 20_000

# The shape of a function that may return any number of values.
ANY_LENGTH = (-1,)

# The smooth traces that have been compared with their functions.
_verified: set[object] = set()


class Demoted(Exception):
    """A function did not keep to the form in which it was being run. The run has to start again."""


@dataclass
class _KeptTrace:
    """A smooth trace of a function under `jit`, without the values of its `args`."""

    program: Program
    constants: Sequence[Number | Table]
    references: References
    is_verified: bool = False


@dataclass(frozen=True, eq=False)
class UserFunction:
    """A user's function(t, y, *args), or function(y) if `args` is None.

    y has `size` numbers, the result has `shape`, and messages call the function `what`. It is run in the
    first form that agrees with it: as a trace, on multiprecision numbers, or on floats.
    """

    function: Callable[..., Any]
    what: str
    size: int
    shape: tuple[int, ...]
    args: tuple[object, ...] | None = None
    # The time and the state at which a right-hand side starts. Only its branches become guards.
    start: tuple[Number, ...] | None = None
    # If given, the trace has the numbers of these arguments as its parameters, in place of those of `args`.
    traced_args: tuple[object, ...] | None = None
    # If given, the function takes two arguments: so many first numbers of y, and this index of it.
    split: tuple[int, int | slice] | None = None

    # A truth value that an event function returns counts as 1 or −1.
    is_event: bool = False
    # Copies with other `args` share these, so that they all stand for one function.
    references: References = dataclasses.field(default_factory=References)
    # If the function is flowlab's wrapper of another, that one, whose references count.
    wrapped: Callable[..., object] | None = None

    # The rest is found out later. The class is frozen, so it is written into `vars(self)`.
    # How many numbers of `args` are parameters of the trace.
    free_arguments = 0
    # Whether `require_faithful` has passed, and whether the function has failed on multiprecision numbers.
    _is_faithful = _needs_floats = False

    def __post_init__(self) -> None:
        stored, count = self.stored, math.prod(self.shape)
        if stored and not (
            stored.inputs == 1 + self.size
            and count in (stored.outputs, -1)
            and (stored.is_smooth or self.start)
        ):
            raise InputError(f"the program of {self.what} does not fit {self.size} coordinates")

    @property
    def stored(self) -> Stored | None:
        """The program from a file, if the function is a `Placeholder` that has one."""
        return self.function.program if isinstance(self.function, Placeholder) else None

    def __reduce__(self) -> tuple[object, ...]:
        given = self.function, self.what, self.size, self.shape, self.args, self.start
        return UserFunction, (*given, None, self.split, self.is_event)

    @functools.cached_property
    def _watched(self) -> list[tuple[References, object]]:
        """The function, and `args` unless they are just numbers, each with the values that it refers to."""
        watched: list[tuple[References, object]] = [(self.references, self.wrapped or self.function)]
        if not all(map(is_number, self.args or ())):
            watched.append((References(), {"args": self.args}))
        return watched

    def require_unchanged(self) -> None:
        """Raise an `InputError` if a value that the function refers to has changed since its first use."""
        for references, root in self._watched:
            references.require_unchanged(root, self.what)

    def after_calls(self) -> None:
        """Accept the changes since `require_unchanged`, which the function itself has made."""
        for references, root in self._watched:
            references.after_calls(root)

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """A context for calls of the Python function."""
        self.require_unchanged()
        try:
            yield
        finally:
            self.after_calls()

    @property
    def digests(self) -> dict[str, str]:
        """A hash of each value that the function refers to, by name."""
        return {name: x for references, _ in self._watched for name, x in references.digests().items()}

    def call(
        self,
        t: Number,
        y: NumberArray,
        args: Sequence[object] = (),
        substitute: Callable[[object], object] | None = None,
    ) -> NumberArray:
        """Call the Python function, check its result and flatten it. The function may write into `y`.

        With `substitute`, a copy of it is called, which sees substitutes for the values that it refers to.
        """
        function, args = self.function, args or self.args or ()
        is_float = y.dtype == float
        if substitute is not None:
            namespace = Namespace(substitute)
            function, args = namespace(function), [*map(namespace, args)]
        given = (y,) if self.split is None else (y[: self.split[0]], y[self.split[1]])
        returned = function(*given) if self.args is None else function(t, y, *args)
        result = np.array(
            _signed(returned) if self.is_event else returned, dtype=None if is_float else object
        )
        if result.size != math.prod(self.shape) and not (self.shape == ANY_LENGTH and result.size):
            if self.args is None:
                wanted = self.shape or "one number"
                raise InputError(f"{self.what} returned shape {result.shape}; expected {wanted}")
            raise InputError(f"{self.what} returned {result.size} numbers; expected {math.prod(self.shape)}")
        if is_float and result.dtype.kind not in "fiub" and not all(map(is_number, result.flat)):
            raise InputError(
                f"{self.what} returned {result.ravel().tolist()!r}; expected real numbers "
                "(write a complex variable as its real and imaginary parts)"
            )
        return result.ravel()

    def on_floats(self, t: float, y: FloatArray) -> FloatArray:
        return self.call(t, y).astype(float)

    def _on_stand_ins(self, x: NumberArray, args: Sequence[object] = ()) -> NumberArray:
        """Call the function on symbols or `Eager` numbers, with substitutes for its libraries."""
        substitute = functools.partial(libraries.for_stand_ins, x[0].like)
        return self.call(x[0], x[1:].copy().view(Array), args, substitute)

    def _on_objects(self, x: NumberArray, args: Sequence[object] = ()) -> NumberArray:
        """Call the function on a plain array of stand-ins, in case the substitutes confuse it.

        Its comparisons of arrays then give NumPy's masks.
        """
        return self.call(x[0], x[1:].copy(), args)

    @functools.cached_property
    def trace(self) -> Traced | PiecewiseTrace | Exception:
        """The trace, or why there is none. Its parameters are the numbers in `args`, then its constants."""
        if stored := self.stored:
            return stored.trace(arguments.numbers(self.traced_args or self.args or ()))
        self.require_unchanged()
        if kept := self._kept_trace():
            return kept
        try:
            return self._new_trace()
        finally:
            self.after_calls()

    def _kept_trace(self) -> Traced | None:
        """The trace of an earlier run, for a function under `jit` that refers to the same values as then."""
        args, traces = self.args or (), traces_of(self.function) or {}
        for chosen in arguments.choices(args) if traces else ():
            if (kept := traces.get(self._key(chosen))) and self.references.has(kept.references):
                vars(self).update(_kept=kept, free_arguments=len(arguments.parameters(args, chosen)))
                return Traced(
                    kept.program, [*arguments.parameters(self.traced_args or args, chosen), *kept.constants]
                )
        return None

    def _new_trace(self) -> Traced | PiecewiseTrace | Exception:
        """Trace with as many of `args` as parameters as the function allows, or return the last error."""
        args, traces = self.args or (), traces_of(self.function)
        for chosen in arguments.choices(args):
            # The key comes first, since the function may write into its arguments.
            key = None if traces is None else self._key(chosen)
            values = arguments.parameters(self.traced_args or args, chosen)
            try:
                trace = self._traced(args, chosen, values)
            except Exception as error:  # A function can fail on symbols in any way at all.
                failure = error
                continue
            vars(self)["free_arguments"] = len(values)
            # Further paths through branches are traced later, and must not mix with those of another time.
            if traces is not None and key and isinstance(trace, Traced):
                if len(traces) >= _MOST_TRACES:
                    traces.clear()
                traces[key] = vars(self)["_kept"] = _KeptTrace(
                    trace.program, trace.parameters[len(values) :], self.references
                )
            return trace
        return failure

    def _key(self, chosen: arguments.Choice) -> Hashable:
        """All that a trace depends on besides the function, or None if that cannot be told."""
        signature = arguments.signature(self.args, chosen) if self.args else ()
        if signature is None:
            return None
        return (
            signature,
            self.size,
            self.shape,
            self.args is None,
            self.start is None,
            repr(self.split),
            self.is_event,
        )

    def _traced(
        self, args: Sequence[object], chosen: arguments.Choice, values: list[Number]
    ) -> Traced | PiecewiseTrace:
        """Trace the function, with the `chosen` arguments as parameters that have these `values`."""

        def attempt(call: Callable[..., NumberArray], tape: Tape) -> tuple[int, ...]:
            x, free = tape.leaves("input", 1 + self.size), iter(tape.leaves("parameter", len(values)))
            is_wide = tape.has_mpmath_numbers
            tape.marks_kinks = True
            tape.begin_call()
            with mpmath_precision(_CONSTANT_BITS) if is_wide else contextlib.nullcontext():
                results = call(x, arguments.with_symbols(args, chosen, free))
                outputs = tuple(tape.symbol(result).position for result in results)
            if tape.has_refused:
                raise Untraceable("it asks for the value of its argument, and catches the error")
            return attempt(call, tape) if tape.has_mpmath_numbers and not is_wide else outputs

        def record(tape: Tape) -> tuple[int, ...]:
            try:
                return attempt(self._on_stand_ins, tape)
            except Exception:
                with contextlib.suppress(Exception):
                    return attempt(self._on_objects, tape)
                raise

        outputs: tuple[int, ...] | None
        if self.start is None:
            outputs = record(tape := Tape(len(values), FLOAT64.bits))
        else:
            piecewise = PiecewiseTrace(record, values)
            if (outputs := piecewise.begin(self.start)) is None:
                return piecewise
            tape = piecewise.tape
        if tape.depends_on_bits:
            # It has called a model whose quadrature changes with the precision.
            def formula(x: SymbolArray, p: SymbolArray) -> SymbolArray:
                return self._on_stand_ins(x, arguments.with_symbols(args, chosen, iter(p)))

            return Traced(Program(formula, 1 + self.size, len(values)), values)
        parameters = [*values, *(value for _, value in tape.constants)]
        recorded = recording(tuple(tape.nodes), outputs, 1 + self.size)
        return Traced(program_of(recorded, len(parameters)), parameters)

    def inline(self, y: Sequence[Number] | SymbolArray) -> SymbolArray:
        """Apply the trace to the symbols y, within another trace. It is an error if there is none."""
        if isinstance(trace := self.trace, Traced):
            return trace.program.inline(vector([y[0], *y]), trace.parameters).reshape(self.shape)
        assert isinstance(trace, Exception)
        if isinstance(trace, NotImplementedError):
            raise InputError(f"{self.what} is missing; expected a function")
        is_ours = isinstance(trace, InputError) and str(trace).startswith(self.what)
        if is_ours or not isinstance(trace, TypeError | AttributeError | IndexError | ValueError):
            raise trace
        weights = self.size if self.split is None else self.split[0]
        numbers = (
            f"{self.size} numbers"
            if self.split is None
            else f"{weights} weights and {self.size - weights} inputs"
        )
        raise InputError(
            f"{self.what} cannot be traced ({trace}); expected a function of {numbers}, "
            "written with operators and NumPy's functions"
        ) from trace

    def for_solver(self, point: Numbers, t_end: Number | None = None) -> Function:
        """The `verified` form of a function that is no right-hand side, and so has no guards."""
        form = self.verified(point, t_end)
        assert isinstance(form, Function)
        return form

    def verified(self, point: Numbers, t_end: Number | None) -> Function | PiecewiseTrace:
        """The first form that agrees with the function at `point`, and near it until `t_end`."""
        trace, key = self.trace, None
        if self.stored:
            if isinstance(trace, Exception):
                raise InputError(
                    f"the run takes a branch of {self.what} that its file does not hold; expected f="
                )
            return trace
        if self.traced_args is not None:
            form = dataclasses.replace(self, traced_args=None).verified(point, t_end)
            return form if isinstance(form, Opaque) or isinstance(trace, Exception) else trace
        if isinstance(trace, Unrepeatable):
            raise verification.not_repeatable(self.what, str(trace))
        kept, function = vars(self).get("_kept"), plain(self.function)
        if isinstance(trace, Traced):
            key = trace, getattr(function, "__code__", type(function))
            if kept.is_verified if kept else key in _verified:
                return trace
        with self.calling():
            return self._compared(key, verification.probes(point, t_end))

    def _compared(self, key: object, probes: Sequence[FloatArray]) -> Function | PiecewiseTrace:
        """The trace if it agrees with the function at the probes, and otherwise the untraced function."""
        trace, kept = self.trace, vars(self).get("_kept")
        verification.require_repeatable(self.on_floats, probes, self.what)
        if not isinstance(trace, Exception):
            # Branches are checked along the solution, since a probe may take one that it never does.
            with contextlib.suppress(Demoted):
                self.check(probes if key else probes[:1])
                _remember(key)
                if kept:
                    kept.is_verified = True
                return trace
        return self._untraced(probes)

    def require_faithful(self, y: Numbers) -> None:
        """Raise an `InputError` unless the trace agrees with the function at y and near it.

        This is for a function that can only be used as its trace.
        """
        if self.stored or self._is_faithful or not isinstance(trace := self.trace, Traced):
            return
        key = trace, getattr(plain(self.function), "__code__", type(self.function))
        if key not in _verified:
            count = CHECKED_OPERATIONS // len(trace.program.trace(FLOAT64.bits)[0].nodes)
            probes = verification.probes([0, *y], None)[::-1]
            with self.calling():
                verification.require_repeatable(self.on_floats, probes, self.what)
                if not all(verification.agrees(self.on_floats, trace, x) for x in probes[: max(count, 1)]):
                    raise InputError(
                        f"{self.what} has other values on numbers than when it is traced; expected a "
                        "function that treats its argument in one way, with no test of its type and no "
                        "random numbers"
                    )
            _remember(key)
        vars(self)["_is_faithful"] = True

    def check(self, points: Sequence[Numbers]) -> None:
        """Raise `Demoted` unless the trace agrees with the function at these points."""
        trace, floats = self.trace, [np.array(point, dtype=float) for point in points]
        assert not isinstance(trace, Exception)
        if self.stored:
            return
        with self.demoting():
            if not all(verification.agrees(self.on_floats, trace, point) for point in floats):
                verification.require_repeatable(self.on_floats, floats, self.what)
                raise Untraceable("its trace does not have the values that it gives on floats")

    @contextlib.contextmanager
    def demoting(self) -> Iterator[None]:
        """A context in which further paths may be traced. If one cannot be, the trace is given up."""
        try:
            yield
        except Untraceable as error:
            vars(self)["trace"] = error
            raise Demoted from error

    def _untraced(self, probes: Sequence[FloatArray]) -> Opaque:
        """The function run in Python: on multiprecision numbers if that agrees, or else on floats."""
        # On floats, any error is the function's own.
        with np.errstate(all="ignore"):
            is_mpmath = any(hasattr(x, "_mpf_") for x in self.call(probes[0][0], probes[0][1:].copy()))

        def opaque(on_stand_ins: Callable[[NumberArray], NumberArray] | None) -> Opaque:
            return Opaque(
                lambda x: self.call(x[0], x[1:].copy()),
                1 + self.size,
                math.prod(self.shape),
                floats_only=on_stand_ins is None,
                on_stand_ins=on_stand_ins
                and functools.partial(self._in_multiprecision, on_stand_ins, is_mpmath),
                strict=lambda x: self.call(x[0], x[1:].copy(), substitute=libraries.with_arithmetic_errors),
                perturbed=lambda x: self.call(x[0], x[1:].copy(), substitute=libraries.perturbing),
                note=f"{self.what} ran in Python, because it cannot be traced: {_cause(self.trace)}",
            )

        for call in () if self._needs_floats else (self._on_stand_ins, self._on_objects):
            function = opaque(call)
            with contextlib.suppress(Exception):
                if all(verification.agrees_in_multiprecision(self.on_floats, function, x) for x in probes):
                    return function
        return opaque(None)

    def _in_multiprecision(
        self, call: Callable[..., NumberArray], is_mpmath: bool, x: NumberArray
    ) -> list[Number]:
        """Make a call on `Eager` numbers. If that fails where floats do not, raise `Demoted`."""
        bits = gmpy2.get_context().precision
        try:
            with mpmath_precision(bits) if is_mpmath else contextlib.nullcontext():
                return [x[0].like(result) for result in call(x)]
        except (TypeError, AttributeError) as error:
            self.on_floats(np.float64(x[0].value), np.array([float(y.value) for y in x[1:]]))
            vars(self)["_needs_floats"] = True
            raise Demoted from error


def _remember(key: object) -> None:
    if len(_verified) > 1000:
        _verified.clear()
    _verified.add(key)


def _signed(value: Any) -> object:
    """1 for what is true and −1 for what is false, and a number as it is."""
    value = np.ravel(value)[0] if np.size(value) == 1 else value
    if isinstance(value, Condition):
        return value.choose(1, -1)
    return (1 if value else -1) if isinstance(value, bool | np.bool_) else value


def of_one_number(function: Callable[[Number], object], what: str) -> UserFunction:
    """Wrap an activation or a schedule, which takes a number and no array."""

    def of_array(x: NumberArray) -> object:
        return function(x[0])

    vars(of_array)["__wrapped__"], of_array.__name__ = function, name_of(function)
    return UserFunction(function if isinstance(function, Placeholder) else of_array, what, 1, ())


def _cause(error: object) -> str:
    """The first line of an error, shortened for a note."""
    return (str(error).partition("\n")[0] or type(error).__name__)[:100].rstrip(".")
