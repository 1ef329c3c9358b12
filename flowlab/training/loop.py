"""The compiled loop for erf units, which takes one chain through one block of examples.

A network is a flat array, w₁, ..., w_m and then v₁, ..., v_m. A chain's state is its network, followed by the
time, the gain and the time's rounding error.
"""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np

from flowlab.codegen.jit import Address, evaluate, inlined, jitable
from flowlab.networks.perceptron.erf.activation import activation
from flowlab.numbers.types import FloatArray, IntArray
from flowlab.training.preconditioners import damp_inverse, solve_damped, track_inverse

SGD, NATURAL, ADAPTIVE, FIRST_ORDER = range(4)
RUNNING, DIVERGED, SINGULAR, INDEFINITE, OUTSIDE = range(5)
TIME, GAIN, CARRY = -3, -2, -1

# A kernel's entry and parameters, and the arrays for its inputs and outputs.
KernelMemory: TypeAlias = tuple[Address, FloatArray, FloatArray, FloatArray]


@jitable
def output(
    erf_series: FloatArray, network: FloatArray, units: int, inputs: int, x: FloatArray, gradient: FloatArray
) -> float:
    """The network's output at x. Its derivatives by w and v are left in `gradient`, unless that is empty."""
    total = 0.0
    for i in range(units):
        # Unsigned indices spare numba its test for negative ones.
        first, last = np.uint64(i * inputs), np.uint64(units * inputs + i)
        a = network[first] * x[0]
        for k in range(1, inputs):
            a += network[first + np.uint64(k)] * x[np.uint64(k)]
        value, slope = activation(erf_series, a)
        total += network[last] * value
        if len(gradient):
            gradient[last] = value
            for k in range(inputs):
                gradient[first + np.uint64(k)] = network[last] * slope * x[k]
    return total


@inlined
def form_fisher(state: FloatArray, fisher: KernelMemory) -> None:
    """Compute the Fisher matrix at the state, into the first column of the last array of `fisher`."""
    kernel, parameters, point, entries = fisher
    for i in range(len(point)):
        point[i, 0] = state[i]
    evaluate((kernel, parameters), point, entries, 1)


@inlined
def move(
    state: FloatArray,
    direction: FloatArray,
    error: float,
    gain: float,
    alpha: float,
    target: float,
    bound: float,
) -> bool:
    """Take a step, and move an adaptive gain towards `target`. Return whether all stays bounded."""
    is_bounded = True
    for i in range(len(direction)):
        state[i] -= gain * error * direction[i]
        is_bounded &= abs(state[i]) < bound
    # Kahan's sum, so that the time is right after 10¹² steps.
    lapse = gain - state[CARRY]
    time = state[TIME] + lapse
    state[TIME], state[CARRY] = time, (time - state[TIME]) - lapse
    state[GAIN] = gain * math.exp(alpha * (target - gain)) if alpha else gain
    return is_bounded and state[GAIN] < math.inf


@jitable
def advance(
    rule: int,
    sizes: tuple[int, int, int, int],
    constants: tuple[float, float, float, float, float],
    erf_series: FloatArray,
    teacher: FloatArray,
    state: FloatArray,
    done: int,
    examples: FloatArray,
    gains: FloatArray,
    rates: FloatArray,
    stops: IntArray,
    saved: FloatArray,
    matrix: FloatArray,
    vectors: FloatArray,
    fisher: KernelMemory,
) -> tuple[int, int]:
    """Take steps done + 1 onwards, one for each example. Return the last step taken and a status.

    After each step in `stops`, which ends with the block's last, the state is copied to a row of `saved`.
    `erf_series` is the result of `taylor_table`. `matrix` is the adaptive rule's estimate of G⁻¹, or room for
    the natural rule's factors. `vectors` is working memory.
    """
    units, teachers, inputs, size = sizes
    noise, damping, alpha, beta, bound = constants
    gradient, nothing = vectors[0], vectors[0, :0]
    direction, spare = vectors[0 if rule == SGD else 1, :size], vectors[2, :size]
    first = done
    for stop in range(len(stops)):
        while done < stops[stop]:
            k = np.uint64(done - first)
            x = examples[k]
            label = output(erf_series, teacher, teachers, inputs, x, nothing) + noise * x[len(x) - 1]
            error = output(erf_series, state, units, inputs, x, gradient) - label
            if rule == NATURAL:
                form_fisher(state, fisher)
                if not solve_damped(fisher[3], damping, matrix, gradient, direction):
                    return done, SINGULAR
            elif rule != SGD:
                if not track_inverse(matrix, rates[k], rule == FIRST_ORDER, gradient, direction):
                    return done, INDEFINITE
                if damping:
                    # One diagonal entry a step, in turn, keeps the cost of a step quadratic.
                    damp_inverse(matrix, rates[k] * damping * size, done % size, spare)

            gain, done = state[GAIN] if alpha else gains[k], done + 1
            if not move(state, direction, error, gain, alpha, beta * error * error / 2, bound):
                return done, DIVERGED
        for i in range(len(state)):
            saved[stop, i] = state[i]
    return done, RUNNING
