r"""A saturated unit.

Is the natural gradient free of saturation, and how large may its gain be?

One unit φ(wx) learns the teacher φ(x) from a large weight w₀, with unit noise on the labels. The Fisher
information is $G = (2/\pi)(1 + 2w^2)^{-3/2}$, and Ḡ is the mean square of one example's gradient. The
gradient has three sizes: Ḡ if plain, Ḡ/G if natural and measured in G, and Ḡ/G² if natural and measured in w.

A run has returned when its loss is below that of w = 2. An on-line chain is lost if it has not returned in
four times the steps that its averaged flow needs, and a gain is safe if it loses at most one chain in ten.
Only a share of about 1/w of the examples finds the unit with any slope, and each of those moves w by about
ηw². So the safe gain should go as 1/w₀.
"""

from __future__ import annotations

import warnings

import numpy as np
from matplotlib.axes import Axes
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import erf

import flowlab as fl
from studies import _kit as kit

UNIT = fl.Perceptron("in", fixed_outputs=[1])
DIGITS, HOME, SHOWN, DAMPING, SAFE_SHARE = 10, 2, 32, 1e-4, 0.1
FLOWS = {"plain": fl.Plain(), "natural": fl.Natural(), "damped": fl.Natural(DAMPING)}
GAINS = 2 ** -np.arange(1.5, 10, 0.5)
# Ḡ/G as w grows: 1 + the mean of φ(a)² under the weight a²exp(−a²).
SATURATED = 1 + 2 / np.pi * (np.arcsin(1 / 3) + np.sqrt(2) / 3)

TERMS = (
    *kit.terms.GENERAL,
    kit.Term(
        "Saturation",
        "A unit with a large weight gives almost ±1 for almost every input. Its slope is then near zero, "
        "and so is the plain gradient.",
        ["saturated", "saturation"],
    ),
    kit.Term(
        "Averaged step",
        "A step along the mean gradient over all examples, with no noise from sampling.",
        ["averaged step", "averaged natural step", "averaged gain"],
    ),
)


def fisher(w: kit.Numbers) -> kit.Numbers:
    return 2 / np.pi * (1 + 2 * w**2) ** -1.5


def slope(w: float) -> float:
    return 2 / np.pi / (1 + w**2) * (w / np.sqrt(1 + 2 * w**2) - 1 / np.sqrt(2 + w**2))


def example(w: float, x: kit.Numbers) -> tuple[kit.Numbers, kit.Numbers]:
    """f − f₀ and ∂f/∂w at the input x."""
    return erf(w * x / np.sqrt(2)) - erf(x / np.sqrt(2)), np.sqrt(2 / np.pi) * x * np.exp(-((w * x) ** 2) / 2)


def riemannian_size(w: float) -> float:
    """Ḡ/G by quadrature in a = wx."""

    def excess(a: float) -> float:
        return np.prod(example(w, a / w)) ** 2 * np.exp(-((a / w) ** 2) / 2) / (w * np.sqrt(2 * np.pi))

    return 1 + quad(lambda a: excess(a) / fisher(w), -12, 12)[0]


def return_time(name: str, start: float) -> float:
    def slowness(w: float) -> float:
        return {"plain": 1, "natural": fisher(w), "damped": fisher(w) + DAMPING}[name] / slope(w)

    return quad(slowness, HOME, start, epsabs=0, epsrel=1e-13)[0]


def iterate(gain: float, steps: int) -> list[float]:
    """The weight after each averaged natural step from w = SHOWN."""
    path = [float(SHOWN)]
    for _ in range(steps):
        path.append(path[-1] + gain * fl.velocity(UNIT, "natural", path[-1:])[0])
    return path


