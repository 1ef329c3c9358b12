"""Leaving the plateau under noise.

The plain flow stays on the stable segment for ever. Does on-line learning leave it, and how does the time
that it takes depend on the gain η?

Chains of stochastic gradient descent (SGD) start on the stable segment, and see one fresh example a step.
Time t is η times the steps. The theory has no fitted constant. Near the segment the weights have the
covariance ηΣ, where HΣ + ΣH = C and C is the covariance of one example's gradient. That costs the loss ½η
tr(HΣ), and H changes along the segment, so z drifts at the rate −η tr(Σ dH/dz)/r². The measured z is that of
the nearest point on the segment, (v₁ − v₂)/r with the plateau's r.

A chain has escaped when its loss is half the plateau's. The law is fitted by maximum likelihood to log-normal
escape times whose relative spread goes as √η. Chains that have not escaped by a common last step are
censored.
"""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy import stats
from scipy.linalg import solve_continuous_lyapunov
from scipy.special import erf

import flowlab as fl
from studies import _kit as kit

POS, NEG = fl.Perceptron("pos"), fl.Perceptron("neg")
HALVED = fl.loss_below(0.5, of="plateau")
START = 1.5
FLOW_GAINS, FLOW_TIME = (0.08, 0.04, 0.02, 0.01, 0.005), 10
# Averages are taken after SETTLED, which is three times the slowest relaxation time or more.
SETTLED, WATCHED = 100, 300
THERMAL = [(gain, noise) for noise in (0, 1) for gain in (0.04, 0.02, 0.01, 0.005)]
DRIFT_GAIN, DRIFTS = 0.01, [(POS, 1.2, 0), (POS, 1.5, 0), (POS, 2, 0), (POS, 3, 0), (NEG, 0.3, 0.5)]
RACE = [("sgd", 0.02, 0), ("sgd", 0.16, 0), ("adaptive", 0.005, 1e-4)]
RULE_LABELS = {"sgd": "SGD", "adaptive": "adaptive natural"}

# The lag is of the order of η, so the data must be sharp enough to see it at a small gain.
MEETS_THE_FLOW = kit.expect.within_errors(
    "the mean of u less the flow's, extrapolated to η = 0", 0, resolution=FLOW_GAINS[-2]
)

TERMS = (
    *kit.terms.PERCEPTRON,
    kit.Term(
        "Thermal level",
        "The size at which the noise of single examples keeps $u$ fluctuating about zero.",
        ["thermal"],
    ),
    kit.Term(
        "Censored",
        "Said of a chain that had not escaped when it was stopped. The fit uses only that its time is "
        "longer.",
    ),
    kit.Term(
        "Adaptive natural gradient",
        "On-line natural gradient learning with the book's running estimate of $G^{-1}$.",
        ["adaptive"],
    ),
)


class Theory(NamedTuple):
    """⟨u²⟩, dz/dt and the relative size of what is neglected, each over η; and the slowest decay rate."""

    level: float
    drift: float
    neglected: float
    slowest: float


def linear_theory(model: fl.Perceptron, z: float, noise: float = 0) -> Theory:
    s, _, v1, v2 = model.near_overlap(u=0, z=z).in_chart("weights")
    x = np.linspace(-9, 9, 721)
    unit, slope = erf(s * x / np.sqrt(2)), 2 * x * stats.norm.pdf(s * x)
    error = (v1 + v2) * unit - sum(v * erf(w * x / np.sqrt(2)) for v, w in model.teacher)
    by_weights = np.array([v1 * slope, v2 * slope, unit, unit])
    kicks = by_weights * (error**2 + noise**2) * stats.norm.pdf(x) * (x[1] - x[0]) @ by_weights.T
    before, hessian, after = (model.hessian(model.near_overlap(u=0, z=z + dz)) for dz in (-0.01, 0, 0.01))
    # Nothing kicks along the segment, so any stiffness may be put there to make the equation regular.
    along, u = np.array([0, 0, 1, -1]), np.array([-1, 1, 0, 0])
    spread = solve_continuous_lyapunov(hessian + np.outer(along, along), kicks)
    # H is quadratic in z, so its central difference is exact.
    drift = -np.sum(spread * (after - before) / 0.02) / (v1 + v2) ** 2
    # A step must be short against the stiffest direction, and the thermal loss small against the plateau's.
    _, slowest, _, stiffest = np.linalg.eigvalsh(hessian)
    return Theory(u @ spread @ u, drift, stiffest + np.trace(kicks) / (4 * model.plateau().loss), slowest)


