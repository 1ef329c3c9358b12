"""The arrays that the lanes work on. Those of `Bank` and `Probe` have a last axis of lanes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

# How a run left its regime, if no watch stopped it. If one did, the outcome is that watch's index.
REACHED, PAUSED, GAVE_UP = -1, -2, -3

# A lane's PHASE. It holds no run, is to begin a step, is in Newton's iteration, or has come out of it.
# The last three wait for attention: after a watch's signal, at the end of time or steps, and in trouble.
IDLE, READY, ITERATING, CONVERGED, DIVERGED, FLAGGED, FINISHED, STUCK = range(8)

# `registers`. RUN is the lane's row in `Runs`. The step from BEGUN to TIME is the last that was accepted.
RUN, PHASE, TIME, BEGUN, STEP, LAST_ERROR, STEPS, STRAIN, CAUTIONS, ROUND, CHANGE, RATE = range(12)
REGISTERS = 12


class Rules(NamedTuple):
    """What the runs of one regime share. Each kernel is its address and its parameters."""

    field: tuple[int, np.ndarray]
    jacobian: tuple[int, np.ndarray]
    watch: tuple[int, np.ndarray]
    # The watches again, with guard digits.
    exact_watch: tuple[int, np.ndarray]
    # For each watch: its kind, the direction that counts, and whether it stops the run. Events come first.
    kinds: np.ndarray
    directions: np.ndarray
    stops: np.ndarray
    # These are laid out as for one run.
    table: np.ndarray
    dials: np.ndarray
    bounds: np.ndarray
    # The rows in their own order, since the lanes do not pivot.
    order: np.ndarray
    t_end: float
    most_steps: int
    cautions: int


class Runs(NamedTuple):
    """One row a run. The stepper takes each from where it stands to where it leaves the regime."""

    t: np.ndarray
    y: np.ndarray
    step: np.ndarray
    steps: np.ndarray
    outcome: np.ndarray
    # For each event: the value of its watch at which it fires, and when it first did, or NaN.
    levels: np.ndarray
    fired: np.ndarray


class Bank(NamedTuple):
    registers: Any
    y: Any
    # The inverse of the error allowed in each variable.
    weights: Any
    # As in `Stages`, with `before` the state at which the last step began.
    Z: Any
    X: Any
    F: Any
    R: Any
    S: Any
    last: Any
    before: Any
    extrapolation: Any
    # Where the Jacobian is taken, the Jacobian, and the factors as `linear` lays them out.
    anchor: Any
    J: Any
    factors: Any
    # For each watch: its level, 1 while it matters, its values on the step, and their Bernstein hull.
    levels: Any
    armed: Any
    watched: Any
    hull: Any


class Probe(NamedTuple):
    """For a close look at one run's step. Here each lane is a point on it."""

    theta: np.ndarray
    X: np.ndarray
    values: np.ndarray
