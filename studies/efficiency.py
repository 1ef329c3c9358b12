"""The efficiency of on-line learning.

Does the on-line natural gradient reach the Cramér–Rao bound, and what do other gains and the plain gradient
lose?

The error of an estimate is measured along each eigenvector of the Fisher matrix G. The ratio is t times the
eigenvalue λ times the variance after t examples, so the bound is a ratio of 1. In the linear model y = ξ·x +
noise, there are k = 2 weights ξ and Gaussian inputs x. The steep direction has λ = 2, and the flat one λ =
0.5. The Gaussian's fourth moments then give the variance by an exact recursion. The gain is c/t, from an
efficient estimate at t₀ = 100, or at t₀ = 10 where the recursion is compared with simulation, since early
steps test those moments best.

The logistic regression starts at the truth, with the gain c/(t + 50) and the exact G of the current estimate.
To reduce the sampling error, the fluctuation of the linearised estimator, whose variance is known, is
subtracted.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise, product

import numpy as np
from matplotlib.figure import Figure
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit

from studies import _kit as kit

CURVATURES = np.array([2.0, 0.5])
DIRECTIONS = ("steep", "flat")
CONDITION = CURVATURES[0] / CURVATURES[1]
GAINS = np.array([0.25, 0.5, 0.6, 0.75, 1, 1.25, 1.5, 2, 2.5, 3])
# A rule is its pair of rates: c for the natural gradient, and cλ for the plain one.
NATURAL, PLAIN = np.outer(GAINS, [1, 1]), np.outer(GAINS, CURVATURES)
BEST_PLAIN = np.mean(1 / CURVATURES)  # the gain at which both directions lose alike
SIMULATED = {"natural, c = 1": np.ones(2), "plain, c = 1.25": BEST_PLAIN * CURVATURES}
LATE_START, EARLY_START, BATCH_SIZES = 100, 10, (10, 20, 50)
TRUTH, INPUT_SCALES, DELAY = np.array([0.5, -1.0]), np.array([1.5, 0.7]), 50
NODES, NODE_WEIGHTS = hermegauss(24)

Step = Callable[[np.ndarray, np.ndarray], np.ndarray]

TERMS = (
    *kit.terms.GENERAL,
    kit.Term(
        "Cramér–Rao bound",
        "The least covariance that an unbiased estimate from $t$ examples can have, which is $G^{-1}/t$. An "
        "estimate that reaches it is efficient.",
    ),
    kit.Term(
        "Batch estimator",
        "The maximum likelihood fit to all the examples at once. In the linear model it is least squares.",
        ["batch"],
    ),
    kit.Term(
        r"$\kappa$",
        "The condition number of $G$: the steep direction's eigenvalue over the flat one's.",
        ["κ"],
    ),
)


def follow(step: Step, rates: np.ndarray, state: np.ndarray, times: np.ndarray) -> np.ndarray:
    states = [state]
    for first, last in pairwise(times):
        for t in range(first + 1, last + 1):
            state = step(state, rates / t)
        states.append(state)
    return np.array(states)


def exact_ratios(rates: np.ndarray, times: np.ndarray) -> np.ndarray:
    def step(u: np.ndarray, r: np.ndarray) -> np.ndarray:  # u is λ Var, and r the gain times the rate
        return u - 2 * r * u + r * r * (2 * u + u.sum(axis=-1, keepdims=True) + 1)

    return times[:, None, None] * follow(step, rates, np.full(rates.shape, 1 / times[0]), times)


def simulated_ratios(rates: np.ndarray, times: np.ndarray, runs: int, rng: np.random.Generator) -> np.ndarray:
    def step(error: np.ndarray, r: np.ndarray) -> np.ndarray:
        x = rng.standard_normal((runs, 2)) * np.sqrt(CURVATURES)
        return error + r / CURVATURES * x * (rng.standard_normal(runs) - np.vecdot(error, x))[:, None]

    start = rng.standard_normal((runs, 2)) / np.sqrt(times[0] * CURVATURES)
    return times[:, None, None] * CURVATURES * follow(step, rates, start, times) ** 2


def solve(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def least_squares_ratios(size: int, runs: int, rng: np.random.Generator) -> np.ndarray:
    x, noise = rng.standard_normal((runs, 2, size)), rng.standard_normal((runs, 1, size))
    return size * np.mean(solve(x @ x.mT, np.vecdot(x, noise)) ** 2, axis=1)


def logistic_fisher(xi: np.ndarray) -> np.ndarray:
    """In whitened inputs, G has one eigenvalue along the weights and one across them."""
    whitened = xi * INPUT_SCALES
    square = np.vecdot(whitened, whitened)[..., None]
    slopes = NODE_WEIGHTS / NODE_WEIGHTS.sum() / (2 + 2 * np.cosh(np.sqrt(square) * NODES))
    across, along = (np.vecdot(slopes, NODES**power)[..., None, None] for power in (0, 2))
    projector = whitened[..., None] * (whitened / square)[..., None, :]
    return (across * np.eye(2) + (along - across) * projector) * np.outer(INPUT_SCALES, INPUT_SCALES)


def logistic_errors(runs: int, size: int, rng: np.random.Generator) -> dict[str, np.ndarray | float]:
    """Each estimator's error in the eigendirections of G, in units of the bound's deviation."""
    curvatures, directions = (np.flip(part, -1) for part in np.linalg.eigh(logistic_fisher(TRUTH)))
    x = rng.standard_normal((runs, size, 2)) * INPUT_SCALES
    y = rng.random((runs, size)) < expit(x @ TRUTH)
    natural, plain, batch = np.tile(TRUTH, (3, runs, 1))
    for t, (inputs, labels) in enumerate(zip(x.swapaxes(0, 1), y.T, strict=True), DELAY + 1):
        scores = [(labels - expit(np.vecdot(inputs, xi)))[:, None] * inputs for xi in (natural, plain)]
        natural += solve(logistic_fisher(natural), scores[0]) / t
        plain += scores[1] / (curvatures[1] * t)  # the gain that is efficient in the flat direction
    for _ in range(4):  # Newton's method doubles the digits each time
        p = expit(np.vecdot(x, batch[:, None]))
        batch += solve((x.mT * (p * (1 - p))[:, None]) @ x, np.vecdot(x.mT, (y - p)[:, None]))
    white = (y - expit(x @ TRUTH))[..., None] * (x @ (directions / np.sqrt(curvatures)))
    estimates = {"natural": natural, "plain": plain, "batch": batch}
    return {
        **{name: (xi - TRUTH) @ directions * np.sqrt(size * curvatures) for name, xi in estimates.items()},
        "linearised": white.sum(axis=1) / np.sqrt(size),
        "fourth_moment": np.mean(np.vecdot(white, white) ** 2),
        "condition": curvatures[0] / curvatures[1],
        "size": size,
    }


def compute(out: kit.Output) -> None:
    times = np.geomspace(LATE_START, out.choose(quick=3e4, full=1e6), 40).round().astype(int)
    natural, plain = np.split(exact_ratios(np.vstack([NATURAL, PLAIN]), times), 2, axis=1)
    out.save("recursion", t=times, natural=natural[..., 0], plain=plain)

    times = np.geomspace(EARLY_START, out.choose(quick=300, full=2000), 16).round().astype(int)
    runs, rates = 40_000, np.array([*SIMULATED.values()])
    out.save(
        "simulation",
        t=times,
        exact=exact_ratios(rates, times),
        online=np.stack([simulated_ratios(pair, times, runs, out.rng(f"{pair}")) for pair in rates], axis=2),
        batch=[least_squares_ratios(size, runs, out.rng(f"batch {size}")) for size in BATCH_SIZES],
    )
    runs, size = out.choose(quick=(1000, 600), full=(2000, 2000))
    out.save("logistic", **logistic_errors(runs, size, out.rng("logistic")))


def limit(rate: float) -> float:
    return rate**2 / (2 * rate - 1)


def recursion_claims(t: np.ndarray, natural: np.ndarray, plain: np.ndarray) -> dict[str, kit.Claim]:
    ratio, elapsed = dict(zip(GAINS, natural.T, strict=True)), t[-1] / t[0]

    def settles(name: str, rate: float, measured: float) -> kit.Claim:
        """The start is forgotten as t^(1 − 2c), and the fourth moments add terms in (log t)/t."""
        start = 2 * (limit(rate) - 1) * elapsed ** (1 - 2 * rate)
        fourth_moments = 4 * rate**2 * limit(rate) * np.log(elapsed) / t[-1]
        return kit.close(name, limit(rate), measured, atol=start + fourth_moments)

    def late_slope(values: np.ndarray) -> float:
        return kit.fit_line(np.log(t[-3:]), values[-3:]).slope

    late = 10 * np.log(elapsed) ** 2 / t[-3]  # the square of the leading correction, times t
    best = plain[-1].max(axis=1).min()
    return {
        **{
            f"{c}": settles(f"natural, c = {c}: the ratio tends to c²/(2c − 1)", c, ratio[c][-1])
            for c in (0.75, 1, 2)
        },
        "border": kit.close(
            "c = 1/2: the ratio's growth per unit of log t", 1 / 4, late_slope(ratio[0.5]), atol=late
        ),
        "slow": kit.close(
            "c = 1/4: the variance falls as t to the power",
            -1 / 2,
            late_slope(np.log(ratio[0.25] / t)),
            atol=elapsed**-0.5 / 4,
        ),
        "cost": kit.close(
            "c = 1: t × (ratio − 1) grows per unit of log t by k + 1",
            3,
            late_slope(t * (ratio[1] - 1)),
            atol=late,
        ),
        "plain": settles("plain, best c: the worse ratio is (κ + 1)²/4κ", BEST_PLAIN * CURVATURES[0], best),
    }


def logistic_ratios(run: kit.Table, direction: int) -> dict[str, tuple[float, kit.Estimate]]:
    """For each estimator, the linear theory's ratio and the measured one."""
    kept = DELAY / (run["size"] + DELAY)  # the weight of the starting point
    control, squares = run["linearised"][:, direction] ** 2 - 1, run["batch"][:, direction] ** 2
    ratios = {"batch": (1.0, kit.sample_mean(squares - control))}
    for rule, rate in (("natural", 1), ("plain", (run["condition"], 1)[direction])):
        theory = limit(rate) * (1 - kept) * (1 - kept ** (2 * rate - 1))
        ratios[rule] = theory, kit.sample_mean(run[rule][:, direction] ** 2 - (1 - kept) ** 2 * control)
    return ratios