def compute(out: kit.Output) -> None:
    def train(
        name: str,
        model: fl.Perceptron,
        start: fl.Point,
        rule: str = "sgd",
        *,
        gain: float,
        steps: int,
        chains: int,
        rows: int | np.ndarray,
        noise: float = 0,
        damping: float = 0,
        until_halved: bool = False,
        check_every: int = 20,
    ) -> None:
        seed = int(out.rng(name).integers(2**63))
        fl.train(
            model,
            rule,
            start,
            gain=gain,
            steps=steps,
            chains=chains,
            rows=rows,
            noise=noise,
            damping=damping,
            events=[HALVED] if until_halved else [],
            check_every=check_every,
            seed=seed,
        ).save(out.path(name))

    start = POS.near_overlap(u=0.5, z=0.3)
    fl.integrate(POS, "plain", start, t_end=FLOW_TIME, digits=8).save(out.path("flow"))
    for k, gain in enumerate(FLOW_GAINS):
        train(f"mean_{k}", POS, start, gain=gain, steps=round(FLOW_TIME / gain), chains=8000, rows=1)

    watched: list[tuple[str, fl.Perceptron, float, float, float]] = [
        (f"thermal_{k}", POS, START, gain, noise) for k, (gain, noise) in enumerate(THERMAL)
    ]
    watched += [(f"drift_{k}", model, z, DRIFT_GAIN, noise) for k, (model, z, noise) in enumerate(DRIFTS)]
    for name, model, z, gain, noise in watched:
        rows, chains = np.linspace(SETTLED, WATCHED, 41) / gain, out.choose(quick=120, full=300)
        start, steps = model.near_overlap(u=0, z=z), round(WATCHED / gain)
        train(name, model, start, gain=gain, steps=steps, noise=noise, chains=chains, rows=rows)
    start = NEG.near_overlap(u=0, z=0.9)
    train("inward", NEG, start, gain=0.02, steps=200_000, noise=1, chains=8, rows=100, until_halved=True)

    segment = np.linspace(1 + 1e-6, START, 11)
    out.save("theory", z=segment, drift=[linear_theory(POS, z).drift for z in segment])
    gains = out.choose(quick=np.geomspace(0.04, 0.01, 5), full=np.geomspace(0.04, 0.005, 7))
    out.save("escapes", gains=gains)
    # Enough for only some of the slowest chains.
    steps, chains = out.choose(quick=(800_000, 10), full=(3_150_000, 40))
    start = POS.near_overlap(u=0.01, z=START)
    for k, gain in enumerate(gains):
        rows = np.linspace(0, min(steps, 90 / gain**2), 91)
        train(
            f"escape_{k}",
            POS,
            start,
            gain=gain,
            steps=steps,
            chains=chains,
            rows=rows,
            until_halved=True,
            check_every=100,
        )

    with warnings.catch_warnings(action="ignore", category=fl.FlowWarning):  # failures are counted
        for k, (rule, gain, damping) in enumerate(RACE):
            steps, chains = (400_000, 8) if k == 0 else (30_000, 30)
            chains *= out.choose(quick=1, full=8)
            rows = np.geomspace(1, steps, 150)
            train(
                f"race_{k}",
                POS,
                start,
                rule,
                gain=gain,
                steps=steps,
                chains=chains,
                rows=rows,
                noise=0.1,
                damping=damping,
            )


def weighted_fit(x: np.ndarray, y: list[kit.Estimate], degree: int) -> list[kit.Estimate]:
    """A polynomial's coefficients, the constant first."""
    values, errors = np.transpose(y)
    found, covariance = np.polyfit(x, values, degree, w=1 / errors, cov="unscaled")
    return [*map(kit.Estimate, found, np.sqrt(np.diag(covariance)))][::-1]


