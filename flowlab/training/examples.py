"""A chain's examples, with the compiled loop that learns from them."""

from __future__ import annotations

import math

import numpy as np

from flowlab.codegen.compiled import compiled
from flowlab.codegen.functions import Traced
from flowlab.models.model import definition_of
from flowlab.networks.perceptron.erf.activation import taylor_table
from flowlab.networks.perceptron.model import Perceptron, network_of
from flowlab.numbers.formats import FLOAT64, LANES
from flowlab.numbers.multiprecision import round_up
from flowlab.numbers.types import FloatArray
from flowlab.training import batches, loop
from flowlab.training.configuration import Configuration


class SingleErfExamples:
    """One Gaussian example a step for erf units, which have the quicker `loop.advance`.

    `longest` is the most steps in a block, and `largest` the size of the largest weight of the teacher.
    """

    def __init__(self, configuration: Configuration, longest: int) -> None:
        model, self.noise = configuration.model, configuration.noise
        assert isinstance(model, Perceptron)
        self.sizes = model.units, len(model.teacher), model.inputs, configuration.starts.shape[1]
        self.teacher = np.array(network_of(model).examples().teacher_weights)
        self.block = np.empty((longest, model.inputs + (1 if self.noise else 0)))
        self.largest = abs(self.teacher).max()

    def begin(self, rng: np.random.Generator) -> None:
        """Start a chain, whose examples come from `rng`."""
        self.rng = rng

    def draw(self, steps: int) -> FloatArray:
        """The next examples, one a row: the inputs, and then the standard normal noise if there is any."""
        return self.rng.standard_normal(out=self.block[:steps])

    def advance(self, rule: int, constants: tuple[float, ...], *rest: object) -> tuple[int, int]:
        """Call `loop.advance`. `rest` are its arguments from `state` on."""
        given = rule, self.sizes, (self.noise, *constants), taylor_table(), self.teacher
        return compiled(loop.advance, FLOAT64)(*given, *rest)


class Batches:
    """Fresh examples, or the samples of the data, in a new random order for each pass through them."""

    def __init__(self, configuration: Configuration, longest: int) -> None:
        self.examples = examples = definition_of(configuration.model).examples()
        self.batch, self.noise, size = configuration.batch, configuration.noise, configuration.starts.shape[1]
        program = batches.example_program(examples, size, configuration.rule == "adaptive")
        self.kernel = Traced(program, examples.teacher_weights).kernel(FLOAT64, FLOAT64)
        width = round_up(self.batch, LANES)
        self.memory = np.ones((program.inputs, width)), np.zeros((program.outputs, width))
        self.data = (
            np.column_stack([table.floats for table in examples.data.tables]) if examples.data else None
        )
        given = examples.teacher_weights if self.data is None else self.data[:, -max(examples.targets, 1) :]
        self.largest = np.abs(given).max(initial=0)

    def begin(self, rng: np.random.Generator) -> None:
        """Start a chain, whose examples come from `rng`."""
        self.rng, self.order = rng, np.zeros(0, int)
        # On data the noise has a separate stream, so that it does not depend on the lengths of the blocks.
        self.noise_rng = rng.spawn(1)[0]

    def draw(self, steps: int) -> FloatArray:
        """The next examples, one a row: the inputs, and then the targets or the noise on the teacher's."""
        count, inputs = steps * self.batch, self.examples.inputs
        if self.examples.draw:
            return self.examples.draw(self.rng, count)
        if self.data is None:
            block = np.zeros((count, inputs + 1))
            drawn = inputs + 1 if self.noise else inputs
            block[:, :drawn] = self.rng.standard_normal((count, drawn))
            block[:, -1] *= self.noise
            return block
        passes = math.ceil((count - len(self.order)) / len(self.data))
        orders = [self.order, *(self.rng.permutation(len(self.data)) for _ in range(passes))]
        taken, self.order = np.split(np.concatenate(orders), [count])
        block = self.data[taken]
        if self.noise:
            block[:, inputs:] += self.noise * self.noise_rng.standard_normal((count, self.examples.targets))
        return block

    def advance(self, rule: int, constants: tuple[float, ...], *rest: object) -> tuple[int, int]:
        """Call `batches.advance`. `rest` are its arguments from `state` on."""
        example = *self.kernel.handle, *self.memory
        return compiled(batches.advance, FLOAT64)(
            rule, self.batch, (self.examples.weight_decay, *constants), example, *rest
        )


def examples_for(configuration: Configuration, longest: int) -> SingleErfExamples | Batches:
    """The source of examples for a run whose blocks have at most `longest` steps."""
    model = configuration.model
    is_single = isinstance(model, Perceptron) and network_of(model).is_erf and configuration.batch == 1
    return (SingleErfExamples if is_single else Batches)(configuration, longest)
