"""The perceptron and its charts as JSON."""

from collections.abc import Callable, Iterable
from typing import Any

from flowlab.base.limits import MAX_INPUTS, MAX_UNITS
from flowlab.models.data.description import restore_data
from flowlab.models.model import Model
from flowlab.networks.activations import ActivationLike, describe_activation, restore_activation
from flowlab.networks.perceptron.model import TEACHERS, Perceptron, network_of
from flowlab.numbers.checks import whole
from flowlab.numbers.json_values import (
    Json,
    describe_numbers,
    names,
    restore_numbers,
    sign,
    type_of,
    typed,
)
from flowlab_charts import Blowdown, Edge, Moments, Nodes, Overlap, Shape, Step
from flowlab_charts.channel import Channel
from flowlab_charts.chart import AtlasChart
from flowlab_charts.overlap import MirroredOverlap

CHARTS = "overlap", "mirrored", "blowdown", "moments", "nodes", "step", "edge", "channel"


def describe_model(model: Model) -> Json | None:
    """A perceptron as JSON, or None for another model.

    The file format has the type "perceptron" for the erf network, and "network" for any other.
    """
    if not isinstance(model, Perceptron):
        return None
    network, task = network_of(model), network_of(model).task
    described = {
        "type": "perceptron",
        "teacher": [{"v": describe_numbers([v])[0], "w": describe_numbers(w)} for v, w in network.teacher],
        "teacher_name": network.teacher_name,
        "units": model.units,
        "fixed_outputs": describe_numbers(network.shape.fixed_outputs),
    }
    if network.is_erf:
        return described
    return described | {
        "type": "network",
        "activation": describe_activation(task.activation),
        "bias": task.bias,
        "output_bias": network.shape.output_bias,
        "weight_decay": describe_numbers([task.weight_decay])[0],
        "data": task.data and [*task.data.tables],
    }


def restore_model(described: Json, user_activation: Callable[[str], ActivationLike]) -> Perceptron:
    """Read a perceptron from JSON. `user_activation` gives the stand-in for a user's function, by name."""
    options = _options(described, user_activation) if described["type"] == "network" else {}
    teacher = [(typed(unit["v"], str), names(unit["w"])) for unit in described["teacher"]]
    model = Perceptron(teacher or None, typed(described["units"], int), described["fixed_outputs"], **options)
    if (name := described["teacher_name"]) in TEACHERS:
        is_named = model.teacher == Perceptron(name, activation="tanh", bias=model.bias).teacher
        network_of(model).teacher_name = name if is_named else None
    return model


def _options(described: Json, user_activation: Callable[[str], ActivationLike]) -> Json:
    return {name: described[name] for name in ("bias", "output_bias", "weight_decay")} | {
        "activation": restore_activation(described["activation"], user_activation),
        "data": None if described["data"] is None else restore_data(described),
    }


def _describe_shape(shape: Shape) -> Json:
    described = {
        "units": shape.units,
        "inputs": shape.inputs,
        "fixed_outputs": describe_numbers(shape.fixed_outputs),
    }
    return described | ({"output_bias": True} if shape.output_bias else {})


def describe_chart(chart: AtlasChart) -> Json:
    """One of the perceptron's charts as JSON, with the signs that select its branch."""
    described: Json = {"type": chart.name}
    match chart:
        case Overlap(shape, pair):
            described |= {"pair": list(pair), **_describe_shape(shape)}
            if isinstance(chart, MirroredOverlap):
                described["signs"] = list(chart.signs)
        case Channel(shape, pairs):
            described |= {"pairs": [*map(list, pairs)], **_describe_shape(shape)}
        case Blowdown(sign_of_u):
            described["sign_of_u"] = sign_of_u
        case Moments(order, signs):
            described |= {"order": order, "signs": list(signs)}
        case Step(parent, end):
            described |= {"end": end, "parent": describe_chart(parent)}
        case Nodes() | Edge():
            described["parent"] = describe_chart(chart.parent)
    return described


def restore_chart(described: Json, *types: str) -> Any:
    """Read a chart from JSON. If `types` are given, it must be of one of them."""
    match type_of(described, *(types or CHARTS)):
        case "overlap":
            return _overlap(described)
        case "mirrored":
            overlap, (first, second) = _overlap(described), map(sign, described["signs"])
            return MirroredOverlap(overlap.shape, overlap.pair, (first, second))
        case "channel":
            shape = _shape(described)
            return Channel(
                shape, tuple((*_pair(p[:2], shape), sign(p[2]), sign(p[3])) for p in described["pairs"])
            )
        case "blowdown":
            return Blowdown(sign(described["sign_of_u"]))
        case "moments":
            first, second = map(sign, described["signs"])
            return Moments(sign(described["order"]), (first, second))
        case "nodes":
            return Nodes(restore_chart(described["parent"], "moments"))
        case "step":
            return Step(restore_chart(described["parent"], "moments"), sign(described["end"]))
    return Edge(restore_chart(described["parent"], "step"))


def _overlap(described: Json) -> Overlap:
    shape = _shape(described)
    return Overlap(shape, _pair(described["pair"], shape))


def _shape(described: Json) -> Shape:
    units, outputs = whole(described["units"], "units", 2, MAX_UNITS), described["fixed_outputs"]
    inputs = whole(described["inputs"], "inputs", 1, MAX_INPUTS + 1)
    has_c = described.get("output_bias", False)
    return Shape(
        units, inputs, None if outputs is None else restore_numbers(outputs, units), typed(has_c, bool)
    )


def _pair(described: Iterable[object], shape: Shape) -> tuple[int, int]:
    i, j = (whole(unit, "a unit of the pair", 0, shape.units - 1) for unit in described)
    if i == j:
        raise ValueError(f"a chart's pair is {[i, j]}; expected two units")
    return i, j