def power_claim(
    name: str, power: float, gains: np.ndarray, y: list[kit.Estimate], neglected: float
) -> kit.Claim:
    """Claim that |y| goes as this power of η and not as √η, up to a relative error of η · `neglected`."""
    logs = [kit.Estimate(np.log(abs(value)), error / abs(value)) for value, error in y]
    bias = max(gains) * neglected / np.ptp(np.log(gains))
    return kit.within_errors(name, power, weighted_fit(np.log(gains), logs, 1)[1], bias=bias, rival=1 / 2)


def censored_line(x: np.ndarray, y: np.ndarray, scale: np.ndarray, is_seen: np.ndarray) -> list[kit.Estimate]:
    """a and b in y = a + bx + σ · scale · N(0, 1), where y is only a lower bound unless `is_seen`."""
    # In p = (a, b, 1)/σ the log-likelihood is concave, and Newton's method finds its maximum.
    rows = np.column_stack([-np.ones_like(x), -x, y]) / scale[:, None]
    p = np.array([*np.polyfit(x[is_seen], y[is_seen], 1)[::-1], 1])
    p /= np.std(rows[is_seen] @ p)
    for _ in range(30):
        deviation = rows @ p
        hazard = np.exp(stats.norm.logpdf(deviation) - stats.norm.logsf(deviation))
        score = -np.where(is_seen, deviation, hazard) @ rows + [0, 0, is_seen.sum() / p[2]]
        information = rows.T * np.where(is_seen, 1, hazard * (hazard - deviation)) @ rows
        information[2, 2] += is_seen.sum() / p[2] ** 2
        p += np.linalg.solve(information, score)
    by_p = np.column_stack([np.eye(2), -p[:2] / p[2]]) / p[2]
    return [*map(kit.Estimate, p[:2] / p[2], np.sqrt(np.diag(by_p @ np.linalg.solve(information, by_p.T))))]


def foot(run: fl.Training) -> np.ndarray:
    """z at the nearest point of the segment."""
    return run.in_chart("weights") @ [0, 0, 1, -1] / run.model.plateau().r


def dots(axes: Axes, x: object, y: list[kit.Estimate], label: str, k: int = 0) -> None:
    values, errors = np.transpose(y)
    axes.errorbar(np.array(x), values, errors, fmt=kit.MARKERS[k], color=kit.COLOURS[k], lw=1, label=label)


def against_the_flow(stored: kit.Stored) -> tuple[list[kit.Estimate], list[kit.Estimate]]:
    """At each gain, the mean and the variance of u less the flow's."""
    flow, gains = fl.load(stored.path("flow")), FLOW_GAINS
    u = flow.in_chart("overlap")[-1, 0]
    gaps = [fl.load(stored.path(f"mean_{k}")).in_chart("overlap")[-1, :, 0] - u for k in range(len(gains))]
    means = [kit.sample_mean(gap) for gap in gaps]
    squares = [kit.sample_mean((gap - gap.mean()) ** 2) for gap in gaps]
    return means, squares


def towards_the_flow(stored: kit.Stored) -> list[kit.Claim]:
    flow, gains, (means, squares) = (
        fl.load(stored.path("flow")),
        np.array(FLOW_GAINS),
        against_the_flow(stored),
    )
    stiffness = flow.model.spectrum(flow.start, of="hessian")[-1]
    limit = weighted_fit(gains, means, 2)[0]
    return [
        MEETS_THE_FLOW(limit),
        power_claim("the mean's lag behind the flow: power of η", 1, gains[:3], means[:3], stiffness),
        power_claim("the variance of u: power of η", 1, gains, squares, stiffness),
    ]


def mean_squares(stored: kit.Stored, noise: int) -> tuple[np.ndarray, list[kit.Estimate]]:
    """The gains, and ⟨u²⟩ at each."""
    gains, places = np.transpose([(gain, k) for k, (gain, size) in enumerate(THERMAL) if size == noise])
    runs = [fl.load(stored.path(f"thermal_{k:.0f}")) for k in places]
    levels = [kit.sample_mean(np.mean(run.in_chart("overlap")[1:, :, 0] ** 2, axis=0)) for run in runs]
    return gains, levels


