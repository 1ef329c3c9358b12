"""A chain's examples, with the compiled loop that learns from them."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowlab.codegen.functions import Traced
from flowlab.codegen.jit import compiled
from flowlab.networks.perceptron.averages.sampled import ScalarGaussianObjective
from flowlab.networks.perceptron.model import network_of
from flowlab.numbers.formats import FLOAT64, LANES
from flowlab.numbers.multiprecision import round_up
from flowlab.training import batches, columns, loop
from flowlab.training.configuration import Configuration


class SingleErfExamples:
    """One Gaussian example a step for erf units, which have a quicker loop of their own."""

    def __init__(self, configuration: Configuration, longest: int) -> None:
        model, self.noise = configuration.model, configuration.noise
        self.sizes = model.units, len(model.teacher), model.inputs, configuration.starts.shape[1]
        self.teacher, self.block = (
            columns.teacher(model),
            np.empty((longest, model.inputs + (self.noise > 0))),
        )
        self.largest = abs(self.teacher).max()

    def begin(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def draw(self, steps: int) -> np.ndarray:
        return self.rng.standard_normal(out=self.block[:steps])

    def advance(self, rule: int, constants: tuple[float, ...], *rest: Any) -> tuple[int, int]:
        given = rule, self.sizes, (self.noise, *constants), loop.activation_table(), self.teacher
        return compiled(loop.advance, FLOAT64)(*given, *rest)


class Batches:
    """Gaussian examples, or the samples of the data, in a new random order for each pass through them."""

    def __init__(self, configuration: Configuration, longest: int) -> None:
        network, self.batch, self.noise = (
            network_of(configuration.model),
            configuration.batch,
            configuration.noise,
        )
        task, self.decay = network.task, float(network.task.weight_decay)
        objective = ScalarGaussianObjective(network.shape, task.activation, task.bias, len(task.teacher))
        teacher = columns.teacher(configuration.model)
        self.kernel = Traced(batches.example_program(objective), teacher.tolist()).kernel(FLOAT64, FLOAT64)
        size, self.inputs, width = network.shape.size, task.inputs - task.bias, round_up(self.batch, LANES)
        self.memory = np.ones((size + self.inputs + 1, width)), np.zeros((1 + size, width))
        self.data = np.column_stack([table.floats for table in task.data.tables]) if task.data else None
        self.largest = abs(teacher if self.data is None else self.data[:, -1]).max()

    def begin(self, rng: np.random.Generator) -> None:
        self.rng, self.order = rng, np.zeros(0, int)
        # On data the noise has a stream of its own, so that it does not depend on the lengths of the blocks.
        self.noise_rng = rng.spawn(1)[0]

    def draw(self, steps: int) -> np.ndarray:
        """The last column is y, or the noise on the teacher's output."""
        count = steps * self.batch
        if self.data is None:
            block = np.zeros((count, self.inputs + 1))
            block[:, : self.inputs + (self.noise > 0)] = self.rng.standard_normal(
                (count, self.inputs + (self.noise > 0))
            )
            block[:, -1] *= self.noise
            return block
        passes = -((len(self.order) - count) // len(self.data))
        orders = [self.order, *(self.rng.permutation(len(self.data)) for _ in range(passes))]
        taken, self.order = np.split(np.concatenate(orders), [count])
        block = self.data[taken]
        if self.noise:
            block[:, -1] += self.noise * self.noise_rng.standard_normal(count)
        return block

    def advance(self, rule: int, constants: tuple[float, ...], *rest: Any) -> tuple[int, int]:
        example = *self.kernel.handle, *self.memory
        return compiled(batches.advance, FLOAT64)(rule, self.batch, (self.decay, *constants), example, *rest)


def examples_for(configuration: Configuration, longest: int) -> SingleErfExamples | Batches:
    is_single = network_of(configuration.model).is_erf and configuration.batch == 1
    return (SingleErfExamples if is_single else Batches)(configuration, longest)
