"""The perceptron and its charts as JSON."""

from typing import Any

from flowlab.arithmetic.checks import whole
from flowlab.arithmetic.json_values import (
    Json,
    describe_numbers,
    names,
    restore_numbers,
    sign,
    type_of,
    typed,
)
from flowlab.base.limits import MAX_INPUTS, MAX_UNITS
from flowlab.models.model import Model
from flowlab.perceptron.model import TEACHERS, Perceptron, network_of
from flowlab_charts import Blowdown, Edge, Moments, Nodes, Overlap, Shape, Step
from flowlab_charts.chart import AtlasChart
from flowlab_charts.overlap import MirroredOverlap

MODEL = Perceptron
CHARTS = "overlap", "mirrored", "blowdown", "moments", "nodes", "step", "edge"


def describe_model(model: Model) -> Json | None:
    if not isinstance(model, Perceptron):
        return None
    network = network_of(model)
    return {
        "type": "perceptron",
        "teacher": [{"v": describe_numbers([v])[0], "w": describe_numbers(w)} for v, w in network.teacher],
        "teacher_name": network.teacher_name,
        "units": model.units,
        "fixed_outputs": describe_numbers(network.shape.fixed_outputs),
    }


def restore_model(described: Json) -> Perceptron:
    type_of(described, "perceptron")
    teacher = [(typed(unit["v"], str), names(unit["w"])) for unit in described["teacher"]]
    model = Perceptron(teacher, typed(described["units"], int), described["fixed_outputs"])
    if (name := described["teacher_name"]) in TEACHERS and model.teacher == Perceptron(name).teacher:
        network_of(model).teacher_name = name
    return model


def describe_chart(chart: AtlasChart) -> Json:
    """With its branch."""
    described: Json = {"type": chart.name}
    match chart:
        case Overlap(shape, pair):
            described |= {"pair": list(pair), "units": shape.units, "inputs": shape.inputs}
            described["fixed_outputs"] = describe_numbers(shape.fixed_outputs)
            if isinstance(chart, MirroredOverlap):
                described["signs"] = list(chart.signs)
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
    match type_of(described, *(types or CHARTS)):
        case "overlap":
            return _overlap(described)
        case "mirrored":
            overlap, (first, second) = _overlap(described), map(sign, described["signs"])
            return MirroredOverlap(overlap.shape, overlap.pair, (first, second))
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
    units, outputs = whole(described["units"], "units", 2, MAX_UNITS), described["fixed_outputs"]
    inputs = whole(described["inputs"], "inputs", 1, MAX_INPUTS)
    i, j = (whole(unit, "a unit of the pair", 0, units - 1) for unit in described["pair"])
    if i == j:
        raise ValueError(f"a chart's pair is {[i, j]}; expected two units")
    return Overlap(Shape(units, inputs, None if outputs is None else restore_numbers(outputs, units)), (i, j))