def thermal_level(stored: kit.Stored) -> list[kit.Claim]:
    claims = []
    for noise in (0, 1):
        gains, levels = mean_squares(stored, noise)
        level, _, neglected, _ = linear_theory(POS, START, noise)
        name, least = f"label noise {noise}: ⟨u²⟩", levels[-1].times(1 / gains[-1])
        claims += [
            kit.within_errors(
                f"{name}/η at η = {gains[-1]}",
                level,
                least,
                bias=level * gains[-1] * neglected,
                resolution=level / 5,
            ),
            power_claim(f"{name}, power of η", 1, gains, levels, neglected),
        ]
    return claims


def drift_rate(stored: kit.Stored, k: int) -> tuple[float, kit.Estimate]:
    """The chains' mean z, and (dz/dt)/η there."""
    run = fl.load(stored.path(f"drift_{k}"))
    z = foot(run)[1:]
    return z.mean(), kit.sample_mean(np.polyfit(run.t[1:, 0], z, 1)[0] / DRIFT_GAIN)


def drift_of_z(stored: kit.Stored) -> list[kit.Claim]:
    claims = []
    for k, (model, start, noise) in enumerate(DRIFTS):
        z, rate = drift_rate(stored, k)
        _, drift, neglected, _ = linear_theory(model, z, noise)
        name = f"{'pos' if model is POS else f'neg, label noise {noise}'}, z = {start}: (dz/dt)/η"
        claims.append(
            kit.within_errors(name, drift, rate, bias=-drift * DRIFT_GAIN * neglected, resolution=-drift / 4)
        )
    return claims


class Escapes:
    """The chains that were left to escape, by gain, and the law that is fitted to their steps."""

    def __init__(self, stored: kit.Stored) -> None:
        self.gains, self.theory = stored.load("escapes")["gains"], stored.load("theory")
        self.runs = [fl.load(stored.path(f"escape_{k}")) for k in range(len(self.gains))]
        self.inward = fl.load(stored.path("inward"))
        self.steps = np.array([run.end.step for run in self.runs])
        self.is_seen = np.array([run.end.reason == "event" for run in self.runs])
        self.scaled = self.steps * self.gains[:, None] ** 2
        self.arrival = np.trapezoid(-1 / self.theory["drift"], self.theory["z"])
        each = self.gains.repeat(self.steps.shape[1])
        self.size, self.power = censored_line(
            -np.log(each), np.log(self.steps.ravel()), np.sqrt(each), self.is_seen.ravel()
        )


def escape(found: Escapes) -> tuple[list[kit.Claim], str]:
    gains, steps, power, arrival, inward = found.gains, found.steps, found.power, found.arrival, found.inward
    # Past the edge u grows at the rate κ(1 − z), and has to rise from its thermal level to about 1.
    level, speed, _, slowest = linear_theory(POS, 1.001)
    delay = np.sqrt(gains * np.log(level * gains) / (slowest / 0.001 * speed))
    bias = np.log(1 + delay[0] / arrival) / np.ptp(np.log(gains))
    variation = stats.variation(steps[0], ddof=1)
    spread = kit.Estimate(variation, variation / np.sqrt(2 * (steps.shape[1] - 1)))
    claims = [
        kit.within_errors("steps to escape: power of 1/η", 2, power, bias=bias, resolution=1 / 4),
        kit.between(
            f"η² × steps to escape at η = {gains[2]:.2g}, from reaching the edge to growing past it",
            arrival,
            arrival + delay[2],
            kit.sample_mean(found.scaled[2]),
        ),
        # For a random walk's first passage it would be of order 1.
        kit.at_most("the escape time's relative spread, at the largest gain", 0.1, spread),
        kit.equal("neg: chains that escape", 0, np.sum(inward.end.reason == "event")),
        kit.at_most("neg: z at the end, from 0.9", 0.45, kit.sample_mean(foot(inward)[-1])),
    ]

    low, high = stats.norm.interval(0.95, *power)
    return claims, (
        f"From z = {START} on pos, and for η from {gains[-1]:g} to {gains[0]:g}, escape takes "
        rf"${np.exp(found.size.value):.0f}\,\eta^{{-p}}$ steps with p = {power.value:.3f} (95 % interval "
        f"{low:.3f} to {high:.3f}; {np.sum(~found.is_seen)} of {steps.size} chains censored). The drift to "
        f"the edge alone takes {arrival:.1f}/η² steps, so p tends to 2: the rest is the growth of u past "
        "the edge, whose share falls with η."
    )


