"""The compiled loop for any network and any size of batch. A traced kernel gives each example's gradient."""

from __future__ import annotations

import numpy as np

from flowlab.codegen.jit import evaluate, jitable
from flowlab.networks.perceptron.averages.sampled import Fit, Samples, ScalarGaussianObjective
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab.training import loop
from flowlab.training.preconditioners import damp_inverse, solve_damped, track_inverse


@cached
def example_program(network: ScalarGaussianObjective) -> Program:
    """From the weights, the inputs and y, to f − f₀ − y and ∇f. On data there is no teacher f₀."""
    size = network.shape.size

    def formula(given: np.ndarray, p: np.ndarray) -> np.ndarray:
        inputs = network.with_bias(given[size:-1, None])
        targets = given[-1:] + (network.teacher_at(inputs, p) if network.teachers else 0)
        fit = Fit(network, given[:size], Samples(inputs, targets, np.outer), network.activation.derivative)
        return np.vstack([fit.residuals, fit.jacobian])

    return Program(formula, size + network.shape.inputs - network.bias + 1, network.parameters)


@jitable
def advance(
    rule: int,
    batch: int,
    constants: tuple[float, float, float, float, float],
    example: tuple[int, np.ndarray, np.ndarray, np.ndarray],
    state: np.ndarray,
    done: int,
    examples: np.ndarray,
    gains: np.ndarray,
    rates: np.ndarray,
    stops: np.ndarray,
    saved: np.ndarray,
    matrix: np.ndarray,
    vectors: np.ndarray,
    fisher: tuple[int, np.ndarray, np.ndarray, np.ndarray],
) -> tuple[int, int]:
    """As `loop.advance`, with `batch` rows of `examples` for each step."""
    decay, damping, alpha, beta, bound = constants
    entry, parameters, inputs, outputs = example
    size, first = len(outputs) - 1, done
    mean, spare = vectors[0, :size], vectors[2, :size]
    direction = vectors[0 if rule == loop.SGD else 1, :size]
    for stop in range(len(stops)):
        while done < stops[stop]:
            k = done - first
            for j in range(batch):
                for i in range(len(inputs)):
                    inputs[i, j] = state[i] if i < size else examples[k * batch + j, i - size]
            evaluate((entry, parameters), inputs, outputs, batch)
            for i in range(size):
                mean[i] = _mean_product(outputs, 1 + i, batch) + decay * state[i]

            if rule == loop.NATURAL:
                loop.form_fisher(state, fisher)
                if not solve_damped(fisher[3], damping, matrix, mean, direction):
                    return done, loop.SINGULAR
            elif rule != loop.SGD:
                for i in range(size):
                    direction[i] = 0.0
                    for j in range(size):
                        direction[i] += matrix[i, j] * mean[j]
                for j in range(batch):
                    for i in range(size):
                        mean[i] = outputs[1 + i, j]
                    if not track_inverse(matrix, rates[k] / batch, rule == loop.FIRST_ORDER, mean, spare):
                        return done, loop.INDEFINITE
                if damping:
                    damp_inverse(matrix, rates[k] * damping * size, done % size, spare)

            gain, done = state[loop.GAIN] if alpha else gains[k], done + 1
            target = beta * _mean_product(outputs, 0, batch) / 2
            if not loop.move(state, direction, 1.0, gain, alpha, target, bound):
                return done, loop.DIVERGED
        for i in range(len(state)):
            saved[stop, i] = state[i]
    return done, loop.RUNNING


@jitable
def _mean_product(outputs: np.ndarray, row: int, batch: int) -> float:
    """Of the residual and a row."""
    total = 0.0
    for j in range(batch):
        total += outputs[0, j] * outputs[row, j]
    return total / batch