def compute(out: kit.Output) -> None:
    rng, weights = out.rng("examples"), 2.0 ** np.arange(8)
    x, noise = rng.standard_normal((2, out.choose(quick=1_000_000, full=4_000_000)))
    sampled = (example(w, x) for w in weights)
    means = [kit.sample_mean(((error - noise) * tangent) ** 2) for error, tangent in sampled]
    out.save("sizes", w=weights, square=means, fisher=[UNIT.fisher([w])[0, 0] for w in weights])

    # Past this gain, two steps end farther out than they began.
    limit = brentq(lambda gain: iterate(gain, 2)[-1] - SHOWN, 0.9, 1.1, xtol=1e-12)
    out.save(
        "averaged", limit=limit, gains=[0.25, 0.9, 1.1], paths=[iterate(g, 30) for g in (0.25, 0.9, 1.1)]
    )

    seeds = out.rng("chains")
    starts, chains = out.choose(quick=([8, 16, 32], 1000), full=([8, 16, 32, 64], 1000))
    lost = {name: np.zeros((len(starts), len(GAINS))) for name in ("natural", "damped")}
    for name, flow in FLOWS.items():
        for k, start in enumerate(starts):
            run = fl.integrate(
                UNIT, flow, [start], 1e9, digits=DIGITS, events=fl.loss_below(UNIT.loss([HOME]))
            )
            run.save(out.path(f"{name}_{start}"))
            if name in lost:
                lost[name][k] = shares_lost(run, DAMPING * (name == "damped"), chains, seeds)
    out.save("online", starts=starts, chains=chains, **lost)


def shares_lost(run: fl.Trajectory, damping: float, chains: int, seeds: np.random.Generator) -> np.ndarray:
    """For each gain, the share of chains that are lost. The gain is lowered until hardly any are."""
    lost, returned = np.zeros(len(GAINS)), fl.loss_below(UNIT.loss([HOME]))
    for k, gain in enumerate(GAINS):
        steps, seed = int(np.ceil(4 * run.end.t / gain)), int(seeds.integers(2**62))
        with warnings.catch_warnings(action="ignore", category=fl.FlowWarning):  # some are meant to diverge
            training = fl.train(
                UNIT,
                "natural",
                run.start,
                gain=gain,
                steps=steps,
                seed=seed,
                noise=1,
                damping=damping,
                chains=chains,
                rows=1,
                workers=1,
                events=returned,
                check_every=1,
            )
        lost[k] = np.mean(training.end.reason != "event")
        if lost[k] < SAFE_SHARE / 4:
            break
    return lost


def safe_gains(lost: np.ndarray, chains: int) -> np.ndarray:
    """For each start, the safe gain in 400 resamplings of the chains. Their spread is its standard error."""
    shares = np.random.default_rng(0).binomial(chains, lost, (400, *lost.shape)) / chains
    logs = np.apply_along_axis(
        lambda row: np.interp(SAFE_SHARE, np.sort(row), np.log(GAINS[::-1])), 2, shares
    )
    return np.exp(logs)


def estimate(resampled: np.ndarray) -> kit.Estimate:
    return kit.Estimate(float(resampled.mean()), float(resampled.std()))


def sizes(found: kit.Table) -> tuple[list[kit.Claim], kit.Misprint]:
    w, metric, square = found["w"], found["fisher"], found["square"]
    size = [kit.Estimate(*row).times(1 / g) for row, g in zip(square, metric, strict=True)]
    theory = np.array([riemannian_size(weight) for weight in w])

    def exponent(power: int) -> kit.Estimate:
        """The exponent of w in Ḡ/Gᵖ from w = 16 on. The samples are shared, so their errors add."""
        (first, last), span = square[[4, -1]], np.log(w[-1] / w[4])
        rise = np.log(last[0] / first[0] * (metric[4] / metric[-1]) ** power)
        return kit.Estimate(rise / span, (first[1] / first[0] + last[1] / last[0]) / span)

    # The teacher's output is of order 1/w on the inputs that count.
    name, bias = "the power of w in the natural step's mean square, in units of w", 1 / w[4]
    return [
        kit.at_most(
            "G: largest relative error against its closed form", 1e-14, abs(metric / fisher(w) - 1).max()
        ),
        kit.within_errors("Ḡ/G at the teacher, against the number of weights", 1, size[0], resolution=0.05),
        kit.within_errors(f"Ḡ/G at w = {w[3]:g}", theory[3], size[3], rival=1, resolution=theory[3] / 10),
        kit.within_errors(
            f"Ḡ/G at w = {w[-1]:g}, against its limit", SATURATED, size[-1], bias=2 / w[-1], rival=1
        ),
        kit.within_errors(
            "the power of w in the plain gradient's mean square", -3, exponent(0), bias=bias, resolution=1 / 4
        ),
    ], kit.Misprint(
        "§12.1.7.2",
        "saturation leaves the natural gradient's size alone",
        "only in the metric $G$; in the weights its mean square grows as $w^3$",
        kit.within_errors(f"{name}, if unaffected", 0, exponent(2), bias=bias, expected=False),
        kit.within_errors(name, 3, exponent(2), bias=bias, rival=0, resolution=1 / 4),
    )