def racers(stored: kit.Stored) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each rule's steps and losses. A chain that has failed counts as worse than any other."""
    runs = [fl.load(stored.path(f"race_{k}")) for k in range(len(RACE))]
    return [(run.step, np.nan_to_num(run.loss, nan=1e3)) for run in runs]


def race(stored: kit.Stored) -> tuple[list[kit.Claim], str]:
    half, escapes, floors = POS.plateau().loss / 2, [], []
    for step, loss in racers(stored):
        floors.append(np.median(np.median(loss[-5:], axis=1)))
        escapes.append(np.where(loss < half, step[:, None], np.inf).min(axis=0))
    slow, hot, adaptive = (float(f"{np.median(steps):.2g}") for steps in escapes)
    name = f"share of adaptive chains that escape in a twentieth of the steps of SGD at η = {RACE[0][1]}"
    return [kit.at_least(name, 0.5, kit.sample_mean(escapes[2] < slow / 20))], (
        f"The adaptive natural gradient escapes in about {adaptive:,.0f} steps at η = {RACE[2][1]}, and "
        f"settles at a loss of {floors[2]:.0e}. SGD takes {slow:,.0f} steps at η = {RACE[0][1]}, and "
        f"{hot:,.0f} at η = {RACE[1][1]}, where its loss stays at {floors[1]:.2f}."
    )


def draw_lag(stored: kit.Stored, axes: Axes) -> None:
    gains, (means, squares) = np.array(FLOW_GAINS), against_the_flow(stored)
    dots(axes, gains, [mean.times(-1) for mean in means], "the mean's lag")
    dots(axes, gains, squares, "the variance", 1)
    axes.plot(gains, gains * -means[1].value / gains[1], **kit.THEORY, label=r"$\propto\eta$")
    axes.set(
        xscale="log",
        yscale="log",
        xlabel=r"gain $\eta$",
        ylabel=f"$u$ against the flow's, at $t$ = {FLOW_TIME}",
    )


def draw_thermal(stored: kit.Stored, axes: Axes) -> None:
    for noise in (0, 1):
        (gains, levels), level = mean_squares(stored, noise), linear_theory(POS, START, noise).level
        dots(axes, gains, levels, f"label noise {noise}", noise)
        axes.plot(gains, level * gains, **kit.THEORY, label="theory" if noise else None)
    axes.set(xscale="log", yscale="log", xlabel=r"gain $\eta$", ylabel=r"$\langle u^2\rangle$")


def draw_drift(stored: kit.Stored, axes: Axes) -> None:
    measured = [drift_rate(stored, k) for k in range(len(DRIFTS))]
    for k, (name, model, noise, points, span) in enumerate(
        [
            ("pos", POS, 0, measured[:-1], (1.01, 3.1)),
            ("neg, label noise 0.5", NEG, 0.5, measured[-1:], (0, 0.99)),
        ]
    ):
        dots(axes, [place for place, _ in points], [rate for _, rate in points], name, k)
        grid = np.linspace(*span, 7)
        drifts = [linear_theory(model, place, noise).drift for place in grid]
        axes.plot(grid, drifts, **kit.THEORY, label="theory" if k else None)
    axes.set(xlabel="$z$", ylabel=r"$(dz/dt)/\eta$")


