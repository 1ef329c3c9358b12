"""What only the files of formats 1 and 2 need.

They hold no programs, but a `fingerprint`: a hash of the operations of each of the user's functions that
could be traced, and of some values of any other.
"""

import contextlib
import hashlib
import itertools
import math
import warnings
from collections.abc import Iterable, Sequence

import numpy as np
from gmpy2 import mpfr

from flowlab.codegen.functions import Function, Opaque, Traced
from flowlab.codegen.user_functions import UserFunction
from flowlab.flows.flow import is_built_in, options_of
from flowlab.flows.problems.problem import OdeProblem, Problem
from flowlab.models.user_definition import UserDefinition
from flowlab.models.user_objective import Formulas
from flowlab.numbers.multiprecision import precision, rounded
from flowlab.numbers.table import Table
from flowlab.numbers.types import Number, NumberArray
from flowlab.results.io.programs import PROBE_BITS, numbers_in, probes_of
from flowlab.tracing.code import Recording
from flowlab.tracing.derivatives import jacobian
from flowlab.tracing.piecewise import PiecewiseTrace
from flowlab.tracing.program import Program

_MOST_COMBINATIONS = 4096


def has_fingerprint(problem: Problem, stored: str) -> bool:
    """Whether the problem's functions have the `stored` fingerprint. Call it before the run.

    Either of two releases may have taken the fingerprint. The first traced fewer functions.
    """
    functions, probes = _functions(problem), probes_of(problem)
    with precision(PROBE_BITS), warnings.catch_warnings(action="ignore"):
        if stored == _digest([_behaviour(function, probes) for function in functions]):
            return True
        choices = [_first_release(function, probes) for function in functions]
    return stored in map(_digest, itertools.islice(itertools.product(*choices), _MOST_COMBINATIONS))


def _digest(found: Sequence[object]) -> str:
    return hashlib.sha256(repr(list(found)).encode()).hexdigest() if found else ""


def _functions(problem: Problem) -> list[UserFunction]:
    """The functions that a fingerprint covers, in the order in which it took them."""
    pairs = problem.user_functions
    definition = None if isinstance(problem, OdeProblem) else problem.definition
    if isinstance(definition, UserDefinition) and definition.formulas.residuals:
        events = [pair for pair in pairs if pair[0] == "events"]
        model = [("model", function) for function in _loss_and_metric(definition.formulas, problem.size)]
        rest = [pair for pair in pairs if pair[0] in ("flow", "chart")]
        pairs = [*events, *model, *rest]
    listed = [function for _, function in pairs]
    if not (isinstance(problem, OdeProblem) or is_built_in(problem.flow) or problem.rule.is_user):
        total = sum(options_of(problem.flow).values())
        place = sum(key != "chart" for key, _ in pairs)
        listed.insert(place, UserFunction(lambda _: total, "the options", problem.size, ()))
    return listed


def _loss_and_metric(formulas: Formulas, size: int) -> list[UserFunction]:
    """The loss and the metric by which those releases held a model of residuals."""
    residuals = formulas.residuals
    assert residuals is not None

    def loss(x: NumberArray) -> Number:
        r = np.ravel(residuals(x))
        return r @ r / 2

    def metric(x: NumberArray) -> NumberArray:
        J = jacobian(lambda moved: np.ravel(residuals(moved.view(type(x)))), x)
        return J.T @ J

    return [
        UserFunction(formulas.loss or loss, "", size, ()),
        UserFunction(formulas.metric or metric, "", size, (size, size)),
    ]


def _behaviour(function: UserFunction, probes: list[list[mpfr]]) -> object:
    """What the second release hashed of a function: its trace, or else its values at the probes."""
    trace = function.trace
    if isinstance(trace, Traced):
        return _code(trace.program.trace(PROBE_BITS)[0], trace.parameters)
    # The probes may miss where a branch or an argument matters, so these are listed too.
    paths = None
    if isinstance(trace, PiecewiseTrace):
        outcomes, explored = trace.explore(probes[0])
        paths = [outcomes, explored.tape.nodes, explored.tape.switches, *_exactly(explored.parameters)]
    return (
        _tabulated(_in_python(function, floats_only=True), probes),
        paths,
        numbers_in(function.args, lambda x: _exactly([x])),
    )


def _first_release(function: UserFunction, probes: list[list[mpfr]]) -> list[object]:
    """Each thing that the first release may have hashed of a function.

    That is a trace with `args` as constants, the name of an error, or its values in mpfr or in floats.
    """
    found: list[object] = []
    with contextlib.suppress(Exception):
        program = Program(lambda x, _: function.call(x[0], x[1:].copy()), 1 + function.size, 0)
        found.append(_code(*program.trace(PROBE_BITS)))
    try:
        with np.errstate(all="ignore"):
            function.call(np.float64(probes[0][0]), np.array(probes[0][1:], dtype=float))
    except Exception as error:  # A part that the run never calls need not work.
        found.append(type(error).__name__)
    return found + [_tabulated(_in_python(function, floats_only), probes) for floats_only in (False, True)]


def _code(recorded: Recording, parameters: Sequence[Number | Table]) -> object:
    return recorded.code.nodes, recorded.code.outputs, _exactly(parameters)


def _exactly(numbers: Iterable[Number | Table]) -> list[str]:
    return [x.digest if isinstance(x, Table) else format(rounded(x), "a") for x in numbers]


def _in_python(function: UserFunction, floats_only: bool) -> Function:
    def call(x: NumberArray) -> NumberArray:
        return function.call(x[0], x[1:].copy())

    return Opaque(call, 1 + function.size, math.prod(function.shape), floats_only)


def _tabulated(function: Function, probes: list[list[mpfr]]) -> list[list[str] | None]:
    return [_values(function, probe) for probe in probes]


def _values(function: Function, probe: list[mpfr]) -> list[str] | None:
    try:
        return [format(mpfr(x), "a") for x in function(probe)]
    except Exception:  # A probe may lie where the run never goes.
        return None
