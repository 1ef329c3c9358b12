r"""A gain that adapts itself.

Does the book's rule for adapting the gain behave as its averaged equations say, with and without noise, and
does it follow a target that moves?

After each example the rule multiplies the gain η by $\exp(\alpha(\beta l - \eta))$, where $l$ is that
example's loss. The constant α sets how fast the gain adapts, and β how large it is for a given loss. Averaged
over the examples, the rule gives de/dt = −2ηe and dη/dt = αη(βe − η), where e is the loss above its least
value. Here β = 1.

The sampled rule takes single examples, and trains one erf neuron by the natural gradient, with label noise of
the size σ. The moving target is the slope ξ of a line y = ξx + noise, which takes a random walk and then one
large jump. Under a constant gain the mean square error of its estimate is (η²σ² + q²)/(2η − 3η²), where q is
the walk's step.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from scipy.optimize import brentq

import flowlab as fl
from studies import _kit as kit

ALPHAS, T_END, FIRST = (4, 2, 1), 1e8, (0.05, 0.1)
NEURON = fl.Perceptron("in", fixed_outputs=[1])
NOISES = (0.05, 0.1, 0.2)
NOISE, WALK, JUMP, BEFORE, AFTER = 0.1, 2e-4, 0.5, 8000, 2000
# The β for which the gain stalls at the best constant one, q/σ.
TRACKING_ALPHA, TRACKING_BETA = 2, 2 * WALK / NOISE**3
BEST_GAIN = WALK / NOISE
BEST_LEVEL = (BEST_GAIN**2 * NOISE**2 + WALK**2) / (2 * BEST_GAIN - 3 * BEST_GAIN**2)
TRACKERS = ("adaptive", "best constant", "$1/t$")


def averaged(t: float, y: np.ndarray, alpha: int) -> list[float]:
    error, gain = y
    return [-2 * gain * error, alpha * gain * (error - gain)]


def track(chains: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Each chain's squared error under each of the trackers, as means over 50 steps."""
    errors, gains = np.zeros((3, chains)), np.full((3, chains), BEST_GAIN)
    squares = np.zeros(((BEFORE + AFTER) // 50, 3, chains))
    for step in range(BEFORE + AFTER):
        x, noise, move = rng.standard_normal((3, chains))
        errors -= WALK * move + JUMP * (step == BEFORE)
        squares[step // 50] += errors**2 / 50
        residual, gains[2] = errors * x - NOISE * noise, 1 / (step + 10)
        errors -= gains * residual * x
        gains[0] *= np.exp(TRACKING_ALPHA * (TRACKING_BETA * residual[0] ** 2 / 2 - gains[0]))
    return {"step": 25 + 50 * np.arange(len(squares)), "squares": squares}


def compute(out: kit.Output) -> None:
    for alpha in ALPHAS:
        fl.solve(averaged, (0, T_END), FIRST, args=(alpha,), digits=10).save(out.path(f"averaged_{alpha}"))

    def train(
        name: str, gain: float | Callable[[np.ndarray], np.ndarray] | fl.AdaptiveGain, noise: float = 0
    ) -> None:
        steps, chains = out.choose(quick=(20_000, 30), full=(200_000, 100))
        seed, rows = int(out.rng(name).integers(2**63)), np.geomspace(1, steps, 100)
        run = fl.train(
            NEURON, "natural", [1.3], gain=gain, steps=steps, noise=noise, chains=chains, seed=seed, rows=rows
        )
        run.save(out.path(name))

    for noise in (0, *NOISES):
        train(f"sampled_{noise}", fl.AdaptiveGain(0.02, alpha=4, beta=1), noise)
    train("finite_sum", lambda step: 1 / (step + 10) ** 2)
    train("infinite_sum", lambda step: 1 / (step + 10))
    out.save("tracking", **track(out.choose(quick=800, full=2000), out.rng("tracking")))


def averaged_equations(stored: kit.Stored) -> tuple[list[kit.Claim], kit.Misprint]:
    # What the limits neglect falls as ln(t)/t, on the time scale of the start.
    neglected, t = np.log(T_END) / (min(FIRST) * T_END), np.geomspace(1, T_END, 200)
    runs = {alpha: fl.load(stored.path(f"averaged_{alpha}")) for alpha in ALPHAS}
    ends, decay = {alpha: run.y[-1] for alpha, run in runs.items()}, -kit.last_slope(t, runs[1].at(t)[:, 0])

    # At α = 2, η/e − ln(1/e) is conserved, so t·e falls only as 1/(2 ln t).
    first, last = (gain / error + np.log(error) for error, gain in (FIRST, ends[2]))
    # 1/η grows at the rate 2(1 − e/η), which with that law gives e/η at the end. It changes by its square.
    share = brentq(lambda s: 1 / s + np.log(s / (2 * (1 - s) * T_END)) - first, 1e-3, 0.5)
    claims = [
        kit.close("α = 4: t·η", 1 / 2, T_END * ends[4][1], atol=neglected),
        kit.close("α = 4: t·e", 1 / 2 - 1 / 4, T_END * ends[4][0], atol=neglected),
        kit.close("α = 2: t·η, against 1/(2 − 2e/η)", 1 / (2 - 2 * share), T_END * ends[2][1], atol=share**2),
        kit.close("α = 2: η/e + ln e keeps its first value", first, last, atol=1e-8),
        kit.close("α = 1: e falls as 1/t to the power 2/α", 2, decay, atol=2 * neglected),
    ]
    return claims, kit.Misprint(
        "(12.99)–(12.100)",
        r"$\eta \approx 1/(2t)$ and $e \approx (1/2 - 1/\alpha)/(\beta t)$, for any $\alpha$",
        r"so for $\alpha > 2$; for $\alpha < 2$, $\eta \approx 1/(\alpha t)$ and $e \propto t^{-2/\alpha}$",
        kit.close("t·η at α = 1, as printed", 1 / 2, T_END * ends[1][1], atol=neglected, expected=False),
        kit.close("t·η at α = 1", 1, T_END * ends[1][1], atol=neglected),
    )


def sampled_rule(stored: kit.Stored) -> tuple[list[kit.Claim], kit.Misprint, kit.Estimate]:
    runs, claims = {noise: fl.load(stored.path(f"sampled_{noise}")) for noise in (0, *NOISES)}, []
    steps = runs[0].steps
    # The start shifts the time by about 1/e₀, and the terms that are neglected are ln t times that.
    shift = np.log(steps) / (runs[0].loss[0, 0] * steps)
    # The rivals are 1/α, which holds for α < 2, and the limit of a large α.
    claims += [
        kit.within_errors(
            "sampled, no noise: t·η",
            1 / 2,
            kit.sample_mean(steps * runs[0].gain[-1]),
            bias=shift / 2,
            rival=1 / 4,
        ),
        kit.within_errors(
            "sampled, no noise: t·e",
            1 / 4,
            kit.sample_mean(steps * runs[0].loss[-1]),
            bias=shift / 4,
            rival=1 / 2,
        ),
    ]
    stalls = {}
    for noise in NOISES:
        run, stall = runs[noise], noise**2 / 2
        stalls[noise] = kit.sample_mean(run.gain[run.step > steps / 4].mean(axis=0))
        # The weight's own fluctuation adds to the loss a share of the order of the gain.
        claims.append(
            kit.within_errors(
                f"the gain at late times, σ = {noise}",
                stall,
                stalls[noise],
                bias=stall**2,
                rival=1 / (2 * steps),
                resolution=stall / 10,
            )
        )
    name = f"the gain at late times, σ = {NOISES[1]}, as printed"
    printed = kit.within_errors(name, 1 / (2 * steps), stalls[NOISES[1]], bias=2 / steps, expected=False)
    forms = (
        r"the mean loss is $e$, so $\eta$ falls as $1/(2t)$",
        r"the mean loss is $e + \sigma^2/2$, so $\eta$ stalls at $\beta\sigma^2/2$",
    )
    return claims, kit.Misprint("(12.95)", *forms, printed, claims[-2]), stalls[NOISES[1]]


def sum_of_gains(stored: kit.Stored) -> kit.Misprint:
    finite, infinite = (fl.load(stored.path(name)).loss for name in ("finite_sum", "infinite_sum"))
    name = "the share of the first loss that is left"
    return kit.Misprint(
        "(12.87)",
        r"$\Sigma\eta > \infty$, which no gains satisfy; tested as a finite sum, $\eta = 1/(t + 10)^2$",
        r"$\Sigma\eta = \infty$, as for $\eta = 1/(t + 10)$",
        kit.at_most(
            f"{name} by gains with a finite sum",
            0.01,
            kit.sample_mean(finite[-1] / finite[0]),
            expected=False,
        ),
        kit.at_most(
            f"{name} by gains with an infinite sum", 0.01, kit.sample_mean(infinite[-1] / infinite[0])
        ),
    )


def moving_target(stored: kit.Stored) -> tuple[list[kit.Claim], str]:
    tracking, level = stored.load("tracking"), BEST_LEVEL
    step, squares = tracking["step"], tracking["squares"]
    steady = (step > BEFORE / 2) & (step < BEFORE)
    adaptive, constant, falling = (kit.sample_mean(errors) for errors in squares[steady].mean(axis=0))
    # Under the gain 1/t the estimate is the mean of the whole walk, which lags by a third of its variance.
    clock = step[steady] + 10
    lag = np.mean(WALK**2 * clock / 3 + NOISE**2 / clock)
    recovery = [
        50 * np.sum(errors[step > BEFORE] > (JUMP / 10) ** 2, axis=0) for errors in squares.swapaxes(0, 1)[:2]
    ]
    quick, slow = map(kit.sample_mean, recovery)
    # The adaptive gain wanders about the best one with the relative variance αη.
    claims = [
        kit.within_errors(
            "walking target, best constant gain: mean square error", level, constant, resolution=level / 10
        ),
        kit.within_errors(
            "walking target, adaptive gain: mean square error",
            level,
            adaptive,
            bias=level * TRACKING_ALPHA * BEST_GAIN,
            resolution=level / 10,
        ),
        kit.within_errors(
            "walking target, gain 1/t: mean square error",
            lag,
            falling,
            bias=lag * 10 / clock[0],
            resolution=lag / 4,
        ),
        kit.at_most(
            "after a jump: steps to recover, adaptive over constant",
            0.5,
            kit.sample_mean(np.divide(*recovery)),
        ),
    ]
    return claims, (
        "That makes it a tracker. With β chosen so that it stalls at the best constant gain, its error on "
        f"a walking target is {adaptive.value / constant.value:.2f} times that gain's, and it recovers from "
        f"a jump in {quick.value:.0f} steps against {slow.value:.0f}."
    )


def draw_averaged(stored: kit.Stored, gains: Axes, errors: Axes) -> None:
    t = np.geomspace(1, T_END, 200)
    for alpha, colour in zip(ALPHAS, kit.COLOURS, strict=False):
        error, gain = fl.load(stored.path(f"averaged_{alpha}")).at(t).T
        gains.semilogx(t, t * gain, color=colour, label=rf"$\alpha$ = {alpha}")
        errors.loglog(t, t * error, color=colour, label=rf"$\alpha$ = {alpha}")
    gains.axhline(1 / 2, **kit.THEORY, label=r"$\max(1/2, 1/\alpha)$")
    gains.axhline(1, **kit.THEORY)
    errors.axhline(1 / 4, **kit.THEORY, label=r"$1/2 - 1/\alpha$")
    gains.set(xlabel="$t$", ylabel=r"$t\,\eta$")
    errors.set(xlabel="$t$", ylabel=r"$t\,e$")


def draw_sampled(stored: kit.Stored, axes: Axes) -> None:
    runs = {noise: fl.load(stored.path(f"sampled_{noise}")) for noise in (0, *NOISES)}
    for noise, run in runs.items():
        axes.loglog(run.step[1:], run.gain[1:].mean(axis=1), label=rf"$\sigma$ = {noise}")
    steps = runs[0].steps
    axes.plot([30, steps], [1 / 60, 1 / (2 * steps)], **kit.THEORY, label=r"$1/(2t)$ and $\beta\sigma^2/2$")
    axes.set(xlabel="steps $t$", ylabel=r"mean gain $\eta$")
    for noise in NOISES:
        axes.plot([steps / 30, steps], [noise**2 / 2] * 2, **kit.THEORY)


def draw_tracking(stored: kit.Stored, axes: Axes) -> None:
    step, squares = stored.load("tracking").values()
    for name, errors in zip(TRACKERS, squares.mean(axis=2).T, strict=True):
        axes.semilogy(step, errors, label=name)
    axes.plot([0, step[-1]], [BEST_LEVEL, BEST_LEVEL], **kit.THEORY, label=r"$q\sigma$")
    axes.set(xlabel="steps $t$", ylabel="mean square error")


def draw(stored: kit.Stored) -> kit.Plate:
    figure, panels = kit.panels(2, 2)
    draw_averaged(stored, *panels[:2])
    draw_sampled(stored, panels[2])
    draw_tracking(stored, panels[3])
    for axes in panels:
        axes.legend()
    caption = (
        "(a, b) The gain and the loss under the averaged equations, each times t. (c) The sampled rule at α "
        f"= 4, under label noise σ. (d) A target that walks, and jumps at step {BEFORE:,}."
    )
    return kit.Plate("gain", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    of_averages, limits = averaged_equations(stored)
    of_samples, stalled, stall = sampled_rule(stored)
    of_tracking, tracker = moving_target(stored)
    summed = sum_of_gains(stored)
    plate = draw(stored).with_claims(
        ab=[*of_averages, *limits.claims],
        c=[*of_samples, stalled.printed],
        d=of_tracking,
        not_drawn=summed.claims,
    )
    return kit.Findings(
        answer="With exact labels the gain dies away as the book says, provided that it adapts fast "
        "enough. With noisy labels it settles at a constant, which lets it follow a target that "
        "moves.\n\n"
        "The book's solution η = 1/(2t), e = (1/2 − 1/α)/(βt) holds for α > 2. At α = 2, t·e falls "
        f"logarithmically, and at α = 1, t·η tends to {limits.corrected.measured:.4f} = 1/α. The sampled "
        f"rule agrees if the labels are exact. Under noise σ = {NOISES[1]} the gain stalls at {stall}, "
        f"where βσ²/2 is {NOISES[1] ** 2 / 2:g}. {tracker}",
        figures=[plate],
        terms=kit.terms.GENERAL,
        misprints=[summed, stalled, limits],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
