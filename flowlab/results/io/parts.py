"""Models, charts, points and flows as JSON. A user's functions are only named here."""

from flowlab.base.errors import InputError
from flowlab.codegen.placeholders import Placeholder, name_of
from flowlab.flows.flow import FLOWS, Flow, MetricFlow, Natural, is_built_in, options_of
from flowlab.models.data.description import describe_data, restore_data
from flowlab.models.model import Model, definition_of
from flowlab.models.points import Location
from flowlab.models.user_chart import UserChart, in_atlas
from flowlab.models.user_definition import UserDefinition
from flowlab.networks import description as networks
from flowlab.networks.perceptron import description as built_in
from flowlab.numbers.checks import whole
from flowlab.numbers.exact import rational
from flowlab.numbers.json_values import Json, describe_numbers, names, type_of, typed
from flowlab.results.io import unit_charts
from flowlab.results.io.user_parts import UserParts
from flowlab_charts.augmented import Augmented
from flowlab_charts.central_moments import CentralMoments
from flowlab_charts.chart import AtlasChart, Chart, Weights
from flowlab_charts.cluster import InPlaceChart

_MAPS = "to_weights", "from_weights", "contains", "jacobian", "inverse_jacobian"


def describe_model(model: Model, user_parts: UserParts) -> Json:
    """The JSON of a model. One that has a function of the user's is put into `user_parts`."""
    definition = definition_of(model)
    if found := networks.describe_model(model):
        user_parts.model = None if networks.is_described_whole(model) else model
        return found
    user_parts.model = model
    coordinates = model.coordinates and [str(name) for name in model.coordinates]
    described: Json = {"type": "user", "name": str(model.name), "coordinates": coordinates}
    if not (isinstance(definition, UserDefinition) and (formulas := definition.formulas).data):
        return described
    ends = describe_numbers([formulas.support.low, formulas.support.high])
    if formulas.output:
        described |= {"type": "output", "likelihood": formulas.likelihood}
    else:
        described |= {"type": "log_density", "support": ends}
    return described | describe_data(formulas.data)


def restore_model(described: Json, user_parts: UserParts) -> Model:
    """The model in `user_parts` if there is one, and otherwise the one that the JSON describes."""
    if user_parts.model is not None:
        return user_parts.model
    if (kind := described["type"]) not in ("user", "output", "log_density"):
        return networks.restore_model(
            described, lambda name: user_parts.placeholder("model activation", name)
        )
    name = typed(described["name"], str)
    coordinates = described["coordinates"] and names(described["coordinates"])
    given = [key for key in ("loss", "metric", "residuals") if f"model {key}" in user_parts.programs]
    keys = [*given, kind] if kind != "user" else given or ["loss", "metric"]
    options: Json = {key: user_parts.placeholder(f"model {key}", name) for key in keys}
    if kind != "user":
        key = "likelihood" if kind == "output" else "support"
        options |= {"data": restore_data(described), key: described[key]}
    return Model(coordinates=coordinates, name=name, **options)


def describe_chart(chart: str | Chart, user_parts: UserParts) -> str | Json:
    """The JSON of a chart. A name stays a name. A user's chart is numbered, since names may repeat."""
    if isinstance(chart, str):
        return chart
    if isinstance(chart, Augmented):
        return {
            "type": chart.name,
            "parent": describe_chart(chart.parent, user_parts),
            "vectors": chart.vectors,
        }
    if isinstance(chart, InPlaceChart | CentralMoments):
        return unit_charts.describe(chart)
    held, coordinates = in_atlas(chart), [str(name) for name in chart.coordinates]
    if isinstance(held, UserChart):
        return {
            "type": "user",
            "number": user_parts.number(held.given),
            "name": str(chart.name),
            "coordinates": coordinates,
        }
    return (
        {"type": "weights", "coordinates": coordinates} if held.is_weights else built_in.describe_chart(held)
    )


