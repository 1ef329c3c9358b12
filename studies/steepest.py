"""The steepest direction in a metric.

Is G⁻¹∇L the steepest direction, is it the same in every chart, and what does it do at a saddle?

The loss ½(2x² − y²/2) is a saddle, with a constant metric G whose rows are (3, 1) and (1, 1). At one point
the steepest of all steps of unit length in G is found by search, and the gradients are carried to polar
coordinates. From near the saddle, four flows are compared with their matrix exponentials.

A coin with probability p learns the target q = 0.9. Its plain and natural flows are defined in p and in the
logit θ. Each obeys $dp/dt = (q - p)(p(1 - p))^k$ with k = −1, 0 or 1, which gives the time as a closed form
in p.
"""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from scipy.linalg import expm
from scipy.optimize import minimize_scalar
from scipy.special import expit

import flowlab as fl
from studies import _kit as kit

DIGITS = 10
ROUNDING = 1e-14  # a few float64 operations on numbers of order one

HESSIAN, METRIC = np.diag([2, -0.5]), np.array([[3, 1], [1, 1]])
SADDLE = fl.Model(lambda x: x @ HESSIAN @ x / 2, lambda x: METRIC, coordinates=["x", "y"], name="saddle")
POLAR = fl.Chart(
    "polar",
    ["radius", "angle"],
    to_weights=lambda y: [y[0] * np.cos(y[1]), y[0] * np.sin(y[1])],
    from_weights=lambda x: [np.hypot(x[0], x[1]), np.arctan2(x[1], x[0])],
)
POINT, NEAR_SADDLE, DURATION = np.array([0.8, 1.2]), np.array([1, 0.1]), 3
# Each flow, and the matrix M of its equation ξ̇ = −M⁻¹Hξ.
AT_SADDLE = {
    "plain": (fl.Plain(), np.eye(2)),
    "natural": (fl.Natural(), METRIC),
    "Newton": (fl.MetricFlow(SADDLE.hessian, "newton"), HESSIAN),
    "saddle-free": (fl.AbsHessian(), abs(HESSIAN)),
}

TARGET, FIRST, LAST = 0.9, 1e-4, 0.89
COIN = fl.Model(
    loss=lambda p: -0.9 * np.log(p[0]) - 0.1 * np.log(1 - p[0]),
    metric=lambda p: [[1 / (p[0] * (1 - p[0]))]],
    coordinates=["p"],
    name="coin",
)
LOGIT = fl.Chart("logit", ["theta"], lambda y: 1 / (1 + np.exp(-y)), lambda p: np.log(p / (1 - p)))
# Each flow, and its exponent k.
ON_COIN = {
    "natural_p": (fl.Natural(), 0),
    "natural_logit": (fl.Natural(defined_in=LOGIT), 0),
    "plain_p": (fl.Plain(), -1),
    "plain_logit": (fl.Plain(defined_in=LOGIT), 1),
}

TERMS = (
    *kit.terms.GENERAL,
    kit.Term("Logit", r"The logarithm of the odds, $\ln(p/(1 - p))$."),
    kit.Term(
        "Vector and covector",
        "Under a change of coordinates with the Jacobian matrix $J$, a vector is multiplied by $J$, and a "
        "covector by the inverse of its transpose, $J^{-T}$.",
        ["covector"],
    ),
    kit.Term(
        "Newton's and the saddle-free flow",
        "The flows that use $H$ in place of $G$, and $H$ with each eigenvalue replaced by its size.",
        ["Newton", "saddle-free"],
    ),
)


def arrival(p: np.ndarray | float, k: int) -> np.ndarray:
    """The time at which the coin's flow reaches p."""

    def clock(p: np.ndarray | float) -> np.ndarray:
        q, gap = TARGET, TARGET - p
        if k == -1:
            return gap**2 / 2 - (2 * q - 1) * gap - q * (1 - q) * np.log(gap)
        if k == 1:
            return np.log(p) / q + np.log(1 - p) / (1 - q) - np.log(gap) / (q * (1 - q))
        return -np.log(gap)

    return clock(p) - clock(FIRST)


def unit_step(angle: np.ndarray | float) -> np.ndarray:
    step = np.array([np.cos(angle), np.sin(angle)])
    return step / np.sqrt(np.einsum("i...,ij,j...->...", step, METRIC, step))


