"""A network of any depth, on data."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from gmpy2 import mpfr, mpq
from numpy.typing import ArrayLike

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_LAYERS, MAX_STARTS, MAX_UNKNOWNS, most_bits_of_sum
from flowlab.codegen.user_functions import UserFunction
from flowlab.models.averages import DataAverage
from flowlab.models.data.samples import Choice, Data, as_data
from flowlab.models.definition import Definition
from flowlab.models.examples import Examples
from flowlab.models.likelihoods import LOSSES, loss_named
from flowlab.models.model import Model
from flowlab.models.objective import Decayed
from flowlab.models.points import Point, PointLike
from flowlab.models.sampled import SampledObjective
from flowlab.networks.activations import LINEAR, Activation, ActivationLike, as_activation
from flowlab.networks.perceptron.ends import DETAILS, MESSAGES
from flowlab.networks.unit_sums import OneLayerObjective, largest_input
from flowlab.numbers import checks
from flowlab.numbers.exact import Real, plainest, rational
from flowlab.numbers.types import FloatArray, IntArray, NumberArray, SymbolArray
from flowlab_charts.units import HiddenUnits


@dataclass(frozen=True)
class Layers:
    """The `Output` of a network. The last layer is linear."""

    sizes: tuple[int, ...]
    activation: Activation
    bias: bool

    @functools.cached_property
    def size(self) -> int:
        """The number of weights."""
        return sum((inputs + self.bias) * outputs for inputs, outputs in itertools.pairwise(self.sizes))

    def split(self, x: NumberArray) -> list[tuple[NumberArray, NumberArray]]:
        """Each layer's matrix and biases."""
        found = []
        for inputs, outputs in itertools.pairwise(self.sizes):
            matrix, biases, x = np.split(x, [inputs * outputs, (inputs + self.bias) * outputs])
            found.append(
                (matrix.reshape(outputs, inputs), biases if self.bias else np.zeros(outputs, x.dtype))
            )
        return found

    def forward(
        self, x: NumberArray, inputs: NumberArray, phi: Callable[[NumberArray], NumberArray]
    ) -> NumberArray:
        """The network's outputs for the weights x.

        The last axis of the inputs and outputs runs over units.
        """
        for depth, (matrix, biases) in enumerate(self.split(x)):
            inputs = (phi(inputs) if depth else inputs) @ matrix.T + biases
        return inputs

    def __call__(self, x: SymbolArray, inputs: SymbolArray) -> SymbolArray:
        return self.forward(x, inputs, functools.partial(self.activation.derivative, 0))

    def functions(self, size: int) -> list[UserFunction]:
        return [self.activation.user_function] if self.activation.user_function else []

    def hidden_units(self) -> HiddenUnits:
        """Where each hidden unit's incoming and outgoing weights lie among all the weights."""
        places, layers = self.split(np.arange(self.size)), []
        inputs: list[tuple[int, ...]] = []
        outputs: list[tuple[int, ...]] = []
        for layer, ((matrix, biases), (following, _)) in enumerate(itertools.pairwise(places)):
            incoming = np.column_stack([matrix, biases]) if self.bias else matrix
            inputs += map(tuple, incoming.tolist())
            outputs += map(tuple, following.T.tolist())
            layers += [layer] * len(matrix)
        return HiddenUnits(self.names(), tuple(inputs), tuple(outputs), tuple(layers), self.activation.is_odd)

    def names(self) -> tuple[str, ...]:
        """The weights' names, in order."""
        names: list[str] = []
        for layer, (inputs, outputs) in enumerate(itertools.pairwise(self.sizes), 1):
            names += [f"w{layer}_{i + 1}_{j + 1}" for i in range(outputs) for j in range(inputs)]
            if self.bias:
                names += [f"b{layer}_{i + 1}" for i in range(outputs)]
        return tuple(names)


