"""Mirror descent and the natural gradient.

Is a mirror step a natural gradient step, and does it depend on the chart?

The model is a coin that shows heads with the probability p. Its weight is the logit θ = ln(p/(1 − p)). The
potential is ψ = log(1 + exp θ), the metric G = ψ″ and the loss f = ψ − 0.9 θ. For the step size ε, a mirror
step moves ψ′ by −εf′ and maps back to θ, and a natural step moves θ by −εf′/G.

Both are then repeated n times, up to the time nε = 1, in three charts θ = h(τ), with the potential ψ(h(τ))
and the metric G h′². The charts are the logit itself, the affine θ = 1 + 2.5τ and the curved θ = τ + 0.3τ².
The limit of small mirror steps is the flow whose metric is the potential's Hessian in τ. It is integrated,
and found again by quadrature.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import expit, logit

import flowlab as fl
from studies import _kit as kit

TARGET, START, DURATION = 0.9, -0.5, 1.0
ROOT_TOLERANCE, DIGITS = 1e-15, 10

POTENTIAL = fl.Model(lambda theta: np.log(1 + np.exp(theta[0])))
COIN = fl.Model(lambda theta: POTENTIAL.loss(theta) - TARGET * theta[0], name="coin")

TERMS = (
    *kit.terms.GENERAL,
    kit.Term(
        "Mirror descent",
        "Gradient descent that takes its steps in the dual coordinates of a convex potential, which are the "
        "potential's slopes.",
        ["mirror"],
    ),
    kit.Term("Hessian $H$", "The matrix of a function's second derivatives.", ["Hessian"]),
)


def metric(theta: float) -> float:
    return expit(theta) * expit(-theta)


def slope(theta: float) -> float:
    return expit(theta) - TARGET


@dataclass(frozen=True)
class Chart:
    """θ = h(τ) = shift + scale · τ + bend · τ², which rises for τ > −1.6 in every chart used here."""

    shift: float = 0.0
    scale: float = 1.0
    bend: float = 0.0

    def theta(self, tau: float) -> float:
        return self.shift + self.scale * tau + self.bend * tau**2

    def stretch(self, tau: float) -> float:
        return self.scale + 2 * self.bend * tau

    def tau(self, theta: float) -> float:
        rise = theta - self.shift
        return 2 * rise / (self.scale + np.sqrt(self.scale**2 + 4 * self.bend * rise))

    def dual(self, tau: float) -> float:
        return expit(self.theta(tau)) * self.stretch(tau)

    def gradient(self, tau: float) -> float:
        return slope(self.theta(tau)) * self.stretch(tau)

    def metric(self, tau: float) -> float:
        return metric(self.theta(tau)) * self.stretch(tau) ** 2

    def mirror_step(self, tau: float, step: float) -> float:
        goal = self.dual(tau) - step * self.gradient(tau)
        return brentq(lambda new: self.dual(new) - goal, -1.6, 10, xtol=ROOT_TOLERANCE)

    def natural_step(self, tau: float, step: float) -> float:
        return tau - step * self.gradient(tau) / self.metric(tau)

    def mirror_flow(self) -> fl.MetricFlow:
        chart = fl.Chart("tau", ["tau"], lambda y: [self.theta(y[0])], lambda x: [self.tau(x[0])])
        return fl.MetricFlow(lambda y: POTENTIAL.hessian(chart.to_weights(y), chart), defined_in=chart)

    def mirror_flow_end(self) -> float:
        """The coin's probability at the mirror flow's end, by quadrature. Its metric is G h′² + ψ′h″."""

        def slowness(tau: float) -> float:
            return -(self.metric(tau) + 2 * self.bend * expit(self.theta(tau))) / self.gradient(tau)

        start, nearly_there = self.tau(START), self.tau(logit(TARGET - 0.01))
        end = brentq(lambda tau: quad(slowness, start, tau, epsabs=1e-13)[0] - DURATION, start, nearly_there)
        return expit(self.theta(end))


CHARTS = {"logit": Chart(), "affine": Chart(shift=1, scale=2.5), "curved": Chart(bend=0.3)}
RULES = {"mirror": Chart.mirror_step, "natural": Chart.natural_step}


def descend(rule: str, chart: Chart, steps: int) -> np.ndarray:
    """The coin's probability after each step."""
    path = [chart.tau(START)]
    for _ in range(steps):
        path.append(RULES[rule](chart, path[-1], DURATION / steps))
    return expit([chart.theta(tau) for tau in path])


def compute(out: kit.Output) -> None:
    sizes, plain = np.geomspace(1e-4, 0.3, 15), CHARTS["logit"]
    gaps = [plain.mirror_step(START, size) - plain.natural_step(START, size) for size in sizes]
    out.save("one_step", size=sizes, gap=gaps)

    counts = 2 ** np.arange(3, out.choose(quick=10, full=13))
    for rule in RULES:
        paths = {name: [descend(rule, chart, n) for n in counts.tolist()] for name, chart in CHARTS.items()}
        ends = {f"{name}_ends": [path[-1] for path in paths[name]] for name in CHARTS}
        out.save(rule, size=DURATION / counts, **ends, **{name: paths[name][-1] for name in CHARTS})
    out.save("limit", curved=CHARTS["curved"].mirror_flow_end())
    for name, chart in CHARTS.items():
        run = fl.integrate(COIN, chart.mirror_flow(), [START], DURATION, digits=DIGITS, chart="weights")
        run.save(out.path(f"flow_{name}"))


def flow(t: float | np.ndarray) -> np.ndarray:
    return TARGET + (expit(START) - TARGET) * np.exp(-t)