def draw(
    recursion: kit.Table, simulation: kit.Table, logistic: dict[str, dict[str, tuple[float, kit.Estimate]]]
) -> Figure:
    figure, (check, regimes, gains, excess, *rules) = kit.panels(2, 3)
    t, online, runs = simulation["t"], simulation["online"], simulation["online"].shape[1]
    for i, j in np.ndindex(2, 2):
        mean, error = online[:, :, i, j].mean(axis=1), online[:, :, i, j].std(axis=1) / np.sqrt(runs)
        check.errorbar(t, mean, error, fmt=kit.MARKERS[j], label=f"{[*SIMULATED][i]}, {DIRECTIONS[j]}")
        check.plot(t, simulation["exact"][:, i, j], **kit.THEORY)
    check.set(xscale="log", xlabel="examples $t$", ylabel="ratio to the bound", ylim=(0.9, 3.1))
    t, natural = recursion["t"], dict(zip(GAINS, recursion["natural"].T, strict=True))
    for c in (0.25, 0.5, 0.75, 1, 2):
        regimes.semilogx(t, natural[c], label=f"$c$ = {c}")
    regimes.set(xlabel="examples $t$", ylabel="ratio to the bound", ylim=(0.9, 4))
    gains.plot(GAINS, recursion["natural"][-1], "o", label="natural")
    for j, direction in enumerate(DIRECTIONS):
        gains.plot(GAINS, recursion["plain"][-1, :, j], kit.MARKERS[j + 1], label=f"plain, {direction}")
    rates = np.geomspace(0.51, 7, 200)
    for curvature in (1, *CURVATURES):
        gains.plot(rates / curvature, [limit(rate) for rate in rates], **kit.THEORY)
    gains.set(xlabel="gain constant $c$", ylabel=f"ratio at $t$ = {t[-1]:,}", xlim=(0, 3.1), ylim=(0.9, 4.4))
    sizes, batch = np.array(BATCH_SIZES), simulation["batch"]
    excess.loglog(t[2:], natural[1][2:] - 1, label="on-line, natural")
    excess.errorbar(sizes, batch.mean(1) - 1, batch.std(1) / np.sqrt(runs), fmt="o", label="batch")
    every = np.geomspace(sizes[0], t[-1])
    excess.plot(every, 3 / (every - 3), t[2:], 3 * np.log(t[2:] / t[0]) / t[2:], **kit.THEORY)
    excess.set(xlabel="examples $t$", ylabel="ratio − 1")
    for axes, (direction, ratios) in zip(rules, logistic.items(), strict=True):
        for rule, (theory, measured) in ratios.items():
            axes.errorbar(rule, measured.value, measured.error, fmt="o", color=kit.COLOURS[0])
            axes.plot(rule, theory, "k_", markersize=20)
        axes.set(xlabel=f"logistic, {direction} direction", ylabel="ratio to the bound", ylim=(0, 3.3))
        axes.margins(x=0.2)
    for axes in (check, regimes, gains, excess):
        axes.legend()
    return figure