class _SoftmaxObjective(SampledObjective):
    """Cross-entropy over several logits."""

    output: Layers

    def flat_directions(self, size: int) -> NumberArray:
        """The directions that add the same amount to every logit, and so leave the loss unchanged."""
        matrix, biases = self.output.split(np.arange(size))[-1]
        places = [*matrix.T, biases] if self.output.bias else [*matrix.T]
        return np.array([np.isin(np.arange(size), indices) for indices in places], dtype=int).astype(object)


@dataclass(frozen=True)
class NetworkTask:
    """All that defines a `Network`: its layers, its data and its loss."""

    layers: Layers
    data: Data
    loss: str
    weight_decay: mpq


class NetworkDefinition(Definition):
    """The model interface of a `Network`."""

    follows_small_weights = False
    end_messages, final_messages = MESSAGES, DETAILS

    def __init__(self, model: Network, task: NetworkTask) -> None:
        self.task, data, decay = task, task.data, task.weight_decay
        self.most_bits, self._hash = most_bits_of_sum(len(data)), hash(task)
        kind = _SoftmaxObjective if data.classes and task.layers.sizes[-1] > 1 else SampledObjective
        parts = task.layers, LOSSES[task.loss], DataAverage(len(data.inputs), len(data.targets))
        has_one_layer = len(task.layers.sizes) == 3 and not data.classes
        objective = OneLayerObjective(*parts, task.layers.activation) if has_one_layer else kind(*parts)
        if decay:
            super().__init__(model, Decayed(objective), (*data.parameters, decay))
        else:
            super().__init__(model, objective, data.parameters)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NetworkDefinition) and self.task == other.task

    def __hash__(self) -> int:
        return self._hash

    @property
    def has_kinks(self) -> bool:  # type: ignore[override]
        return len(self.task.layers.sizes) > 2 and not self.task.layers.activation.strip

    @functools.cached_property
    def hidden_units(self) -> HiddenUnits:
        return self.task.layers.hidden_units()

    @property
    def has_isolated_units(self) -> bool:
        return not self.has_kinks and self.task.layers.activation != LINEAR

    @property
    def largest_input(self) -> float:
        return largest_input(self.task.data)

    def generic_points(self, start: tuple[mpfr, ...]) -> tuple[tuple[mpfr, ...], ...]:
        """One random point. The network is analytic, so it serves for all starts."""
        return (tuple(map(mpfr, np.random.default_rng(0).normal(size=len(start)).tolist())),)

    @property
    def variables(self) -> Mapping[str, Sequence[mpq]]:
        return {"weight_decay": [self.task.weight_decay]}

    def with_variable(self, name: str, values: Sequence[mpq]) -> Definition:
        return network_for(dataclasses.replace(self.task, weight_decay=values[0]))._definition

    def examples(self) -> Examples:
        task = self.task
        return Examples.of(task.layers, LOSSES[task.loss], task.data, float(task.weight_decay))


