"""The compiled loop for any model and any size of batch. A traced kernel gives each example's gradient."""

from __future__ import annotations

import math

import numpy as np

from flowlab.codegen.jit import evaluate, jitable
from flowlab.models.examples import Examples
from flowlab.models.sampled import scores_with_gradients
from flowlab.numbers.types import FloatArray, IntArray, SymbolArray
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab.tracing.reverse import gradients
from flowlab.tracing.tape import Symbol
from flowlab.training import loop
from flowlab.training.preconditioners import damp_inverse, solve_damped, track_inverse


@cached
def example_program(examples: Examples, size: int, with_scores: bool) -> Program:
    """The program from the weights and an example to the example's loss and its gradient.

    `with_scores` adds vectors g whose mean ggᵀ is the Fisher matrix. The loss is NaN outside the model's
    domain.
    """

    def formula(given: SymbolArray, teacher_weights: SymbolArray) -> list[Symbol]:
        x, inputs, targets = np.split(given, [size, size + examples.inputs])
        targets = targets + examples.teacher(teacher_weights, inputs) if examples.teacher else targets
        likelihood, output = examples.likelihood, examples.output

        def loss(point: SymbolArray) -> Symbol:
            return likelihood.loss(output(point, inputs), targets)

        found = [
            examples.domain(x).if_less(0, np.nan, loss(x)) if examples.domain else loss(x),
            *gradients(loss, x),
        ]
        if with_scores:
            rows, weights, _ = scores_with_gradients(
                lambda point: likelihood.scores(output(point, inputs), targets), x
            )
            found += [*(rows * np.sqrt(weights * len(weights))[:, None]).flat]
        return found

    return Program(formula, size + examples.inputs + examples.targets, len(examples.teacher_weights))


@jitable
def advance(
    rule: int,
    batch: int,
    constants: tuple[float, float, float, float, float],
    example: loop.KernelMemory,
    state: FloatArray,
    done: int,
    examples: FloatArray,
    gains: FloatArray,
    rates: FloatArray,
    stops: IntArray,
    saved: FloatArray,
    matrix: FloatArray,
    vectors: FloatArray,
    fisher: loop.KernelMemory,
) -> tuple[int, int]:
    """Take steps as `loop.advance` does, with `batch` rows of `examples` for each.

    `example` is the kernel of `example_program`. The status `OUTSIDE` means that the last step taken has left
    the model's domain.
    """
    decay, damping, alpha, beta, bound = constants
    entry, parameters, inputs, outputs = example
    size, first = len(inputs) - examples.shape[1], done
    scores = (len(outputs) - 1) // size - 1
    mean, spare = vectors[0, :size], vectors[2, :size]
    direction = vectors[0 if rule == loop.SGD else 1, :size]
    for stop in range(len(stops)):
        while done < stops[stop]:
            k = done - first
            for j in range(batch):
                for i in range(len(inputs)):
                    inputs[i, j] = state[i] if i < size else examples[k * batch + j, i - size]
            evaluate((entry, parameters), inputs, outputs, batch)
            if math.isnan(_mean(outputs[0], batch)):
                return done, loop.OUTSIDE
            for i in range(size):
                mean[i] = _mean(outputs[1 + i], batch) + decay * state[i]

            if rule == loop.NATURAL:
                loop.form_fisher(state, fisher)
                if not solve_damped(fisher[3], damping, matrix, mean, direction):
                    return done, loop.SINGULAR
            elif rule != loop.SGD:
                for i in range(size):
                    direction[i] = 0.0
                    for j in range(size):
                        direction[i] += matrix[i, j] * mean[j]
                for j in range(batch * scores):
                    for i in range(size):
                        mean[i] = outputs[1 + (1 + j % scores) * size + i, j // scores]
                    if not track_inverse(
                        matrix, rates[k] / (batch * scores), rule == loop.FIRST_ORDER, mean, spare
                    ):
                        return done, loop.INDEFINITE
                if damping:
                    damp_inverse(matrix, rates[k] * damping * size, done % size, spare)

            gain, done = state[loop.GAIN] if alpha else gains[k], done + 1
            target = beta * _mean(outputs[0], batch)
            if not loop.move(state, direction, 1.0, gain, alpha, target, bound):
                return done, loop.DIVERGED
        for i in range(len(state)):
            saved[stop, i] = state[i]
    if done == first:
        return done, loop.RUNNING
    for i in range(size):
        inputs[i, 0] = state[i]
    evaluate((entry, parameters), inputs, outputs, 1)
    return done, loop.OUTSIDE if math.isnan(outputs[0, 0]) else loop.RUNNING


@jitable
def _mean(row: FloatArray, batch: int) -> float:
    total = 0.0
    for j in range(batch):
        total += row[j]
    return total / batch