def flows(stored: kit.Stored, starts: np.ndarray) -> tuple[list[kit.Claim], dict[str, float]]:
    """The claims about the flows' times to return, and each flow's time from the last start."""
    claims, last = [], {}
    for name in FLOWS:
        times = np.array([fl.load(stored.path(f"{name}_{start}")).end.t for start in starts])
        error = abs(times / [return_time(name, start) for start in starts] - 1).max()
        claims.append(kit.at_most(f"{name} flow: relative error of the times to return", 10**-DIGITS, error))
        last[name] = times[-1]
    return claims, last


def averaged_steps(stored: kit.Stored) -> list[kit.Claim]:
    found, claims = stored.load("averaged"), []
    for gain, path in zip(found["gains"], found["paths"], strict=True):
        claims.append(kit.equal(f"averaged steps of gain {gain:g} return", gain < 1, abs(path[-1] - 1) < 1))
    # A step is −η(2(w − √2) − 1/w + O(w⁻²)).
    excess, name = 0.5 / (SHOWN - np.sqrt(2)) ** 2, f"largest averaged gain from w₀ = {SHOWN}, less 1"
    return [*claims, kit.close(name, excess, found["limit"] - 1, rtol=1 / SHOWN)]


def draw_sizes(found: kit.Table, axes: Axes) -> None:
    w, metric, square = found["w"], found["fisher"], found["square"]
    theory = np.array([riemannian_size(weight) for weight in w])
    for power, label in enumerate(
        (r"plain, $\bar G$", r"natural in $G$, $\bar G/G$", r"natural in $w$, $\bar G/G^2$")
    ):
        axes.loglog(w, square[:, 0] / metric**power, kit.MARKERS[power], label=label)
        axes.plot(
            w, theory * fisher(w) ** (1 - power), **kit.THEORY, label="quadrature" if power == 2 else None
        )
    axes.set(xlabel="weight $w$", ylabel="mean square size of the gradient", ylim=(1e-8, 1e10))


def draw_averaged(stored: kit.Stored, starts: np.ndarray, axes: list[Axes]) -> None:
    smooth = np.geomspace(starts[0], starts[-1], 20)
    for name, marker in zip(FLOWS, kit.MARKERS, strict=False):
        times = [fl.load(stored.path(f"{name}_{start}")).end.t for start in starts]
        axes[0].loglog(starts, times, marker, label=name)
        theory = [return_time(name, start) for start in smooth]
        axes[0].plot(smooth, theory, **kit.THEORY, label="quadrature" if name == "damped" else None)
    axes[0].set(xlabel="start $w_0$", ylabel="time for the flow to return")

    found = stored.load("averaged")
    for gain, path, marker in zip(found["gains"], found["paths"], kit.MARKERS, strict=False):
        axes[1].semilogy(abs(path - 1), marker, label=rf"$\eta = {gain:g}$")
        theory = (SHOWN - 1) * abs(1 - 2 * gain) ** np.arange(len(path))
        axes[1].plot(theory[theory > 1], **kit.THEORY, label=r"$|1 - 2\eta|^n$" if gain > 1 else None)
    axes[1].set(xlabel="averaged natural steps $n$", ylabel="$|w - 1|$", ylim=(1e-4, 1e4))


