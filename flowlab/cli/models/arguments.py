"""From the text of the options to a model and its starts."""

import itertools
from argparse import Namespace
from typing import Any

from flowlab.base.errors import InputError
from flowlab.cli.lists import flat, nested
from flowlab.cli.models import perceptron
from flowlab.cli.models.starts import Starts, grid_of
from flowlab.models.model import Model, definition_of
from flowlab.networks.layers import Network
from flowlab.networks.mixture import Mixture
from flowlab.numbers.checks import whole

# The options that apply to each kind of model, besides --data, --inputs and --weights.
_SHARED = "activation", "weight_decay", "target"
_NETWORK, _MIXTURE = "a network, which --layers gives", "a mixture, which --truth or --components gives"
_PERCEPTRON = "a perceptron"
_OPTIONS = {
    _NETWORK: (*_SHARED, "layers", "loss", "bias", "scale", "seed", "starts"),
    _MIXTURE: ("truth", "components"),
    _PERCEPTRON: (*_SHARED, "teacher", "units", "fixed_outputs", "bias", "output_bias", *"uzsr", "others"),
}


def model_and_starts(given: Namespace) -> tuple[Model, Starts]:
    """The model that the options describe, and its start or its starts."""
    options = {name: value for name, value in vars(given).items() if value is not None}
    is_mixture = "truth" in options or "components" in options
    kind = _NETWORK if "layers" in options else _MIXTURE if is_mixture else _PERCEPTRON
    for name in itertools.chain(*_OPTIONS.values()):
        if name in options and name not in _OPTIONS[kind]:
            raise InputError(f"--{name.replace('_', '-')} does not apply to {kind}")
    keywords = {
        name: options[name] for name in (*_SHARED, "data", "inputs", "bias", "loss") if name in options
    }
    keywords |= {name: _columns(keywords[name]) for name in ("inputs", "target") if name in keywords}

    if kind == _NETWORK:
        words = [word.replace("-", ",") if word[0] != "-" else word for word in given.layers]
        # `Network` reads the sizes from their text, and quotes a bad one as it was typed.
        sizes: list[Any] = flat(words, "--layers")
        network = Network(sizes, **keywords)
        return network, _network_starts(given, network)
    if kind == _PERCEPTRON:
        model = perceptron.model(given, keywords)
        return model, perceptron.starts(given, model)
    # Mixture checks how the lists are nested.
    truth: Any = given.truth and nested(given.truth, "--truth")
    if truth and isinstance(truth[0], str):
        truth = [truth]
    mixture = Mixture(truth, options.get("components", 2), **keywords)
    if given.weights is None:
        raise InputError(
            "the start is given by nothing; expected --weights: the means, and every share but the last"
        )
    return mixture, _at_weights(given, mixture)


def _columns(words: list[str]) -> list[str]:
    """The names of a file's columns. Only commas part them, since a name may have spaces in it."""
    return [name.strip() for word in words for name in word.split(",") if name.strip()]


def _at_weights(given: Namespace, model: Model) -> Starts:
    typed = {"weights": flat(given.weights, "--weights")}
    return model.point("weights", grid_of(given, typed, {"weights"})["weights"])


def _network_starts(given: Namespace, network: Network) -> Starts:
    count = vars(given).get("starts")
    if given.weights is None:
        if given.command == "sweep" and count is None:
            raise InputError("the starts are given by nothing; expected --starts N, or --weights with ranges")
        return network.random_start(given.scale, whole(given.seed or 0, "--seed", 0, 2**63), count=count)
    if not (given.scale is given.seed is count is None):
        raise InputError("the start is given by --weights, and is also to be random; expected one of those")
    return _at_weights(given, network)


def columns_used(model: Model) -> dict[str, list[str]]:
    """The names of the inputs and of the targets, for a model that was read from a text file."""
    data = definition_of(model).examples().data
    names = [*map(str, data.names)] if data else []
    return {"inputs": names[: len(data.inputs)], "targets": names[len(data.inputs) :]} if data else {}
