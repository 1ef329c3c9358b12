"""A chain's examples, with the compiled loop that learns from them."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowlab.codegen.compiled import compiled
from flowlab.codegen.functions import Traced
from flowlab.models.model import definition_of
from flowlab.networks.perceptron.model import Perceptron, network_of
from flowlab.numbers.formats import FLOAT64, LANES
from flowlab.numbers.multiprecision import round_up
from flowlab.training import batches, loop
from flowlab.training.configuration import Configuration


class SingleErfExamples:
    """One Gaussian example a step for erf units, which have a quicker loop of their own."""

    def __init__(self, configuration: Configuration, longest: int) -> None:
        model, self.noise = configuration.model, configuration.noise
        assert isinstance(model, Perceptron)
        self.sizes = model.units, len(model.teacher), model.inputs, configuration.starts.shape[1]
        self.teacher, self.block = (
            np.array(network_of(model).examples().teacher_weights),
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
    """Fresh examples, or the samples of the data, in a new random order for each pass through them."""

    def __init__(self, configuration: Configuration, longest: int) -> None:
        self.examples = examples = definition_of(configuration.model).examples()
        self.batch, self.noise, size = configuration.batch, configuration.noise, configuration.starts.shape[1]
        program = batches.example_program(examples, size, configuration.rule == "adaptive")
        self.kernel, width = (
            Traced(program, examples.teacher_weights).kernel(FLOAT64, FLOAT64),
            round_up(self.batch, LANES),
        )
        self.memory = np.ones((program.inputs, width)), np.zeros((program.outputs, width))
        self.data = (
            np.column_stack([table.floats for table in examples.data.tables]) if examples.data else None
        )
        given = examples.teacher_weights if self.data is None else self.data[:, -max(examples.targets, 1) :]
        self.largest = np.abs(given).max(initial=0)

    def begin(self, rng: np.random.Generator) -> None:
        self.rng, self.order = rng, np.zeros(0, int)
        # On data the noise has a stream of its own, so that it does not depend on the lengths of the blocks.
        self.noise_rng = rng.spawn(1)[0]

    def draw(self, steps: int) -> np.ndarray:
        """The last columns are y, or the noise on the teacher's output."""
        count, inputs = steps * self.batch, self.examples.inputs
        if self.examples.draw:
            return self.examples.draw(self.rng, count)
        if self.data is None:
            block, drawn = np.zeros((count, inputs + 1)), inputs + (self.noise > 0)
            block[:, :drawn] = self.rng.standard_normal((count, drawn))
            block[:, -1] *= self.noise
            return block
        passes = -((len(self.order) - count) // len(self.data))
        orders = [self.order, *(self.rng.permutation(len(self.data)) for _ in range(passes))]
        taken, self.order = np.split(np.concatenate(orders), [count])
        block = self.data[taken]
        if self.noise:
            block[:, inputs:] += self.noise * self.noise_rng.standard_normal((count, self.examples.targets))
        return block

    def advance(self, rule: int, constants: tuple[float, ...], *rest: Any) -> tuple[int, int]:
        example = *self.kernel.handle, *self.memory
        return compiled(batches.advance, FLOAT64)(
            rule, self.batch, (self.examples.weight_decay, *constants), example, *rest
        )


def examples_for(configuration: Configuration, longest: int) -> SingleErfExamples | Batches:
    model = configuration.model
    is_single = isinstance(model, Perceptron) and network_of(model).is_erf and configuration.batch == 1
    return (SingleErfExamples if is_single else Batches)(configuration, longest)