def compute(out: kit.Output) -> None:
    def change(angle: float) -> float:
        """The loss is quadratic, so this central difference is its slope."""
        return (SADDLE.loss(POINT + unit_step(angle)) - SADDLE.loss(POINT - unit_step(angle))) / 2

    best, gradient = minimize_scalar(change, (0, 2, 4), tol=1e-10), SADDLE.gradient(POINT)
    natural = fl.velocity(SADDLE, "natural", POINT)
    out.save(
        "direction",
        gradient=gradient,
        natural=natural,
        best_angle=best.x,
        best_fall=-best.fun,
        plain_fall=-change(np.arctan2(-gradient[1], -gradient[0])),
        polar_gradient=SADDLE.gradient(POINT, POLAR),
        polar_natural=-np.linalg.solve(SADDLE.fisher(POINT, POLAR), SADDLE.gradient(POINT, POLAR)),
    )

    size, loss = 1e-6, SADDLE.loss(POINT)
    falls = [(loss - SADDLE.loss(POINT - size * step)) / size for step in (loss, gradient)]
    out.save("rule", size=size, without_gradient=falls[0], with_gradient=falls[1])

    steps = {name: fl.velocity(SADDLE, flow, NEAR_SADDLE) for name, (flow, _) in AT_SADDLE.items()}
    out.save("saddle_steps", **steps)
    for name, (flow, _) in AT_SADDLE.items():
        fl.integrate(SADDLE, flow, NEAR_SADDLE, DURATION, digits=DIGITS).save(out.path(f"saddle_{name}"))
    nearly_there = fl.Event(lambda t, p: p[0] - LAST)
    for name, (flow, _) in ON_COIN.items():
        run = fl.integrate(
            COIN, flow, [FIRST], 100, digits=DIGITS, chart=flow.defined_in, events=nearly_there
        )
        run.save(out.path(name))


def direction(stored: kit.Stored) -> tuple[list[kit.Claim], list[kit.Claim], float]:
    """The claims on the steepest step and on polar coordinates, and the plain step's share of the fall."""
    found = stored.load("direction")
    g, natural = found["gradient"], found["natural"]
    steepest, share = g @ np.linalg.solve(METRIC, g), found["plain_fall"] / found["best_fall"]
    (x, y), radius = POINT, np.hypot(*POINT)
    jacobian = np.array([[x / radius, y / radius], [-y / radius**2, x / radius**2]])

    def polar(name: str, carried: np.ndarray, key: str, expected: bool = True) -> kit.Claim:
        gap = np.linalg.norm(found[key] - carried)
        return kit.at_most(f"in polar coordinates: {name}", ROUNDING, gap, expected=expected)

    # A search finds the place of a minimum to the square root of the rounding.
    angle = np.arctan2(natural[1], natural[0])
    claims = [
        kit.close(
            "angle of the steepest step, against −G⁻¹∇L", angle, found["best_angle"], atol=ROUNDING**0.5
        ),
        kit.close(
            r"the fall of the loss in that step, against $\sqrt{\nabla L^TG^{-1}\nabla L}$",
            np.sqrt(steepest),
            found["best_fall"],
            rtol=ROUNDING,
        ),
        kit.close(
            "the plain direction's share of that fall, squared",
            (g @ g) ** 2 / (g @ METRIC @ g * steepest),
            share**2,
            rtol=ROUNDING,
        ),
    ]
    in_polar = [
        polar(
            "the distance of the new G⁻¹∇L from J times the old, as for a vector",
            jacobian @ natural,
            "polar_natural",
        ),
        polar(
            "the distance of the new ∇L from $J^{-T}$ times the old, as for a covector",
            np.linalg.solve(jacobian.T, g),
            "polar_gradient",
        ),
        polar(
            "the distance of the new ∇L from J times the old, if it were a vector",
            jacobian @ g,
            "polar_gradient",
            expected=False,
        ),
    ]

    return claims, in_polar, share


def coin(stored: kit.Stored) -> tuple[list[kit.Claim], dict[str, float]]:
    """The claims about the coin, and the time that each flow takes."""
    claims, times = [], {}
    for name, (_, k) in ON_COIN.items():
        run, label = fl.load(stored.path(name)), name.replace("_", " in ")
        times[name] = run.end.t
        claim = f"coin, {label}: time to reach p = {LAST}"
        claims.append(kit.close(claim, arrival(LAST, k), run.end.t, rtol=10**-DIGITS))
    return claims, times