def restore_choice(described: str | Json, user_parts: UserParts) -> str | Chart:
    """What `describe_chart` was given: a name, or a chart as the user made it."""
    if isinstance(described, str):
        return described
    if described["type"] == Augmented.name:
        return Augmented(
            restore_chart(described["parent"], user_parts), whole(described["vectors"], "vectors", 1, 2)
        )
    if described["type"] in unit_charts.CHARTS:
        return unit_charts.restore(described)
    if type_of(described, "user", "weights", *built_in.CHARTS) != "user":
        is_weights = described["type"] == "weights"
        return Weights(names(described["coordinates"])) if is_weights else built_in.restore_chart(described)
    if (number := typed(described["number"], int)) not in user_parts.charts:
        user_parts.charts[number] = _stored_chart(
            described["name"], names(described["coordinates"]), f"chart {number} ", user_parts
        )
    return user_parts.charts[number]


def _stored_chart(name: str, coordinates: tuple[str, ...], role: str, user_parts: UserParts) -> Chart:
    """A user's chart from a file. Its maps work only if the file holds the programs of them all."""
    maps = {
        key: user_parts.placeholder(role + key, name) for key in _MAPS if role + key in user_parts.programs
    }
    if "to_weights" in maps and all(function.program for function in maps.values()):
        return Chart(name, coordinates, **maps)
    absent = {
        key: Placeholder(name, None, user_parts.programs.get(role + key))
        for key in ("to_weights", "from_weights")
    }
    return Chart(typed(name, str), coordinates, **absent)


def restore_chart(described: Json, user_parts: UserParts) -> AtlasChart:
    """The chart of the atlas that the JSON describes."""
    chart = restore_choice(typed(described, dict), user_parts)
    assert isinstance(chart, Chart)
    return in_atlas(chart)


def describe_location(location: Location, user_parts: UserParts) -> Json:
    return {
        "chart": describe_chart(location.chart, user_parts),
        "coordinates": describe_numbers(location.coordinates),
    }


def restore_location(described: Json, model: Model, user_parts: UserParts) -> Location:
    chart, given = restore_chart(described["chart"], user_parts), typed(described["coordinates"], list)
    if not 0 < len(given) == len(chart.coordinates) == len(model.coordinates or given):
        raise InputError(f"the start has {len(given)} coordinates, which do not fit its chart and {model}")
    if None in given and not chart.is_optional:
        raise ValueError("a coordinate of the start is missing")
    return Location(
        definition_of(model), chart, [None if x is None else rational(typed(x, str)) for x in given]
    )


def describe_flow(flow: Flow, user_parts: UserParts) -> Json:
    """The JSON of a flow. One that has a function of the user's is put into `user_parts`."""
    defined_in = describe_chart(flow.defined_in, user_parts)
    if type(flow) is Natural and callable(flow.damping):
        user_parts.flow = flow
        return {"type": "scheduled", "damping": name_of(flow.damping), "defined_in": defined_in}
    if not is_built_in(flow):
        user_parts.flow, metric = flow, name_of(getattr(flow, "metric", flow))
        return {"type": "user", "name": str(flow.name), "metric": metric, "defined_in": defined_in}
    options = {option: describe_numbers([value])[0] for option, value in options_of(flow).items()}
    return {"type": flow.name, **options, "defined_in": defined_in}


def restore_flow(described: Json, user_parts: UserParts) -> Flow:
    defined_in = restore_choice(described["defined_in"], user_parts)
    if described["type"] == "scheduled":
        return user_parts.flow or Natural(
            user_parts.placeholder("flow", described["damping"]), defined_in=defined_in
        )
    if type_of(described, "user", *FLOWS) == "user":
        metric = user_parts.placeholder("flow", described["metric"])
        return user_parts.flow or MetricFlow(metric, typed(described["name"], str), defined_in=defined_in)
    default = FLOWS[described["type"]]
    return type(default)(
        **{name: typed(described[name], str) for name in options_of(default)}, defined_in=defined_in
    )
