"""The built-in models as JSON."""

from collections.abc import Callable

from flowlab.models.data.description import describe_data, restore_data
from flowlab.models.model import Model, definition_of
from flowlab.networks.activations import ActivationLike, describe_activation, restore_activation
from flowlab.networks.layers import Network, NetworkDefinition
from flowlab.networks.mixture import Mixture, MixtureDefinition
from flowlab.networks.perceptron import description as perceptron
from flowlab.numbers.json_values import Json, describe_numbers, names, type_of, typed


def is_described_whole(model: Model) -> bool:
    """Whether JSON describes all of the model: its class is built in, and it holds no user's function."""
    is_subclass = type(model) not in (Network, Mixture, perceptron.Perceptron)
    return not (is_subclass or definition_of(model).objective.functions(0))


def describe_model(model: Model) -> Json | None:
    """The model as JSON, or None if it is not built in."""
    definition = definition_of(model)
    if isinstance(definition, MixtureDefinition):
        source = (
            describe_data(definition.data)
            if definition.data
            else {"truth": [*map(describe_numbers, definition.truth)]}
        )
        return {"type": "mixture", "components": definition.components, **source}
    if not isinstance(definition, NetworkDefinition):
        return perceptron.describe_model(model)
    task = definition.task
    return {
        "type": "layers",
        "layers": [*task.layers.sizes],
        "activation": describe_activation(task.layers.activation),
        "bias": task.layers.bias,
        "loss": task.loss,
        "weight_decay": describe_numbers([task.weight_decay])[0],
        **describe_data(task.data),
    }


def restore_model(described: Json, user_activation: Callable[[str], ActivationLike]) -> Model:
    """Read a model from JSON. `user_activation` gives the stand-in for a user's function, from its name."""
    match type_of(described, "perceptron", "network", "layers", "mixture"):
        case "mixture" if "truth" in described:
            return Mixture([*map(names, described["truth"])], typed(described["components"], int))
        case "mixture":
            return Mixture(None, typed(described["components"], int), data=restore_data(described))
        case "layers":
            options = {name: described[name] for name in ("loss", "bias", "weight_decay")}
            activation = restore_activation(described["activation"], user_activation)
            return Network(described["layers"], activation, data=restore_data(described), **options)
    return perceptron.restore_model(described, user_activation)
