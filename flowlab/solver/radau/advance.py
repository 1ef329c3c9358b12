"""The loop over Radau steps. One source is compiled for each arithmetic, and run as it is in mpfr.

An attempt extrapolates the last step's polynomial, solves the collocation conditions by simplified Newton
iteration, and estimates the error from the defect. A step that passes is still shortened if it hides a narrow
feature (`features.py`), or does not resolve a growing mode (`growth.py`).
"""

from __future__ import annotations

import math

from flowlab.codegen.jit import combine, evaluate, inlined, jitable, nearest_float, numbers
from flowlab.codegen.packed import packed, packs
from flowlab.numbers.types import FloatArray, StoredArray
from flowlab.solver.radau import collocation, perturbation
from flowlab.solver.radau import control as controller
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.control import norm, set_scale
from flowlab.solver.radau.features import resolved_part
from flowlab.solver.radau.growth import ILL_CONDITIONED, is_limiting, resolved
from flowlab.solver.radau.layout import Buffer, Control, Equation, Method, Stages, Step
from flowlab.solver.radau.linear import REUSE_RATE, LinearSolver
from flowlab.solver.radau.steps import choose_end, may_have_event, set_times, store_step

# A step that moves the state by less than this part of the tolerance shows only errors.
_AT_REST = 0.1
# A mode that has grown by this much and still does not show is exactly absent, as rounding can make it.
_MOST_E_FOLDS = 1500
# A variable below this part of its tolerance may be nothing but the rounding errors of the others.
_NEGLIGIBLE = 1e-3


def advance(
    equation: Equation, method: Method, control: Control, stages: Stages, linear: LinearSolver, buffer: Buffer
) -> int:
    """Append steps to the buffer until the caller has something to decide, and return the reason.

    The reasons are listed in `layout.py`. It may then be called again.
    """
    clock, sigmas, states = numbers(buffer.clock), numbers(buffer.sigma), numbers(buffer.y)
    if control.degree == 0:
        _initialise(equation, states[control.steps], control, clock, stages)

    Z, series, polynomial = numbers(stages.Z), numbers(equation.search.series), numbers(stages.polynomial)
    is_searched = len(equation.search.field.nodes) + len(equation.search.events.nodes) > 0
    while control.steps < control.capacity:
        if control.attempts == 0:
            return at.PAUSED
        control.attempts -= 1
        s, tableau = (
            int(method.stage_counts[control.order_index]),
            numbers(method.tableaux)[control.order_index],
        )
        y, sigma = states[control.steps], sigmas[control.steps]
        is_possible, is_last = choose_end(control, clock, sigmas)
        if not is_possible:
            return at.STEP_TOO_SMALL
        h = (sigmas[control.steps + 1] - sigma) * clock[at.DIRECTION]

        step = Step(y, sigma, h, s, tableau, clock)
        status, error = _attempt(step, equation, control, stages, linear)
        if status != at.CONVERGED:
            _reject(status, error, s, abs(nearest_float(h)), control)
            if control.failures > controller.MAX_FAILURES:
                control.failures = 0.0
                return at.REPEATED_FAILURE
            continue
        combine(tableau[at.CHEBYSHEV], Z, series, s, s)
        part = resolved_part(step, equation, control, stages, linear) if is_searched else 1.0
        part = min(part, _part_for_growth(step, equation, control, stages, linear))
        if part < 1:
            control.h_abs, control.max_factor = abs(nearest_float(h)) * min(part, controller.SAFETY), 1.0
            control.rejected, control.last_failure = control.rejected + 1, at.INACCURATE
            continue

        # Extrapolated, the errors of a state at rest would grow with the steps.
        kept = 1.0 if control.growth > 0 or norm(series, 0, 1, stages.scale) > _AT_REST else 0.0
        for i in range(len(y)):
            for k in range(s):
                polynomial[i, k] = series[i, k] * kept
        # A first step may start on a guard, which an error could carry it back across.
        if control.is_perturbed and control.degree > 1:
            _perturb(step, error, series, control, stages)
        store_step(y, Z[:, s - 1], series, s, equation, control, buffer)
        control.degree, control.failures = s, control.failures * controller.FAILURE_DECAY
        _choose_next_step(step, error, method, control, stages)
        if len(equation.event_kinds) > 0 and (may_have_event(step, equation, stages) or control.may_vanish):
            return at.POSSIBLE_EVENT
        if is_last:
            return at.FINISHED
    return at.BUFFER_FULL