class Network(Model):
    """A fully connected network that learns a data set. Its last layer is linear.

    The weights are each layer's matrix, with a row for each of its outputs, and then that layer's biases.

    Parameters
    ----------
    layers : sequence of int
        The number of inputs, the units of each hidden layer, and the number of outputs.
    activation : str or callable, optional
        "tanh" (the default), "linear", "erf", "logistic", "softplus", "gelu", "silu", "relu", or a function
        of one number that traces.
    data : pair (x, y), array_like, data frame, mapping or path
        The samples: a pair of inputs and targets, rows, named columns, or a text file.
    target, inputs : str, int or a sequence of them, optional
        The names or indices of the columns to use. By default the last, and all the others.
    loss : {"squared", "cross_entropy"}, optional
        "squared" (the default) is ½ mean |f − y|². "cross_entropy" is the mean of −ln softmax(f)ᵧ, or the
        logistic loss if there is one output. Its labels are integers or text, and the classes are numbered
        in sorted order.
    bias : bool, optional
        Whether each layer has biases. Default is True.
    weight_decay : number, optional
        λ adds ½λ|weights|² to the loss. Default is 0.

    Attributes
    ----------
    sizes : tuple of int
        The `layers` that were given.
    coordinates : tuple of str
        The weights' names.
    classes : tuple or None
        The labels in sorted order, or None for the squared loss.
    activation, likelihood : str
        The names of the activation and of the loss.
    bias, weight_decay
        As given.

    Raises
    ------
    InputError
        If the first or last size does not fit the data, or there are more than 2,000 weights.

    Examples
    --------
    The line f(x) = x misses each of these targets by 1.

    >>> line = fl.Network([1, 1], data=([0, 1, 2], [1, 2, 3]))
    >>> line.coordinates
    ('w1_1_1', 'b1_1')
    >>> float(line.loss([1, 0]))
    0.5
    """

    name = "network"

    def __init__(
        self,
        layers: Sequence[int] | IntArray,
        activation: ActivationLike = "tanh",
        *,
        data: object,
        target: Choice = None,
        inputs: Choice = None,
        loss: str = "squared",
        bias: bool = True,
        weight_decay: Real = 0,
    ) -> None:
        shape = Layers(_sizes(layers), as_activation(activation, (LINEAR,)), checks.flag(bias, "bias"))
        if shape.size > MAX_UNKNOWNS:
            raise InputError(f"the network has {shape.size:,} weights; expected at most {MAX_UNKNOWNS:,}")
        loss, decay = loss_named(loss, "loss"), rational(checks.not_negative(weight_decay, "weight_decay"))
        samples = as_data(data, target, inputs, "labels" if loss == "cross_entropy" else "numbers")
        _check_fits_data(shape.sizes, samples)
        self._hold(NetworkTask(shape, samples, loss, decay))
        self._definition.rounded_floats = checks.long_floats(weight_decay)

    def _hold(self, task: NetworkTask) -> Network:
        self._definition, self._layers = NetworkDefinition(self, task), task.layers
        self.coordinates, self.sizes = task.layers.names(), task.layers.sizes
        self.activation, self.bias = task.layers.activation.name, task.layers.bias
        self.likelihood, self.classes = task.loss, task.data.classes
        self.weight_decay = plainest(task.weight_decay)
        return self

    def _define(self) -> NetworkDefinition:
        return self._definition

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self._definition == other._definition

    def __hash__(self) -> int:
        return hash(self._definition)

    def __reduce__(self) -> tuple[object, ...]:
        return network_for, (self._definition.task,)

    def __repr__(self) -> str:
        options = [f"data=<{len(self._definition.task.data)} samples>"]
        if self.likelihood != "squared":
            options.append(f"loss={self.likelihood!r}")
        if not self.bias:
            options.append("bias=False")
        if self.weight_decay:
            options.append(f"weight_decay={self.weight_decay}")
        return f"Network({list(self.sizes)}, {self.activation!r}, {', '.join(options)})"

    @property
    def data(self) -> tuple[FloatArray, FloatArray | IntArray]:
        """x and y in float64, with a row for each sample.

        Labels are given as the numbers of their `classes`.
        """
        return self._definition.task.data.in_floats()

    def random_start(
        self, scale: float | None = None, seed: int = 0, *, count: int | None = None
    ) -> FloatArray:
        """Draw independent normal weights, rounded to six digits.

        Parameters
        ----------
        scale : float, optional
            Their standard deviation. By default it is 1/√(the layer's inputs).
        seed : int, optional
            The seed of the random numbers. Default is 0.
        count : int, optional
            The number of starts. By default there is one.

        Returns
        -------
        ndarray, shape (n,) or (count, n)
            The n weights of each start.

        Examples
        --------
        >>> network = fl.Network([1, 2, 1], data=([0, 1, 2], [0, 1, 4]))
        >>> network.random_start(seed=1, count=3).shape
        (3, 7)
        """
        rows = 1 if count is None else checks.whole(count, "count", 1, MAX_STARTS)
        checks.check_size("the starts", rows * self._layers.size)
        pairs = [*itertools.pairwise(self.sizes)]
        usual = np.repeat([inputs**-0.5 for inputs, _ in pairs], [(a + self.bias) * b for a, b in pairs])
        spread = usual if scale is None else checks.number("scale", scale, positive=True)
        drawn = checks.generator(seed).normal(size=(rows, self._layers.size)) * spread
        starts = np.char.mod("%.5e", drawn).astype(float)
        return starts[0] if count is None else starts

    def layers(self, weights: PointLike) -> list[tuple[NumberArray, NumberArray]]:
        """Split the weights into each layer's matrix and biases.

        Parameters
        ----------
        weights : Point or array_like, shape (n,)
            A point, or a list of all the weights.

        Returns
        -------
        list of (ndarray, ndarray)
            For each layer, its matrix of shape (outputs, inputs) and its biases. Without `bias` these are 0.

        Examples
        --------
        >>> network = fl.Network([1, 2, 1], data=([0, 1, 2], [0, 1, 4]))
        >>> network.layers([1, 2, 3, 4, 5, 6, 7])[-1]
        (array([[5, 6]]), array([7]))
        """
        return self._layers.split(self._flat(weights).copy())

    def predict(self, weights: PointLike, x: ArrayLike) -> FloatArray:
        """Compute the network's outputs in float64. For cross-entropy they are the logits.

        Parameters
        ----------
        weights : Point or array_like, shape (n,)
            A point, or a list of all the weights.
        x : array_like, shape (samples, inputs)
            The inputs. A flat list is one sample, or else the samples of a single input.

        Returns
        -------
        ndarray, shape (samples, outputs)
            A row for each row of x.

        Examples
        --------
        With these weights, f(x) = 2x + 1.

        >>> line = fl.Network([1, 1], data=([0, 1, 2], [1, 2, 3]))
        >>> line.predict([2, 1], [0, 10]).tolist()
        [[1.0], [21.0]]
        """
        given, width = checks.array("x", x), self.sizes[0]
        rows = given.reshape(-1, 1) if width == 1 and given.ndim < 2 else np.atleast_2d(given)
        if rows.ndim != 2 or rows.shape[1] != width:
            raise InputError(f"x has shape {given.shape}; expected a row of {width} inputs for each sample")
        phi = self._layers.activation
        flat = checks.array("weights", self._flat(weights))
        return self._layers.forward(flat, rows, lambda a: phi.in_floats(0, a)[0])

    def _flat(self, weights: PointLike) -> NumberArray:
        flat = weights.in_chart("weights") if isinstance(weights, Point) else np.asanyarray(weights)
        if flat.shape != (self._layers.size,):
            raise InputError(f"the weights have shape {flat.shape}; expected {self._layers.size} numbers")
        return flat


