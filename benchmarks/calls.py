"""The workloads as a user calls them, with `run.y` read. It needs only flowlab's public names."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flowlab as fl

REFERENCE = Path(__file__).resolve().parents[1] / "data/reference"
PERCEPTRON = json.loads((REFERENCE / "perceptron.json").read_text())
PUBLISHED = json.loads((REFERENCE / "published.json").read_text())
NEAR_OVERLAP = {"W1": PERCEPTRON["slowdown"], "W2": PERCEPTRON["natural_in"]}
LORENZ_START = 1, 1, 20


def lorenz(t: Any, y: Any) -> list[Any]:
    return [10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 * y[2] / 3]


def published_field(name: str) -> Callable[[Any, Any], Any]:
    rhs = PUBLISHED[name]["rhs"]
    of_components = eval(f"lambda {', '.join(f'y{k + 1}' for k in range(len(rhs)))}: [{', '.join(rhs)}]")
    return lambda t, y: of_components(*y)


def slowdown_or_natural(name: str) -> tuple[fl.Perceptron, str, fl.Point, float]:
    case, model = NEAR_OVERLAP[name], fl.Perceptron("in")
    return model, case["flow"], model.near_overlap(case["u"], case["z"]), float(case["t_end"])


def call_of(name: str) -> Callable[..., Any]:
    """A workload, as a function from the options of a run to its last state."""
    if name in NEAR_OVERLAP:
        *problem, end = slowdown_or_natural(name)
        return lambda t_end=end, **options: fl.integrate(*problem, t_end, **options).y[-1]
    if name == "Lorenz":
        f, y0, end = fl.jit(lorenz), LORENZ_START, 2.0
    else:
        f, y0, end = (
            fl.jit(published_field(name)),
            [*map(float, PUBLISHED[name]["y0"])],
            float(PUBLISHED[name]["t_end"]),
        )
    return lambda t_end=end, **options: fl.solve(f, (0, t_end), y0, **options).y[-1]