@jitable
def _initialise(
    equation: Equation, y: StoredArray, control: Control, clock: StoredArray, stages: Stages
) -> None:
    """Choose a first step, and take Newton's first starting values from explicit Euler."""
    X, F, Z, polynomial = numbers(stages.X), numbers(stages.F), numbers(stages.Z), numbers(stages.polynomial)
    X[0, 0] = clock[at.T_FIRST]
    collocation.set_states(X, y, Z, 1)
    evaluate(equation.field, X, F, 1)
    control.calls += 1
    collocation.keep_to_subspace(F, 1, equation.tolerances)
    set_scale(y, Z, 0, control.rtol, equation.tolerances, stages)
    if control.h_abs == 0:
        # Hairer, Nørsett and Wanner (II.4): a step from y′, an Euler step of that size, and then one from y″.
        S, tolerances = numbers(stages.S), equation.tolerances
        h_abs = 0.01 * controller.time_scale(y, F, control.rtol, tolerances, stages.scale)
        if h_abs == math.inf:
            h_abs = controller.STEP_FROM_REST * max(1.0, abs(nearest_float(clock[at.T0])))
        h_abs = min(h_abs, control.max_first_step, control.max_step)
        X[0, 0] += clock[at.DIRECTION] * h_abs
        for i in range(len(y)):
            X[1 + i, 0] += F[i, 0] * clock[at.DIRECTION] * h_abs
        evaluate(equation.field, X, S, 1)
        control.calls += 1
        for i in range(len(y)):
            S[i, 0] -= F[i, 0]
        curving = math.sqrt(h_abs) * math.sqrt(
            controller.time_scale(y, S, control.rtol, tolerances, stages.scale)
        )
        control.h_abs = max(min(h_abs, curving) if curving > 0 else h_abs, control.min_step)
    clock[at.H_OLD] = h = clock[at.DIRECTION] * control.h_abs
    for i in range(len(y)):
        polynomial[i, 0] = F[i, 0] * h
    control.degree, control.rate, control.max_factor = 1, 1.0, controller.MAX_FACTOR


