"""The loop of the lanes. In each cycle most lanes attempt a step, and those that are done take a new run.

The step is that of `radau.advance`, with masks in the place of branches.
"""

from __future__ import annotations

import math

from flowlab.codegen.jit import Mask, combine, count, inlined, jitable, where
from flowlab.codegen.lanes import WIDTH, lanes
from flowlab.numbers.types import FloatArray, IntArray
from flowlab.solver.batch import layout as lane
from flowlab.solver.batch.drift import carry_drift
from flowlab.solver.batch.events import detect_events, locate_events, set_times
from flowlab.solver.batch.features import may_hide_feature
from flowlab.solver.batch.layout import Problem, Runs, Samples, Workspace
from flowlab.solver.radau import control as controller
from flowlab.solver.radau import growth, perturbation
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.collocation import (
    estimate_error,
    newton_correction,
    note_changes,
    predict,
    set_states,
)
from flowlab.solver.radau.control import norm, set_scale
from flowlab.solver.radau.layout import Stages
from flowlab.solver.radau.linear import LinearSolver, UnpivotedLU


def advance(
    problem: Problem, work: Workspace, lu: UnpivotedLU, samples: Samples, runs: Runs, waiting: IntArray
) -> None:
    """Take each of the runs listed in `waiting` as far as the mode goes."""
    phases, taken, stages = work.state[lane.PHASE], 0, lanes(work.stages)
    point, J, factors, scratch = lanes(lu.point), lanes(lu.J), lanes(lu.factors), lanes(lu.scratch)
    linear = UnpivotedLU(
        lu.derivative, point, J, factors, lu.permutations, scratch, lu.complex_scratch, lu.precise_calls
    )
    while True:
        for k in range(WIDTH):
            if phases[k] >= lane.AT_EVENT:
                _release(problem, work, samples, runs, k)
            if phases[k] == lane.IDLE and taken < len(waiting):
                _load(problem, work, runs, k, waiting[taken])
                taken += 1
        if count(lanes(work.state)[lane.PHASE] > lane.IDLE) == 0:
            return
        _begin_step(problem, lanes(work.state), lanes(work.y), stages, linear)
        _iterate(problem, lanes(work.state), lanes(work.y), stages, linear)
        _find_growth(problem, work, stages, linear, lu.scratch)
        if problem.control.is_perturbed:
            _perturb(problem, lanes(work.state), lanes(work.y), stages, linear)
        _end_step(problem, work, stages, linear)
        if len(problem.equation.search.field.nodes) + len(problem.equation.search.events.nodes) > 0:
            _search(problem, work)


@jitable
def _load(problem: Problem, work: Workspace, runs: Runs, k: int, run: int) -> None:
    """Load a run into lane k. A constant polynomial stands in for the step before its first."""
    state = work.state[:, k]
    state[lane.RUN], state[lane.PHASE], state[lane.STEPS] = run, lane.READY, runs.steps[run]
    state[lane.T], state[lane.H], state[lane.T_OLD] = runs.t[run], runs.step[run], -problem.t_end
    state[lane.ERROR_OLD], state[lane.FAILURES], state[lane.MAX_FACTOR] = 0.0, 0.0, controller.MAX_FACTOR
    state[lane.GROWTH], state[lane.SEED] = 0.0, perturbation.SEED + 1.0 / (2 + runs.steps[run])
    for i in range(len(work.y)):
        work.y[i, k], work.drift[i, k] = runs.y[run, i], runs.drift[run, i]
        work.stages.atol[i, k] = problem.atol[i] * runs.floor_factors[run, i]
        work.stages.inexact[i, k] = runs.y[run, i] != 0
        for j in range(work.stages.polynomial.shape[1]):
            work.stages.polynomial[i, j, k] = 0.0
    for i in range(runs.fired.shape[1]):
        work.levels[i, k], work.armed[i, k] = runs.levels[run, i], math.isnan(runs.fired[run, i])


