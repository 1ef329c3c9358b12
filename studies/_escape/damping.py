"""The damped flow: the threshold for escape, and the limit λ → 0."""

from __future__ import annotations

import math

import numpy as np

import flowlab as fl
from studies import _kit as kit
from studies._escape.cases import (
    CASES,
    CUSP,
    DAMPING,
    FIRST_ORDER,
    LEAVES,
    STEP,
    STEP_THEN_CUSP,
    STYLES,
    U0,
    Case,
)
from studies._escape.theory import Limit

RTOL = 1e-8
DAMPINGS = (1e-16, 1e-18, 1e-20, 1e-22)
WITH_THRESHOLD = (STEP, STEP_THEN_CUSP)
# A distance at which the theory's error is small, and a damping that is as large against its u₀⁵ as the last.
NEAR, NEAR_DAMPING = 1e-5, 1e-37

# The law drops terms of relative size (λ/u₀⁵)^(1/8). The slope is taken between the last two dampings.
CAPS_THE_WEIGHT = kit.expect.close(
    "the power of λ in the largest value of the diverging weight",
    -1 / 4,
    atol=(DAMPINGS[-2] / U0**5) ** (1 / 8) / math.log(DAMPINGS[-2] / DAMPINGS[-1]),
)


def damped(
    case: Case, damping: float, u: float = U0, *, until_escape: bool = False, dense: bool = False
) -> fl.Trajectory:
    flow, events = fl.Natural(damping=damping), [LEAVES] if until_escape else []
    return fl.integrate(case.model, flow, case.start(u), 1, rtol=RTOL, events=events, dense=dense)


def bracket(case: Case, u: float, halvings: int) -> tuple[float, float]:
    """A damping with which the flow escapes and a larger one that traps it, found by bisection."""
    low, high = 1e-6 * u**6, u**4
    for _ in range(halvings):
        middle = math.sqrt(low * high)
        escapes = damped(case, middle, u, until_escape=True).end.reason == "event"
        low, high = (middle, high) if escapes else (low, middle)
    return low, high


def compute(out: kit.Output) -> None:
    u, halvings = out.choose(quick=([1e-3, 1e-4], 13), full=([1e-1, 1e-2, 1e-3, 1e-4, 1e-5], 16))
    for case in WITH_THRESHOLD:
        out.save(case.file("threshold"), u=u, bracket=[bracket(case, each, halvings) for each in u])
    damped(STEP, DAMPING, dense=True).save(out.path(STEP.file("escaping")))
    out.save("resting", z=damped(CUSP, NEAR_DAMPING, NEAR).end.point.in_chart("overlap")[1])
    for case in CASES:
        runs = [damped(case, damping) for damping in DAMPINGS]
        out.save(
            case.file("damped"),
            damping=DAMPINGS,
            excess=[run.excess_loss[-1] for run in runs],
            largest=[abs(run.y[:, :2] if case == STEP else run.y).max() for run in runs],
        )


def thresholds(stored: kit.Stored, case: Case) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distances u₀, the threshold damping at each, and the relative width of its bracket."""
    found = stored.load(case.file("threshold"))
    low, high = found["bracket"].T
    return found["u"], np.sqrt(low * high), high / low - 1


def analyse(stored: kit.Stored) -> kit.Findings:
    figure, (critical, gaps, sizes) = kit.panels(1, 3, height=3.2)
    of_threshold, of_limit, of_peak = [], [], []
    for case in WITH_THRESHOLD:
        u, measured, width = thresholds(stored, case)
        constant, slack = Limit.of(case.model).threshold(1, case.z), FIRST_ORDER * u + width
        slope, span = kit.last_slope(u, measured), np.log(u[-2] / u[-1])
        of_threshold += [
            kit.close(
                rf"{case}: the power of u₀ in the threshold $\lambda_c$",
                5,
                slope,
                atol=slack[-2:].sum() / span,
            ),
            kit.close(
                f"{case}: that power is 6, as in G's least eigenvalue",
                6,
                slope,
                atol=slack[-2:].sum() / span,
                expected=False,
            ),
            kit.close(
                rf"{case}: $\lambda_c/u_0^5$ at u₀ = {u[-1]:g}",
                constant,
                measured[-1] / u[-1] ** 5,
                rtol=slack[-1],
            ),
        ]
        critical.loglog(u, measured / u**5, ls="", **STYLES[case])
        critical.axhline(constant, **kit.THEORY)

    left = {}
    for case in CASES:
        runs, continued = stored.load(case.file("damped")), fl.load(stored.path(case.file("continued")))
        damping, plateau = runs["damping"], continued.model.plateau().loss
        gap = abs(runs["excess"] - continued.excess_loss[-1]) / plateau
        left[case] = 1 + runs["excess"][-1] / plateau
        # Damping is felt for about (λ/u₀⁵)^(1/8) of the time u₀², and L/L₁ falls at a rate of at most 2.
        felt = 2 * U0**2 * (damping[-1] / U0**5) ** (1 / 8)
        name = f"{case}: L/L₁ at t = 1 with λ = {damping[-1]:g}"
        of_limit += [
            kit.at_most(
                f"{name}, its distance from the continuation's", felt, gap[-1], expected=case == STEP
            ),
            kit.at_most(
                f"{name}, its distance from that with 100λ", felt, abs(np.diff(runs["excess"])[-1]) / plateau
            ),
        ]
        of_peak.append(CAPS_THE_WEIGHT(kit.last_slope(damping, runs["largest"]), of=case))
        gaps.loglog(damping, gap, **STYLES[case], lw=1, label=case.label)
        sizes.loglog(damping, runs["largest"], ls="", **STYLES[case])
        sizes.loglog(damping, runs["largest"][-1] * (damping / damping[-1]) ** -0.25, **kit.THEORY)

    runs = stored.load(CUSP.file("damped"))
    resting = Limit.of(CUSP.model).resting_z(NEAR, CUSP.z, NEAR_DAMPING)
    of_trapped = [
        kit.equal(
            f"{CUSP}: dampings with which the loss stays above L₁",
            len(runs["excess"]),
            np.sum(runs["excess"] > 0),
        ),
        kit.close(
            f"{CUSP}, u₀ = {NEAR:g}: the z at which the flow with λ = {NEAR_DAMPING:g} comes to rest",
            resting,
            stored.load("resting")["z"],
            rtol=FIRST_ORDER * NEAR,
        ),
    ]

    critical.set(xlabel="distance $u_0$", ylabel=r"threshold $\lambda_c/u_0^5$", ylim=(1e-5, 2e-4))
    gaps.set(xlabel=r"damping $\lambda$", ylabel=r"$|L - L_{\rm continued}|\,/\,L_1$ at $t = 1$")
    sizes.set(xlabel=r"damping $\lambda$", ylabel="peak of the diverging weight")
    figure.legend(loc="outside lower center", ncols=4)
    caption = (
        "(a) The damping above which the flow is trapped, by bisection; dashed, the limit u₀ → 0 with "
        "nothing fitted. (b) From u₀ = 0.01, λ → 0 gives the continuation only on the route that stays "
        "among real networks. (c) The weights that diverge without damping are capped, at a size that goes "
        r"as $\lambda^{-1/4}$ (dashed)."
    )
    answer = (
        f"On the route through the cusp ({CUSP}) no damping down to {runs['damping'][-1]:g} escapes: at t = "
        f"1 the loss is {left[CUSP]:.6f} L₁."
    )
    plate = kit.Plate("damping", figure, caption)
    return kit.Findings(
        answer, figures=[plate.with_claims(a=of_threshold, b=of_limit, c=of_peak, not_drawn=of_trapped)]
    )