@inlined
def _attempt(
    step: Step, equation: Equation, control: Control, stages: Stages, linear: LinearSolver
) -> tuple[int, float]:
    """Solve for the stages and test the error. Returns CONVERGED or the reason to reject, and the error."""
    y, _, h, s, tableau, clock = step
    X, Z, S, vectors = numbers(stages.X), numbers(stages.Z), numbers(stages.S), tableau[at.VECTORS]
    collocation.predict(stages, control.degree, h / clock[at.H_OLD], vectors[at.NODES], s, Z)
    _keep_signs(y, Z, s, control, stages.scale)
    set_times(X, step, vectors[at.NODES], s)
    collocation.set_states(X, y, Z, s)
    if control.rate <= REUSE_RATE:
        drift = perturbation.jacobian_drift(equation, control, stages, linear, s // 2)
        control.rate = max(control.rate, min(drift, 0.5))
        set_times(X, step, vectors[at.NODES], s)
        collocation.set_states(X, y, Z, s)
    linear.prepare(stages, control, vectors[at.EIGENVALUES], s, h)
    control.shift = nearest_float(vectors[at.EIGENVALUES, 0] / h)

    h_inv, points = 1.0 / h, control.defect_points
    iteration, change_old = 0, math.inf
    while True:
        collocation.newton_correction(equation, tableau, s, h_inv, stages, linear)
        control.calls += s
        for i in range(len(y)):
            for j in range(packs(Z, s)):
                packed(Z)[i, j] += packed(S)[i, j]
        _keep_signs(y, Z, s, control, stages.scale)
        set_scale(y, Z, s - 1, control.rtol, equation.tolerances, stages)
        change = norm(packed(S), 0, packs(S, s), stages.scale)
        status, control.rate = controller.check_convergence(
            iteration, change, change_old, control.rate, control.newton_tol, s, control.degree == 1
        )
        if status == at.CONVERGED:
            break
        if status != at.ITERATING:
            # mypy takes any result of `where` for a float, but for a single run this is an int.
            return status, 0.0  # type: ignore[return-value]
        iteration, change_old = iteration + 1, change
        collocation.set_states(X, y, Z, s)

    collocation.note_changes(Z, s, stages.inexact)
    if control.is_perturbed:
        control.seed = perturbation.draw(control.seed, stages.scale, equation.tolerances, stages)
        perturbation.choose_direction(control.shift, equation.tolerances, stages, linear)
        variation = perturbation.jacobian_variation(equation, control, tableau, s, y, stages, linear)
        control.calls += s
        if variation > 1:
            return at.DIVERGED, 0.0
        control.rate = max(control.rate, perturbation.RATE_AT_LIMIT * variation)

    set_times(X, step, vectors[at.DEFECT_POINTS], points)
    error = collocation.estimate_error(equation, tableau, s, y, h_inv, points, stages, linear)
    control.calls += points
    return (at.CONVERGED if error <= 1.0 else at.INACCURATE if error < math.inf else at.NOT_FINITE), error


@inlined
def _keep_signs(y: StoredArray, Z: StoredArray, s: int, control: Control, scale: FloatArray) -> None:
    """After a NaN, keep variables far below their tolerance from turning negative, as under a root."""
    for i in range(len(y) if control.last_failure == at.NOT_FINITE else 0):
        start, negligible = nearest_float(y[i]), _NEGLIGIBLE * scale[i]
        for j in range(s if 0 <= start < negligible else 0):
            if -negligible < nearest_float(y[i] + Z[i, j]) < 0:
                Z[i, j] *= 0.0


@inlined
def _part_for_growth(
    step: Step, equation: Equation, control: Control, stages: Stages, linear: LinearSolver
) -> float:
    """1 if the step resolves every growing mode, and otherwise the part of it to take instead."""
    radius, inexact = resolved(step.s) / abs(nearest_float(step.h)), 0.0
    leaders = equation.tolerances["leader"]
    for i in range(len(step.y)):
        inexact += stages.inexact[i] * (leaders[i] == i)
    if control.growth_bound > radius or inexact != control.inexact:
        control.direction = nearest_float(step.clock[at.DIRECTION])
        control.growth_bound, control.inexact = radius, inexact
        linear.bound_growth(stages, control, equation.tolerances)
    if control.growth <= radius or control.e_folds > _MOST_E_FOLDS:
        return 1.0
    control.doubtful += control.coupling > ILL_CONDITIONED * control.growth
    return controller.SAFETY * radius / control.growth


@inlined
def _perturb(step: Step, error: float, series: StoredArray, control: Control, stages: Stages) -> None:
    """Add the random error to the step's stages and to its Chebyshev coefficients."""
    h_abs, s = abs(nearest_float(step.h)), step.s
    shared = perturbation.shared_error(error, control.neglected, series, s, stages.scale)
    size = perturbation.error_size(h_abs, shared, control.growth, control.coupling, s, control.rtol)
    size = max(size, control.least_error)
    perturbation.add_error(step.y, step.tableau[at.VECTORS, at.NODES], s, size, stages)
    for i in range(len(series)):
        series[i, 0] += stages.error[i]


@jitable
def _reject(reason: int, error: float, s: int, h_abs: float, control: Control) -> None:
    """Count a rejected attempt, and shorten the next."""
    factor = controller.step_factor(error, s)
    control.h_abs = controller.step_after_rejection(h_abs, factor, reason == at.INACCURATE, control.failures)
    control.rate, control.max_factor, control.last_failure = 1.0, 1.0, reason
    control.failures += 1.0
    control.rejected += 1


@inlined
def _choose_next_step(step: Step, error: float, method: Method, control: Control, stages: Stages) -> None:
    """Set the step size and the order that follow an accepted step.

    It also counts the e-folds of a growing mode that limits the steps without showing in the error.
    """
    polynomial, s, clock, h_abs = numbers(stages.polynomial), step.s, step.clock, abs(nearest_float(step.h))
    expected = controller.predict_error(
        error, control.error_old, h_abs, abs(nearest_float(clock[at.H_OLD])), s
    )
    head, tail = norm(polynomial, 0, 1, stages.scale), norm(polynomial, s - 1, s, stages.scale)
    decay = min(max((tail / head) ** (1.0 / max(s - 1, 1)), 1e-6), 1.0) if head > 0 else 1.0
    limit = controller.limit_factor(control.max_factor, control.rate)
    growth, is_absent = h_abs * control.growth, control.e_folds > _MOST_E_FOLDS
    if is_absent and growth > 0:
        growth = 0.0
    else:
        is_hidden = growth > 0 and error < 0.01 and not control.is_perturbed
        control.e_folds = (control.e_folds + h_abs * control.growth_rate * is_limiting(growth, s)) * is_hidden
    index, factor = controller.choose_order(
        method.stage_counts, control.order_index, expected, decay, limit, growth
    )

    control.error_old = max(error, controller.MIN_ERROR_OLD)
    if index != control.order_index:
        control.order_index, control.error_old, control.h_factored = index, 0.0, 0.0
    elif control.rate <= REUSE_RATE and 1.0 <= factor <= 1.15:
        # So little growth is not worth a new factorisation.
        factor = 1.0
    clock[at.H_OLD] = step.h
    control.h_abs, control.max_factor = h_abs * max(factor, controller.MIN_FACTOR), controller.MAX_FACTOR