@jitable
def _release(problem: Problem, work: Workspace, samples: Samples, runs: Runs, k: int) -> None:
    """Write the result of lane k and leave it idle, unless its run goes on."""
    state, run = work.state[:, k], int(work.state[lane.RUN, k])
    runs.step[run], runs.steps[run] = state[lane.T] - state[lane.T_OLD], state[lane.STEPS]
    for i in range(len(work.y)):
        runs.y_old[run, i], runs.drift[run, i] = work.y_old[i, k], work.drift[i, k]
    if state[lane.PHASE] == lane.STUCK:
        runs.outcome[run] = lane.GAVE_UP
    elif state[lane.PHASE] == lane.FINISHED or not locate_events(problem, work, samples, runs, k):
        has_time_left = state[lane.T] < problem.t_end
        if has_time_left and state[lane.STEPS] < problem.max_steps:
            state[lane.PHASE] = lane.READY
            return
        runs.outcome[run], runs.t[run] = lane.PAUSED if has_time_left else lane.REACHED, state[lane.T]
        for i in range(len(work.y)):
            runs.y[run, i] = work.y[i, k]
    state[lane.PHASE] = lane.IDLE


@inlined
def _begin_step(
    problem: Problem, state: FloatArray, y: FloatArray, stages: Stages, linear: LinearSolver
) -> None:
    """Guess the stages and factor Newton's matrices, in the lanes that are ready."""
    t, h, phase, vectors = state[lane.T], state[lane.H], state[lane.PHASE], problem.tableau[at.VECTORS]
    is_ready, remaining, s = phase == lane.READY, problem.t_end - t, stages.Z.shape[1]
    is_last = remaining <= controller.STRETCH * h
    is_too_small = ~is_last & ~(h > max(controller.RESOLUTION * t, 1e-200))
    state[lane.H] = h = where(is_ready, where(is_last, remaining, (t + h) - t), h)

    set_scale(y, stages.polynomial, 0, problem.control.rtol, problem.equation.tolerances, stages)
    predict(stages, s, h / (t - state[lane.T_OLD]), vectors[at.NODES], s, stages.S)
    _copy_where(is_ready, stages.S, stages.Z)
    set_times(stages.X, state, vectors[at.NODES], s)
    set_states(stages.X, y, stages.Z, s // 2 + 1)
    linear.prepare(stages, is_ready, vectors[at.EIGENVALUES], s, h)

    is_stuck = is_too_small | (state[lane.FAILURES] > controller.MAX_FAILURES)
    state[lane.PHASE] = where(is_ready, where(is_stuck, lane.STUCK, at.ITERATING), phase)
    state[lane.ITERATION] = where(is_ready, 0.0, state[lane.ITERATION])


@inlined
def _iterate(
    problem: Problem, state: FloatArray, y: FloatArray, stages: Stages, linear: LinearSolver
) -> None:
    """Do Newton's iteration until three quarters of its lanes are done. The rest go on in the next cycle."""
    Z, control, (n, s), h_inv = stages.Z, problem.control, stages.Z.shape, 1.0 / state[lane.H]
    is_active, is_first_step = state[lane.PHASE] == at.ITERATING, state[lane.ERROR_OLD] == 0.0
    stragglers = count(is_active) // 4
    while count(is_active) > stragglers:
        # The others keep their X, so that nothing of a run depends on its neighbours.
        for i in range(n):
            for j in range(s):
                stages.X[1 + i, j] = where(is_active, y[i] + Z[i, j], stages.X[1 + i, j])
        newton_correction(problem.equation, problem.tableau, s, h_inv, stages, linear)
        for i in range(n):
            for j in range(s):
                Z[i, j] = where(is_active, Z[i, j] + stages.S[i, j], Z[i, j])
        set_scale(y, Z, s - 1, control.rtol, problem.equation.tolerances, stages)
        iteration, change = state[lane.ITERATION], norm(stages.S, 0, s, stages.scale)
        phase, rate = controller.check_convergence(
            iteration, change, state[lane.CHANGE], state[lane.RATE], control.newton_tol, s, is_first_step
        )
        state[lane.PHASE] = where(is_active, phase, state[lane.PHASE])
        state[lane.RATE] = where(is_active, rate, state[lane.RATE])
        state[lane.ITERATION], state[lane.CHANGE] = iteration + 1.0, change
        is_active = state[lane.PHASE] == at.ITERATING


@inlined
def _find_growth(
    problem: Problem, work: Workspace, stages: Stages, linear: UnpivotedLU, scratch: FloatArray
) -> None:
    """Set GROWTH in the lanes that have converged. `scratch` is `linear.scratch` with an axis of lanes."""
    state, s, A = lanes(work.state), stages.Z.shape[1], linear.scratch[0]
    is_converged, radius = state[lane.PHASE] == at.CONVERGED, growth.resolved(s) / state[lane.H]
    # Only a step that has converged shows which variables change. `stages.error` is scratch here.
    for i in range(len(A)):
        stages.error[i] = stages.inexact[i]
    note_changes(stages.Z, s, stages.error)
    for i in range(len(A)):
        stages.inexact[i] = where(is_converged, stages.error[i], stages.inexact[i])
    growth.set_floats(linear.J, 1.0, A)
    growth.restrict(A, problem.equation.tolerances, stages.inexact)
    is_near = state[lane.GROWTH] * controller.MAX_FACTOR > radius
    # A huge radius clears the other lanes at once.
    is_open = is_near | ~growth.is_cleared(
        A, where(is_converged, radius, 1e100), linear.scratch[1], linear.scratch[2]
    )
    state[lane.GROWTH] = where(is_converged, where(is_open, math.inf, 0.0), state[lane.GROWTH])
    for k in range(WIDTH):
        if work.state[lane.GROWTH, k] == math.inf:
            least, error = growth.SLIGHT_GROWTH / problem.t_end, problem.control.jacobian_error
            fastest, _ = growth.fastest_growth(scratch[0, :, :, k], least, error, linear.complex_scratch)
            work.state[lane.GROWTH, k] = min(abs(fastest), 1e300)


@inlined
def _perturb(
    problem: Problem, state: FloatArray, y: FloatArray, stages: Stages, linear: LinearSolver
) -> None:
    """Choose the random errors of the lanes that have converged, and reject those whose J varies too much."""
    equation, tableau, s = problem.equation, problem.tableau, stages.Z.shape[1]
    is_converged = state[lane.PHASE] == at.CONVERGED
    seed = perturbation.draw(state[lane.SEED], stages.scale, equation.tolerances, stages)
    state[lane.SEED] = where(is_converged, seed, state[lane.SEED])
    shift = tableau[at.VECTORS, at.EIGENVALUES, 0] / state[lane.H]
    perturbation.choose_direction(shift, equation.tolerances, stages, linear)
    variation = perturbation.jacobian_variation(equation, problem.control, tableau, s, y, stages, linear)
    for i in range(len(y)):
        stages.random[i] = stages.error[i]
    rate = max(state[lane.RATE], perturbation.RATE_AT_LIMIT * variation)
    state[lane.RATE] = where(is_converged, rate, state[lane.RATE])
    state[lane.PHASE] = where(is_converged & (variation > 1.0), at.DIVERGED, state[lane.PHASE])


@inlined
def _end_step(problem: Problem, work: Workspace, stages: Stages, linear: LinearSolver) -> None:
    """Accept or reject the steps that have come out of Newton's iteration, and choose the next."""
    state, y, y_old, tableau, s = (
        lanes(work.state),
        lanes(work.y),
        lanes(work.y_old),
        problem.tableau,
        stages.Z.shape[1],
    )
    t, h, phase, failures = state[lane.T], state[lane.H], state[lane.PHASE], state[lane.FAILURES]
    points, is_converged = problem.control.defect_points, phase == at.CONVERGED
    set_times(stages.X, state, tableau[at.VECTORS, at.DEFECT_POINTS], points)
    error = estimate_error(problem.equation, tableau, s, y, 1.0 / h, points, stages, linear)
    h_resolved = growth.resolved(s) / max(state[lane.GROWTH], 1e-300)
    is_accurate = is_converged & (error <= 1.0) & (h <= h_resolved)
    if problem.control.is_perturbed:
        combine(tableau[at.CHEBYSHEV], stages.Z, stages.S, s, s)
        shared = perturbation.shared_error(error, 0.0, stages.S, s, stages.scale)
        size = perturbation.error_size(h, shared, state[lane.GROWTH], 0.0, s, problem.control.rtol)
        size = where(is_accurate & (state[lane.STEPS] > 0.0), size, 0.0)
        perturbation.add_error(y, tableau[at.VECTORS, at.NODES], s, size, stages)
    has_event, is_unclear = detect_events(problem, work, stages, is_accurate)
    is_accepted = is_accurate & ~is_unclear
    is_rejected = (is_converged | (phase == at.DIVERGED) | (phase == at.NOT_FINITE)) & ~is_accepted

    combine(tableau[at.CHEBYSHEV], stages.Z, stages.S, s, s)
    _copy_where(is_accepted, stages.S, stages.polynomial)
    for i in range(len(y)):
        y_old[i], y[i] = y[i], where(is_accepted, y[i] + stages.Z[i, s - 1], y[i])

    expected = controller.predict_error(error, state[lane.ERROR_OLD], h, t - state[lane.T_OLD], s)
    factor, max_factor = (
        controller.step_factor(where(is_accepted, expected, error), s),
        state[lane.MAX_FACTOR],
    )
    h_accepted = h * max(
        min(factor, controller.limit_factor(max_factor, state[lane.RATE])), controller.MIN_FACTOR
    )
    h_rejected = controller.step_after_rejection(
        h, factor, is_converged & (error > 1.0) & (error < math.inf), failures
    )

    is_last = h >= problem.t_end - t
    is_over = is_last | (state[lane.STEPS] >= problem.max_steps - 1)
    following = where(has_event, lane.AT_EVENT, where(is_over, lane.FINISHED, lane.READY))
    if problem.control.is_perturbed:
        is_lost = carry_drift(problem, state, lanes(work.drift), stages, linear, is_accepted)
        # A mode that grows, and is too small for the error estimate to see, may be nothing but errors.
        is_lost = is_lost | (growth.is_limiting(h * state[lane.GROWTH], s) & (error < 0.01))
        following = where(is_lost, lane.STUCK, following)
    state[lane.PHASE] = where(is_accepted, following, where(is_rejected, lane.READY, phase))
    h_next = min(where(is_accepted, h_accepted, h_rejected), controller.SAFETY * h_resolved)
    state[lane.H] = where(is_accepted | is_rejected, h_next, h)
    state[lane.MAX_FACTOR] = where(is_accepted, controller.MAX_FACTOR, where(is_rejected, 1.0, max_factor))
    state[lane.FAILURES] = failures * where(is_accepted, controller.FAILURE_DECAY, 1.0) + where(
        is_rejected, 1, 0
    )
    state[lane.ERROR_OLD] = where(is_accepted, max(error, controller.MIN_ERROR_OLD), state[lane.ERROR_OLD])
    state[lane.T_OLD] = where(is_accepted, t, state[lane.T_OLD])
    state[lane.T] = where(is_accepted, where(is_last, problem.t_end, t + h), t)
    state[lane.IS_ACCEPTED] = where(is_accepted, 1.0, 0.0)
    state[lane.STEPS] += state[lane.IS_ACCEPTED]


@jitable
def _search(problem: Problem, work: Workspace) -> None:
    """Give up each run whose newly accepted step may hide a feature between its samples."""
    search, stages = problem.equation.search, work.stages
    for k in range(WIDTH):
        state = work.state[:, k]
        t, h = state[lane.T_OLD], state[lane.T] - state[lane.T_OLD]
        y, series, scale = work.y_old[:, k], stages.polynomial[:, :, k], stages.scale[:, k]
        if state[lane.IS_ACCEPTED] and may_hide_feature(search, t, h, y, series, scale, problem.control.rtol):
            state[lane.PHASE] = lane.STUCK


@inlined
def _copy_where(mask: Mask, source: FloatArray, target: FloatArray) -> None:
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] = where(mask, source[i, j], target[i, j])