def draw(
    stored: kit.Stored, starts: np.ndarray, safe: dict[str, np.ndarray], product: kit.Estimate
) -> kit.Plate:
    figure, axes = kit.panels(2, 2)
    draw_sizes(stored.load("sizes"), axes[0])
    draw_averaged(stored, starts, axes[1:3])
    for k, (name, gains) in enumerate(safe.items(), start=1):
        axes[3].errorbar(
            starts, gains.mean(0), gains.std(0), fmt=kit.MARKERS[k], c=kit.COLOURS[k], label=name
        )
    axes[3].loglog(starts, product.value / starts, **kit.THEORY, label=f"${product.value:.2f}/w_0$")
    axes[3].set(xlabel="start $w_0$", ylabel="largest safe on-line gain")
    for panel in axes[1], axes[3]:
        panel.set_xticks(starts, starts)
        panel.set_xticks([], minor=True)
    for panel in axes:
        panel.legend()
    caption = (
        "(a) The three sizes of one example's gradient, sampled. (b) The averaged flows' times to return; "
        f"the damping is λ = {DAMPING:g}. (c) Averaged natural steps from w = {SHOWN} return if the gain is "
        "below 1. (d) On line the gain must be far smaller, unless G is damped. Bars are standard errors, "
        "and the line is drawn through the last point."
    )
    return kit.Plate("saturation", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    online = stored.load("online")
    starts = online["starts"]
    (size_claims, misprint), (flow_claims, times) = sizes(stored.load("sizes")), flows(stored, starts)

    safe = {name: safe_gains(online[name], online["chains"]) for name in ("natural", "damped")}
    exponent = estimate(np.polyfit(np.log(starts), np.log(safe["natural"].T), 1)[0])
    products = safe["natural"][:, -1] * starts[-1]
    product, least = estimate(products), estimate(safe["damped"].min(axis=1))
    # Damping takes over where G = λ, so no start is worse than that one is without it.
    knee = brentq(lambda w: fisher(w) - DAMPING, 1, 1e6)
    # The pull towards the teacher is 2(w − √2), and the law keeps only 2w.
    name, bias = "on-line: the power of w₀ in the largest safe gain", np.sqrt(2) / starts[0]
    online_claims = [
        # The root mean square step suggests the power −½.
        kit.within_errors(name, -1, exponent, bias=bias, rival=-0.5),
        kit.at_least(
            "damped: least safe gain, over the undamped one where G = λ",
            1,
            estimate(safe["damped"].min(axis=1) / (products / knee)),
        ),
    ]

    question = kit.OpenQuestion(
        "In what sense is the natural gradient free of saturation, and how should the gain be chosen?",
        f"The natural gradient's mean square in the metric rises only from 1 to {SATURATED:.3f}, and "
        f"averaged steps are safe up to a gain of 1. On line, keep ηw below {product}: the safe gain goes as "
        f"w₀ to the power {exponent}. That is stricter than the root mean square step suggests, since the "
        f"rare examples with a slope carry all of it. With the damping {DAMPING:g}, a gain of {least} was "
        f"safe from every start, but the flow from w₀ = {starts[-1]} takes "
        f"{times['damped'] / times['natural']:.1f} times as long.",
        "The constant is for one unit, unit noise and one chain lost in ten.",
    )
    return kit.Findings(
        answer="On average it is: the natural flow soon brings back a unit whose weight is far too large. "
        "But single examples then cause huge steps, so on-line learning needs a gain that shrinks "
        "as the weight grows.\n\n"
        f"In the metric it is free: from w₀ = {starts[-1]} the natural flow returns at t = "
        f"{times['natural']:.1f}, and the plain flow at {times['plain']:,.0f}. In the weights it is not: one "
        "example's step has a mean square that grows as w³, and the largest safe on-line gain is about "
        f"{product.value:.1f}/w₀. Damping puts a floor under that gain, and brings back some of the delay.",
        figures=[
            draw(stored, starts, safe, product).with_claims(
                a=[*size_claims, *misprint.claims], b=flow_claims, c=averaged_steps(stored), d=online_claims
            )
        ],
        terms=TERMS,
        misprints=[misprint],
        open_questions=[question],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
