"""Models, charts, points and flows as JSON. Of a user's own, only the names are written."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gmpy2 import mpq

from flowlab.arithmetic.checks import whole
from flowlab.arithmetic.exact import plainest, rational
from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_INPUTS, MAX_UNITS
from flowlab.flows.flow import FLOWS, Flow, MetricFlow
from flowlab.io.user_parts import UserParts, is_users, title
from flowlab.models.model import Model
from flowlab.models.points import Point
from flowlab.perceptron.model import TEACHERS, Perceptron
from flowlab.problems.placeholders import Placeholder, PlaceholderChart, PlaceholderModel
from flowlab_charts import Blowdown, Chart, Edge, Moments, Nodes, Overlap, Shape, Step, Weights

Json = dict[str, Any]


def describe_numbers(values: Iterable[Any] | None) -> Any:
    """Rationals as strings: a decimal if there is a short one, or else p/q. None stays None."""
    return None if values is None else [None if x is None else str(plainest(rational(x))) for x in values]


def restore_numbers(described: Any, length: int | None = None) -> tuple[mpq, ...]:
    numbers = tuple(rational(typed(x, str)) for x in typed(described, list))
    if length not in (None, len(numbers)):
        raise ValueError(f"a list has {len(numbers)} numbers; expected {length}")
    return numbers


def typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{value!r:.40} is no {kind.__name__}")
    return value


def _names(described: Any) -> tuple[str, ...]:
    return tuple(typed(name, str) for name in typed(described, list))


def describe_model(model: Model) -> Json:
    if not isinstance(model, Perceptron):
        names = model.coordinates and [str(name) for name in model.coordinates]
        return {"type": "user", "name": str(model.name), "coordinates": names}
    return {
        "type": "perceptron",
        "teacher": [{"v": describe_numbers([v])[0], "w": describe_numbers(w)} for v, w in model._teacher],
        "teacher_name": model._teacher_name,
        "units": model.units,
        "fixed_outputs": describe_numbers(model._shape.fixed_outputs),
    }


def restore_model(described: Json, own: UserParts) -> Model:
    if _type(described, "user", "perceptron") == "user":
        names = described["coordinates"] and _names(described["coordinates"])
        return own.model or PlaceholderModel(typed(described["name"], str), names)
    teacher = [(typed(unit["v"], str), _names(unit["w"])) for unit in described["teacher"]]
    model = Perceptron(teacher, typed(described["units"], int), described["fixed_outputs"])
    if (name := described["teacher_name"]) in TEACHERS and model._teacher == Perceptron(name)._teacher:
        model._teacher_name = name
    return own.model or model


def describe_chart(chart: Chart, own: UserParts) -> Json:
    """A built-in chart is written with its branch. A user's is numbered, since names may repeat."""
    described: Json = {"type": chart.name}
    if is_users(chart):
        number = own.number(chart)
        names = [str(name) for name in chart.coordinates]
        return {"type": "user", "number": number, "name": str(chart.name), "coordinates": names}
    if isinstance(chart, Weights):
        described["coordinates"] = [str(name) for name in chart.coordinates]
    if isinstance(chart, Overlap):
        shape = chart.shape
        described |= {"pair": list(chart.pair), "units": shape.units, "inputs": shape.inputs}
        described["fixed_outputs"] = describe_numbers(shape.fixed_outputs)
    if isinstance(chart, Blowdown):
        described["sign_of_u"] = chart.sign_of_u
    if isinstance(chart, Moments):
        described |= {"order": chart.order, "signs": list(chart.signs)}
    if isinstance(chart, Step):
        described["end"] = chart.end
    if isinstance(chart, Nodes | Step | Edge):
        described["parent"] = describe_chart(chart.parent, own)
    return described


def restore_chart(described: Json, own: UserParts, *types: str) -> Chart:
    def parent(name: str) -> Any:
        return restore_chart(described["parent"], own, name)

    known = "user", "weights", "overlap", "blowdown", "moments", "nodes", "step", "edge"
    match _type(described, *(types or known)):
        case "user":
            absent = PlaceholderChart(typed(described["name"], str), _names(described["coordinates"]))
            return own.charts.setdefault(typed(described["number"], int), absent)
        case "weights":
            return Weights(_names(described["coordinates"]))
        case "overlap":
            return _overlap(described)
        case "blowdown":
            return Blowdown(sign(described["sign_of_u"]))
        case "moments":
            first, second = map(sign, described["signs"])
            return Moments(sign(described["order"]), (first, second))
        case "nodes":
            return Nodes(parent("moments"))
        case "step":
            return Step(parent("moments"), sign(described["end"]))
    return Edge(parent("step"))


def _overlap(described: Json) -> Overlap:
    units, outputs = whole(described["units"], "units", 2, MAX_UNITS), described["fixed_outputs"]
    inputs = whole(described["inputs"], "inputs", 1, MAX_INPUTS)
    i, j = (whole(unit, "a unit of the pair", 0, units - 1) for unit in described["pair"])
    if i == j:
        raise ValueError(f"a chart's pair is {[i, j]}; expected two units")
    return Overlap(Shape(units, inputs, None if outputs is None else restore_numbers(outputs, units)), (i, j))


def sign(value: Any) -> int:
    if typed(value, int) not in (1, -1):
        raise ValueError(f"a sign is {value}; expected 1 or -1")
    return value


def _type(described: Json, *known: str) -> str:
    if described["type"] not in known:
        raise ValueError(f"a type is {described['type']!r:.40}; expected one of {', '.join(known)}")
    return described["type"]


def describe_choice(chart: str | Chart, own: UserParts) -> Any:
    """A chart, or just its name."""
    return chart if isinstance(chart, str) else describe_chart(chart, own)


def restore_choice(described: Any, own: UserParts) -> str | Chart:
    return described if isinstance(described, str) else restore_chart(described, own)


def describe_point(point: Point, own: UserParts) -> Json:
    return {"chart": describe_chart(point._chart, own), "coordinates": describe_numbers(point._coordinates)}


def restore_point(described: Json, model: Model, own: UserParts) -> Point:
    chart, given = restore_chart(described["chart"], own), typed(described["coordinates"], list)
    if not 0 < len(given) == len(chart.coordinates) == len(model.coordinates or given):
        raise InputError(f"the start has {len(given)} coordinates, which do not fit its chart and {model}")
    if None in given and not isinstance(chart, Overlap):
        raise ValueError("a coordinate of the start is missing")
    return Point(model, chart, [None if x is None else rational(typed(x, str)) for x in given])


def describe_flow(flow: Flow, own: UserParts) -> Json:
    defined_in = describe_choice(flow.defined_in, own)
    if is_users(flow):
        metric = title(getattr(flow, "metric", flow))
        return {"type": "user", "name": str(flow.name), "metric": metric, "defined_in": defined_in}
    options = {option: describe_numbers([getattr(flow, option)])[0] for option in flow._options}
    return {"type": flow.name, **options, "defined_in": defined_in}


def restore_flow(described: Json, own: UserParts) -> Flow:
    defined_in = restore_choice(described["defined_in"], own)
    if _type(described, "user", *FLOWS) == "user":
        metric = Placeholder(typed(described["metric"], str))
        return own.flow or MetricFlow(metric, typed(described["name"], str), defined_in=defined_in)
    kind = type(FLOWS[described["type"]])
    return kind(**{option: typed(described[option], str) for option in kind._options}, defined_in=defined_in)