def draw(
    one_step: kit.Table, second_order: float, mirror: kit.Table, natural: kit.Table, curved: fl.Trajectory
) -> kit.Plate:
    size, gap = one_step["size"], one_step["gap"]
    figure, (steps, paths, charts_apart) = kit.panels(1, 3)
    steps.loglog(size, -gap, "o", label="measured")
    steps.loglog(size, -second_order * size**2, **kit.THEORY, label=r"$\varepsilon^2 G' f'^2 / 2G^3$")
    steps.set(xlabel=r"step $\varepsilon$", ylabel="natural step − mirror step")
    t = np.linspace(0, DURATION, len(mirror["logit"]))
    paths.plot(t, mirror["curved"], label="mirror, curved chart")
    paths.plot(t, natural["curved"], linewidth=4, alpha=0.6, label="natural, curved chart")
    paths.plot(t, mirror["affine"], label="mirror, affine chart")
    paths.plot(t, flow(t), **kit.THEORY, label="continuous flows")
    coarse = np.linspace(0, DURATION)
    paths.plot(coarse, expit(curved.at(coarse)), **kit.THEORY)
    paths.set(xlabel=r"time $n\varepsilon$", ylabel="probability $p$")
    for rule, run in (("mirror", mirror), ("natural", natural)):
        charts_apart.loglog(run["size"], abs(run["curved_ends"] - run["logit_ends"]), "o-", label=rule)
    charts_apart.set(xlabel=r"step $\varepsilon$", ylabel="effect of the curved chart on $p(1)$")
    for axes in figure.axes:
        axes.legend()
    caption = (
        "(a) One mirror step and one natural step differ at second order. (b) Many small steps, in the "
        "charts θ = 1 + 2.5τ and θ = τ + 0.3τ². (c) As the step shrinks, only the natural gradient forgets "
        "the chart."
    )
    return kit.Plate("mirror", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    one_step, mirror, natural = (stored.load(name) for name in ("one_step", "mirror", "natural"))
    size, gap = one_step["size"], one_step["gap"]
    metric_slope = metric(START) * (1 - 2 * expit(START))
    second_order = -metric_slope * slope(START) ** 2 / (2 * metric(START) ** 3)

    def limit(ends: np.ndarray) -> float:
        """Extrapolate to a step of zero. Halving the step halves the error, so only terms in ε² remain."""
        return 2 * ends[-1] - ends[-2]

    # Successive orders differ by about ε f′/G, the natural step. The coefficients are of order one.
    speed = abs(slope(START)) / metric(START)
    first_neglected = size[0] * speed**3
    second_neglected = (mirror["size"][-2] * speed) ** 2
    coefficient, curved_end = gap[0] / size[0] ** 2, limit(mirror["curved_ends"])
    name = "(mirror step − natural step) / ε²"
    step_row = kit.Misprint(
        "(12.61)–(12.62)",
        r"a mirror step is $-\varepsilon f'/G$",
        r"$-\varepsilon f'/G - \varepsilon^2 G'(f')^2/(2G^3) + O(\varepsilon^3)$",
        kit.close(f"{name}, if they were equal", 0, coefficient, atol=first_neglected, expected=False),
        kit.close(name, second_order, coefficient, atol=first_neglected),
    )
    name = "mirror flow in the curved chart: p at t = 1"
    chart_row = kit.Misprint(
        "§12.1.6",
        "mirror descent is the same in every chart",
        r"in affine charts only: the potential's Hessian has the extra term $\psi'h''$",
        kit.close(f"{name}, if invariant", flow(DURATION), curved_end, atol=second_neglected, expected=False),
        kit.close(name, stored.load("limit")["curved"], curved_end, atol=second_neglected),
    )
    order = kit.fit_power_law(size[:3], -gap[:3]).slope
    rounding = 10 * ROOT_TOLERANCE * len(mirror["logit"])
    affine_gap = np.abs(mirror["affine"] - mirror["logit"]).max()
    of_order = kit.close(
        "the power of ε in the gap between the steps", 2, order, atol=size[2] * speed**3 / -second_order
    )
    claims = [
        kit.at_most("mirror descent: largest change in p under an affine chart", rounding, affine_gap),
    ]
    for rule, run, charts in (("mirror", mirror, ["logit"]), ("natural", natural, list(CHARTS))):
        for chart in charts:
            name = f"{rule} flow in the {chart} chart: p at t = 1"
            claims.append(kit.close(name, flow(DURATION), limit(run[f"{chart}_ends"]), atol=second_neglected))
    flows = {chart: fl.load(stored.path(f"flow_{chart}")) for chart in CHARTS}
    for chart, solved in flows.items():
        name = f"continuous mirror flow in the {chart} chart: p at t = 1"
        predicted = stored.load("limit")["curved"] if chart == "curved" else flow(DURATION)
        claims.append(kit.close(name, predicted, expit(solved.y[-1, 0]), atol=10**-DIGITS))

    return kit.Findings(
        answer="The two methods agree when the steps are small. But a curved change of coordinates alters "
        "the path of mirror descent, and leaves that of the natural gradient alone.\n\n"
        f"A mirror step is a natural step to first order: the two differ by {abs(coefficient):.3f} "
        "ε², and in the limit they give one flow. An affine chart changes mirror descent by "
        f"{affine_gap:.0e}, which is rounding. A curved chart moves p(1) from {flow(DURATION):.4f} to "
        f"{curved_end:.4f}, however small the step, while the natural flow stays where it was.",
        figures=[
            draw(one_step, second_order, mirror, natural, flows["curved"]).with_claims(
                a=[*step_row.claims, of_order], bc=[*chart_row.claims, *claims]
            )
        ],
        terms=TERMS,
        misprints=[step_row, chart_row],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