def analyse(stored: kit.Stored) -> kit.Findings:
    recursion, simulation, run = (stored.load(name) for name in ("recursion", "simulation", "logistic"))
    exact = recursion_claims(**recursion)
    logistic = {direction: logistic_ratios(run, i) for i, direction in enumerate(DIRECTIONS)}
    simulated = [
        kit.within_errors(
            f"simulated ratio: {rule}, {DIRECTIONS[j]}, t = {simulation['t'][n]}",
            simulation["exact"][n, i, j],
            kit.sample_mean(simulation["online"][n, :, i, j]),
            rival=1 if n == 3 else None,  # early on, the fourth moments must show
            resolution=simulation["exact"][n, i, j] / 20,
        )
        for i, rule in enumerate(SIMULATED)
        for n, j in ((3, 0), (-1, 0), (-1, 1))
    ]
    of_batch, of_logistic = [], []
    for size, ratios in zip(BATCH_SIZES[1:], simulation["batch"][1:], strict=True):
        name = f"least squares, t = {size}: the ratio is t/(t − k − 1)"
        of_batch.append(kit.within_errors(name, size / (size - 3), kit.sample_mean(ratios), rival=1))
    # As in the linear model, the theory leaves out the score's fourth moment times (log t)/t, in proportion
    # to the estimator's variance. The steep direction's is the larger, and it feeds the flat one.
    neglected = run["fourth_moment"] * np.log1p(run["size"] / DELAY) / run["size"]
    for direction, rule in product(DIRECTIONS, ("batch", "natural")):
        (theory, ratio), bias = logistic[direction][rule], neglected * logistic["steep"][rule][0]
        of_logistic.append(
            kit.within_errors(
                f"logistic ratio: {rule}, {direction}", theory, ratio, bias=bias, resolution=theory / 5
            )
        )
    # In the flat direction the plain rule's neglected terms are a quarter of its ratio, too much for a claim.
    (theory, ratio), rival = logistic["steep"]["plain"], logistic["steep"]["natural"][0]
    of_logistic.append(
        kit.within_errors("logistic ratio: plain, steep", theory, ratio, bias=neglected * theory, rival=rival)
    )
    steep = {rule: measured for rule, (_, measured) in logistic["steep"].items()}
    caption = (
        "Black is theory, and bars are standard errors. (a) Simulation against the exact recursion. (b) "
        "The natural gradient's regimes: c below, at and above 1/2. (c) No plain gain suits both "
        "directions; points near the poles have not yet settled. (d) Batch pays 3/t and on-line 3 "
        "log(t/t₀)/t. (e, f) Logistic regression; a start at the truth lets the ratio fall below 1."
    )
    return kit.Findings(
        answer="It does. Seeing each example once, with the gain 1/t, the natural gradient becomes as "
        "accurate as any unbiased estimate can be. Other gains lose accuracy, and so does the plain "
        "gradient.\n\n"
        f"With that gain, after {recursion['t'][-1]:,} examples the variance is "
        f"{exact['1'].measured:.5f} times the bound. The excess falls as (log t)/t, where the batch "
        "estimator's falls as 1/t. A gain c/t costs the factor c²/(2c − 1) for c > 1/2, and loses the rate "
        f"1/t otherwise. At the condition number κ = {CONDITION:g} the best plain gain still costs "
        f"{exact['plain'].measured:.2f}. In logistic regression the plain gradient's ratio in the steep "
        f"direction is {steep['plain']}, and the natural gradient's {steep['natural']}, which is "
        "below 1 because both start at the truth.",
        figures=[
            kit.Plate("ratios", draw(recursion, simulation, logistic), caption).with_claims(
                a=simulated,
                b=[exact[key] for key in ("slow", "border", "0.75", "1", "2")],
                c=[exact["plain"]],
                d=[exact["cost"], *of_batch],
                ef=of_logistic,
            )
        ],
        terms=TERMS,
    )


if __name__ == "__main__":
    kit.run_script(__file__)
