"""The memory of the lanes. The arrays of `Workspace` and `Samples` have a last axis of lanes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from flowlab.codegen.jit import Handle
from flowlab.solver.radau.layout import Control, Equation, Stages

# How a run left its mode, if no event stopped it. If one did, the outcome is the event function's index.
REACHED, PAUSED, GAVE_UP = -1, -2, -3

# A lane's PHASE is the state of its attempted step, as in `radau.layout`, or one of these. It holds no
# run, or is to begin a step, or waits: for event location, at the end of its time or steps, or in trouble.
IDLE, READY, AT_EVENT, FINISHED, STUCK = -2, -1, 5, 6, 7

# The rows of `state`. RUN is the lane's row in `Runs`. The last accepted step went from T_OLD to T.
RUN, PHASE, T, T_OLD, STEPS, ITERATION, CHANGE = range(7)
# These are as in `Control`.
H, MAX_FACTOR, ERROR_OLD, RATE, FAILURES, GROWTH, SEED = range(7, 14)
# 1 if the last cycle accepted a step.
IS_ACCEPTED, STATE_ROWS = 14, 15


class Problem(NamedTuple):
    """What the runs of one mode share. Of `control`, only the settings are used."""

    equation: Equation
    control: Control
    table: np.ndarray
    # T⁻¹A⁻¹ times stages that are all 1.
    constant_stages: np.ndarray
    atol: np.ndarray
    # The event functions with guard digits, the direction that counts for each, and whether it is terminal.
    exact_events: Handle
    directions: np.ndarray
    stops: np.ndarray
    t_end: float
    max_steps: int


class Runs(NamedTuple):
    """One row a run. The stepper takes each from where it stands to where it leaves the mode."""

    t: np.ndarray
    y: np.ndarray
    # The state at the start of the last step, and the length of that step.
    y_old: np.ndarray
    step: np.ndarray
    steps: np.ndarray
    outcome: np.ndarray
    # The user's events come first among the event functions. For each: its level, and its first time or NaN.
    levels: np.ndarray
    fired: np.ndarray
    # The factor on each variable's floor, and what errors within the tolerance have grown to.
    floor_factors: np.ndarray
    drift: np.ndarray

    @staticmethod
    def starting_at(y: np.ndarray, events: int) -> Runs:
        (t, step), (steps, outcome) = np.zeros((2, len(y))), np.zeros((2, len(y)), int)
        levels, ones = np.zeros((len(y), events)), np.ones(y.shape)
        return Runs(t, y.copy(), y.copy(), step, steps, outcome, levels, levels + np.nan, ones, 0 * ones)

    def selected(self, rows: np.ndarray) -> Runs:
        """A copy of these rows."""
        return Runs(*(column[rows] for column in self))

    def put(self, rows: np.ndarray, runs: Runs) -> None:
        for column, values in zip(self, runs, strict=True):
            column[rows] = values


class Workspace(NamedTuple):
    state: np.ndarray
    y: np.ndarray
    y_old: np.ndarray
    drift: np.ndarray
    stages: Stages
    # For each event function: its level, and 1 until it has fired.
    levels: np.ndarray
    armed: np.ndarray


class Samples(NamedTuple):
    """Points on one run's step, one a lane: their fractions of it, times and states, and event values."""

    theta: np.ndarray
    X: np.ndarray
    values: np.ndarray
