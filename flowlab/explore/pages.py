"""The pages of the companion, by the last part of their addresses."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

import flowlab as fl
from flowlab.explore import learning, singular
from flowlab.explore.page import Control, Page, literal_or_name
from flowlab.flows.problems.problem import FlowProblem
from flowlab.results.readout import record_of
from flowlab.sweeps.plots import varied_coordinates


def _start_at(axes: Axes, pixel: Any) -> dict[str, str]:
    z, u = axes.transData.inverted().transform(pixel)
    return {"u": f"{u:.2g}", "z": f"{z:.2f}"}


PAGES = {
    "steepest": Page(
        "Steepest descent",
        "Which step lowers the loss most, if lengths are measured in a metric G?",
        learning.steepest_descent,
        {
            "ratio": Control("Ratio of G's eigenvalues", 6, (1, 30, 0.5)),
            "tilt": Control("Tilt of G, in degrees", 60, (-90, 90, 5)),
            "stretch": Control("Stretch of the other chart", 2, (0.2, 5, 0.1)),
        },
    ),
    "covariance": Page(
        "Error covariance",
        "One unit vφ(wx) learns from noisy examples, with a gain that falls as c/t. How near does it come "
        "to the least variance that any estimator can have?",
        learning.error_covariance,
        {
            "c": Control("Gain constant c", 1, (0.25, 3, 0.05)),
            "w": Control("Teacher's weight w", 2, (1, 4, 0.1)),
        },
    ),
    "relaxation": Page(
        "Stochastic relaxation",
        "A distribution on three outcomes starts almost sure of the costliest. How long does each flow "
        "take to leave it?",
        learning.stochastic_relaxation,
        {
            "middle_cost": Control("Cost of the middle outcome", 0.5, (0.05, 0.95, 0.05)),
            "exponent": Control("log₁₀ of the other two chances", -3, (-6, -1, 0.5)),
        },
    ),
    "saturation": Page(
        "Saturation",
        "A unit with a large weight has almost no slope. Does that slow the natural gradient too?",
        learning.saturation,
        {
            "start": Control("First weight w", 16, (3, 64, 1)),
            "gain": Control("On-line gain", 0.02, (0.005, 0.3, 0.005)),
        },
    ),
    "spectrum": Page(
        "Fisher spectrum",
        "How does the Fisher matrix G degenerate as two hidden units come to overlap?",
        singular.fisher_spectrum,
        {"z": Control("Asymmetry z", 0.3, (-3, 3, 0.1)), "s": Control("Mean weight s", 1, (0.6, 4, 0.1))},
    ),
    "flows": Page(
        "Flows near the overlap",
        "Two units start almost alike, at the best single unit. Does the flow escape from that plateau, "
        "and how does it end?",
        singular.flows_near_overlap,
        {
            "teacher": Control("Teacher: in, pos, neg, or (v, w), …", "pos", read=literal_or_name),
            "activation": Control(
                "Activation", "erf", options=["erf", "tanh", "logistic", "softplus", "gelu", "silu", "relu"]
            ),
            "flow": Control("Flow", "natural", options=["plain", "natural", "pinv", "absh"]),
            "u": Control("Distance u", "0.01"),
            "z": Control("Asymmetry z", "1.5"),
            "t_end": Control("End time", "10"),
        },
        click=_start_at,
    ),
    "gain": Page(
        "Adaptive gain",
        "A gain η follows the loss l, as η ← η exp(α(l − η)). Does it fall as 1/t, with and without noise "
        "on the labels?",
        learning.adaptive_gain,
        {"alpha": Control("Rate α", 4, (0.5, 8, 0.5)), "noise": Control("Noise σ", 0.05, (0, 0.3, 0.01))},
    ),
}


def file_page(path: str) -> Page:
    """Raises an `InputError` if the file cannot be read."""
    loaded, fixed = fl.load(path), {"path": str(Path(path).expanduser().resolve())}
    title, question = "Your file", f"What does {Path(path).name} hold?"
    if isinstance(loaded, fl.Training):
        return Page(title, question, singular.stored_training, {}, fixed)
    if isinstance(loaded, fl.Sweep):
        points = np.column_stack([np.resize(values, len(loaded)) for _, values in varied_coordinates(loaded)])

        def nearest(axes: Axes, pixel: Any) -> dict[str, int]:
            # A line of starts has its own coordinate only across.
            count, pixels = points.shape[1], axes.transData.transform(points[:, [0, -1]])
            return {"start": int(np.nanargmin(np.sum((pixels - pixel)[:, :count] ** 2, axis=1)))}

        start = Control("Number of the start", 0, (0, max(len(loaded) - 1, 1), 1), read=int)
        return Page(title, question, singular.stored_sweep, {"start": start}, fixed, nearest)
    if not isinstance(problem := record_of(loaded).problem, FlowProblem):
        return Page(title, question, singular.stored_run, {}, fixed | {"chart": None, "compare": False})
    chart = Control("Chart", "weights", options=list(problem.named_charts))
    return Page(
        title,
        question,
        singular.stored_run,
        {"chart": chart, "compare": Control("Compare the charts", False)},
        fixed,
    )