def network_for(task: NetworkTask) -> Network:
    """The network of a task that has already been checked."""
    return Network.__new__(Network)._hold(task)


def _sizes(layers: Sequence[int] | IntArray) -> tuple[int, ...]:
    listed = list(layers) if isinstance(layers, list | tuple | range) or np.ndim(layers) == 1 else []
    if not 2 <= len(listed) <= MAX_LAYERS + 1:
        raise InputError(
            f"layers is {layers!r:.200}; expected a list of 2 to {MAX_LAYERS + 1} sizes, from the inputs to "
            "the outputs, such as [4, 8, 3]"
        )
    return tuple(checks.whole(size, f"layers[{k}]", 1, MAX_UNKNOWNS) for k, size in enumerate(listed))


def _check_fits_data(sizes: tuple[int, ...], data: Data) -> None:
    if sizes[0] != len(data.inputs):
        raise InputError(
            f"layers starts with {sizes[0]}, but the data has {len(data.inputs)} inputs; "
            "expected that number, or a choice of the inputs"
        )
    if sizes[-1] not in data.output_counts:
        found = (
            f"{len(data.targets)} targets"
            if data.classes is None
            else f"{len(data.classes)} classes, {[*data.classes]!r:.200}"
        )
        raise InputError(
            f"layers ends with {sizes[-1]}, but the data has {found}; expected "
            f"{' or '.join(map(str, data.output_counts))}"
        )