def saddle_paths(stored: kit.Stored, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A flow's path from near the saddle, and its closed form."""
    t, (_, matrix) = np.linspace(0, DURATION, 31), AT_SADDLE[name]
    theory = expm(-t[:, None, None] * np.linalg.solve(matrix, HESSIAN)) @ NEAR_SADDLE
    return fl.load(stored.path(f"saddle_{name}")).at(t), theory


def saddle(stored: kit.Stored) -> list[kit.Claim]:
    claims = []
    for name in AT_SADDLE:
        path, theory = saddle_paths(stored, name)
        error, leaves = (abs(path - theory) / np.maximum(abs(theory), 1)).max(), name != "Newton"
        claims += [
            kit.at_most(f"saddle, {name}: distance from the closed form", 10**-DIGITS, error),
            kit.equal(f"saddle, {name}: ends below the saddle", leaves, path[-1] @ HESSIAN @ path[-1] < 0),
        ]

    steps = stored.load("saddle_steps")
    for name, where, goal in (("Newton", "the saddle", 0), ("saddle-free", "(0, 2y)", [0, 2] * NEAR_SADDLE)):
        miss = np.linalg.norm(NEAR_SADDLE + steps[name] - goal)
        claims.append(kit.at_most(f"one {name} step: distance from {where}", ROUNDING, miss))
    return claims


def missing_gradient(stored: kit.Stored) -> kit.Misprint:
    rule, g = stored.load("rule"), stored.load("direction")["gradient"]
    name, neglected = "fall of the loss in one step, over the gain", rule["size"] * abs(HESSIAN).max()
    return kit.Misprint(
        "(12.14)",
        r"the learning rule without its $\nabla$",
        r"with $\nabla$, so that a small step lowers $L$ by $\eta|\nabla L|^2$",
        kit.close(f"{name}, without ∇", g @ g, rule["without_gradient"], rtol=neglected, expected=False),
        kit.close(name, g @ g, rule["with_gradient"], rtol=neglected),
    )


def draw_direction(stored: kit.Stored, axes: Axes) -> None:
    found = stored.load("direction")
    g, natural = found["gradient"], found["natural"]
    axes.plot(*unit_step(np.linspace(0, 2 * np.pi, 300)), color="0.6", linewidth=1, label="$a^T G a = 1$")
    for name, (dx, dy) in (("plain", -g), ("natural", natural)):
        axes.plot(*np.outer(unit_step(np.arctan2(dy, dx)), [0, 1]), "o-", markevery=[1], label=name)
    best = unit_step(found["best_angle"])
    axes.plot(*best, "kx", markersize=8, label="steepest, by search")
    axes.axline(tuple(best), slope=-g[0] / g[1], **kit.THEORY, label="equal loss")
    axes.set(xlabel="step in $x$", ylabel="step in $y$", aspect="equal", xlim=(-1, 2.4), ylim=(-1.4, 2))


def draw_coin(stored: kit.Stored, axes: Axes) -> None:
    for (name, (_, k)), colour, marker in zip(ON_COIN.items(), (1, 4, 0, 2), "ox^s", strict=True):
        run, label = fl.load(stored.path(name)), name.replace("_", " in ")
        t = np.geomspace(1e-4, run.end.t, 28)
        path = expit(run.at(t, "logit")) if name.endswith("logit") else run.at(t)
        axes.semilogx(t, path, marker, color=kit.COLOURS[colour], mfc="none", label=label)
        p = np.geomspace(2 * FIRST, LAST, 600)
        axes.plot(arrival(p, k), p, **kit.THEORY, label="closed forms" if k == 1 else None)
    axes.set(xlabel="time $t$", ylabel="probability $p$", xlim=(1e-4, 100), ylim=(-0.03, 1))


def draw_saddle(stored: kit.Stored, axes: Axes) -> None:
    for name, marker in zip(AT_SADDLE, kit.MARKERS, strict=False):
        path, theory = saddle_paths(stored, name)
        axes.plot(*path.T, marker, markersize=3, label=name)
        axes.plot(*theory.T, **kit.THEORY)
    axes.plot(0, 0, "k+", markersize=9, label="saddle")
    axes.set(xlabel="$x$", ylabel="$y$", xlim=(-0.2, 1.05), ylim=(-0.1, 2.2))


def draw(stored: kit.Stored) -> kit.Plate:
    figure, panels = kit.panels(1, 3, height=3.1)
    draw_direction(stored, panels[0])
    draw_coin(stored, panels[1])
    draw_saddle(stored, panels[2])
    for axes in panels:
        axes.legend()
    caption = (
        "(a) Among the steps of unit length in G, the natural one touches the lowest line of equal loss. "
        "(b) The coin's natural flow is one curve in both charts; its plain flow is two. (c) Four flows from "
        "(1, 0.1), over their closed forms. Only Newton's goes to the saddle."
    )
    return kit.Plate("steepest", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    (at_point, in_polar, share), (on_coin, times) = direction(stored), coin(stored)
    misprint = missing_gradient(stored)
    plate = draw(stored).with_claims(
        a=at_point, b=on_coin, c=saddle(stored), not_drawn=[*in_polar, *misprint.claims]
    )
    return kit.Findings(
        answer="Yes. If the metric measures the length of a step, no direction lowers the loss faster than "
        "the natural gradient, whatever the coordinates. Unlike Newton's method, it is not drawn to "
        "a saddle.\n\n"
        f"A search finds the steepest step along −G⁻¹∇L; the plain direction gets {share:.0%} of its "
        f"fall. G⁻¹∇L changes charts as a vector and ∇L as a covector, so the coin's natural flow takes "
        f"{times['natural_p']:.4f} in p and {times['natural_logit']:.4f} in the logit, and its plain flow "
        f"{times['plain_p']:.2f} and {times['plain_logit']:.1f}. Newton's method is drawn to a saddle; the "
        "plain, natural and saddle-free flows leave it.",
        figures=[plate],
        misprints=[misprint],
        terms=TERMS,
    )


if __name__ == "__main__":
    kit.run_script(__file__)