def draw_escapes(found: Escapes, paths: Axes, law: Axes) -> None:
    gains, runs, inward, theory = found.gains, found.runs, found.inward, found.theory
    each, scaled, is_seen = np.broadcast_to(gains[:, None], found.steps.shape), found.scaled, found.is_seen
    for k, colour in ((0, kit.COLOURS[0]), (-1, kit.COLOURS[2])):
        paths.plot(runs[k].t * gains[k], foot(runs[k]), color=colour, lw=0.5)[0].set_label(
            f"pos, $\\eta$ = {gains[k]:g}"
        )
    paths.plot(inward.t * 0.02, foot(inward), color=kit.COLOURS[1], lw=0.5)[0].set_label("neg, label noise 1")
    times = [np.trapezoid(-1 / theory["drift"][k:], theory["z"][k:]) for k in range(len(theory["z"]))]
    paths.plot(times, theory["z"], **kit.THEORY, label="theory")
    paths.axhline(1, color="0.6", lw=0.7, zorder=0)
    paths.set(xlabel=r"$\eta^2\times$ steps", ylabel="$z$", ylim=(-0.15, None))
    law.plot(each[is_seen], scaled[is_seen], "o", mfc="none", mew=0.6, label="escaped")
    law.plot(each[~is_seen], scaled[~is_seen], "^", label=f"censored ({np.sum(~is_seen)})")
    law.plot(
        gains,
        np.exp(found.size.value) * gains ** (2 - found.power.value),
        color=kit.COLOURS[2],
        label="fitted power",
    )
    law.axhline(found.arrival, **kit.THEORY, label="theory: reaches the edge")
    law.set(xscale="log", xlabel=r"gain $\eta$", ylabel=r"$\eta^2\times$ steps to escape")


def draw_race(stored: kit.Stored, axes: Axes) -> None:
    for (rule, gain, _), (step, loss), colour in zip(RACE, racers(stored), kit.COLOURS, strict=False):
        low, middle, high = np.quantile(loss[1:], [0.25, 0.5, 0.75], axis=1)
        axes.loglog(step[1:], middle, color=colour, label=f"{RULE_LABELS[rule]}, $\\eta$ = {gain}")
        axes.fill_between(step[1:], low, high, color=colour, alpha=0.25, lw=0)
    axes.set(xlabel="steps", ylabel="loss")


def draw(stored: kit.Stored, escapes: Escapes) -> list[kit.Plate]:
    (near, first), (far, second) = kit.panels(1, 3, height=3), kit.panels(1, 3, height=3)
    draw_lag(stored, first[0])
    draw_thermal(stored, first[1])
    draw_drift(stored, first[2])
    draw_escapes(escapes, *second[:2])
    draw_race(stored, second[2])
    for axes in first + second:
        axes.legend()
    second[0].legend(loc="lower left")
    for axes in (first[0], first[1], second[1]):
        low, high = axes.get_xlim()
        ticks = [gain for gain in FLOW_GAINS if low <= gain <= high]
        axes.set_xticks(ticks, [f"{gain:g}" for gain in ticks])
        axes.set_xticks([], minor=True)
    near_caption = (
        "(a) Chains from the unstable segment against the plain flow. (b) The thermal level of u at z = "
        "1.5 on pos. (c) The drift along the stable segments. Bars are standard errors."
    )
    far_caption = (
        "(a) Single chains; the grey line is the edge. (b) Their escape times. (c) Learning curves from the "
        "stable segment, with label noise 0.1: the median and the quartiles."
    )
    return [kit.Plate("noise", near, near_caption), kit.Plate("escape", far, far_caption)]


def analyse(stored: kit.Stored) -> kit.Findings:
    escapes = Escapes(stored)
    near, far = draw(stored, escapes)
    (of_escape, law), (of_race, curves) = escape(escapes), race(stored)
    drift = (
        "Noise holds u at a level of order √η, and that makes z drift steadily: it is no random walk. On "
        "pos the drift leads to the edge, and the chain escapes. On neg it leads away from the edges, "
        "towards z = 0."
    )
    question = kit.OpenQuestion(
        "With what power of 1/η does stochastic learning leave the stable segment?",
        f"{drift} {law}",
        "Where the drift leads inwards, as on neg, no escape was seen, and its time was not measured.",
    )
    return kit.Findings(
        answer="It can. The noise of single examples pushes the network steadily along the plateau, and "
        "for some teachers over its edge. Halving the gain then makes the escape take about four "
        "times as many steps.\n\n"
        f"{drift} {law} {curves}",
        figures=[
            near.with_claims(a=towards_the_flow(stored), b=thermal_level(stored), c=drift_of_z(stored)),
            far.with_claims(ab=of_escape, c=of_race),
        ],
        terms=TERMS,
        open_questions=[question],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
