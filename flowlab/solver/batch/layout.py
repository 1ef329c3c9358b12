"""The memory of the lanes. The arrays of `Workspace` and `Samples` have a last axis of lanes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from flowlab.codegen.jit import Handle
from flowlab.numbers.types import BoolArray, FloatArray, IntArray
from flowlab.solver.radau.layout import Control, Equation, Stages

# How a run left its mode, if no event stopped it. If one did, the outcome is the event function's index.
REACHED, PAUSED, GAVE_UP = -1, -2, -3

# A lane's PHASE is the state of its attempted step, as in `radau.layout`, or one of these. An IDLE lane holds
# no run, and a READY one is to begin a step. The others wait: for event location, because their time or steps
# are used up, or because they cannot go on.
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
    tableau: FloatArray
    # T⁻¹A⁻¹ times stages that are all 1.
    constant_stages: FloatArray
    atol: FloatArray
    # The event functions with guard digits, the direction that counts for each, and whether it is terminal.
    exact_events: Handle
    directions: IntArray
    stops: BoolArray
    t_end: float
    max_steps: int


class Runs(NamedTuple):
    """The state of many runs, one row each. The stepper takes each on to where it leaves the mode."""

    t: FloatArray
    y: FloatArray
    # The state at the start of the last step, and the length of that step.
    y_old: FloatArray
    step: FloatArray
    steps: IntArray
    outcome: IntArray
    # The user's events come first among the event functions. For each: its level, and its first time or NaN.
    levels: FloatArray
    fired: FloatArray
    # The factor on each variable's floor, and what errors within the tolerance have grown to.
    floor_factors: FloatArray
    drift: FloatArray

    @staticmethod
    def starting_at(y: FloatArray, events: int) -> Runs:
        """Runs at t = 0 from the rows of y, with room for this many of the user's events."""
        (t, step), (steps, outcome) = np.zeros((2, len(y))), np.zeros((2, len(y)), int)
        levels, ones = np.zeros((len(y), events)), np.ones(y.shape)
        return Runs(t, y.copy(), y.copy(), step, steps, outcome, levels, levels + np.nan, ones, 0 * ones)

    def selected(self, rows: IntArray | BoolArray) -> Runs:
        """A copy of these rows."""
        return Runs._make(column[rows] for column in self)

    def put(self, rows: IntArray, runs: Runs) -> None:
        """Overwrite these rows with `runs`."""
        for column, values in zip(self, runs, strict=True):
            column[rows] = values


class Workspace(NamedTuple):
    """The working memory of the lanes. The rows of `state` are named above."""

    state: FloatArray
    y: FloatArray
    y_old: FloatArray
    drift: FloatArray
    stages: Stages
    # For each event function: its level, and 1 until it has fired.
    levels: FloatArray
    armed: FloatArray


class Samples(NamedTuple):
    """Points on one run's step, one a lane: their fractions of it, times and states, and event values."""

    theta: FloatArray
    X: FloatArray
    values: FloatArray
