"""Escape from the stable segment.

Does the natural gradient escape from the stable part of the plateau, where the plain gradient is trapped?

Two erf units learn a teacher of two, and start at the distance u₀ = w₂ − w₁ from the best single unit, whose
loss is L₁. The flow is followed in charts that stay regular where the weights diverge, so each end is located
as a root. An end is named after what one unit becomes: a step (w → ∞), a derivative (the units merge as
v → ±∞, on the cusp of the blow-down chart) or a linear function (w → 0).

There are two ways past an end: to continue analytically, and to damp G by λI. Both are measured. So are the
reports of ordinary solvers.

The predictions are limits for u₀ → 0. They are found from G and ∇L at single points and by quadrature, so
they owe nothing to the runs. That Gauss–Newton flows run into the boundary of a model is known (Transtrum,
Machta and Sethna, Phys. Rev. E 83, 036701, 2011).
"""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from scipy.optimize import brentq

import flowlab as fl
from studies import _kit as kit
from studies._escape import damping, ends, routes, solvers
from studies._escape.cases import BLUE, CUSP, DAMPED, STEP, U0, VERMILION
from studies._escape.theory import Limit

HORIZON = 30


def compute(out: kit.Output) -> None:
    fl.integrate(STEP.model, "plain", STEP.start(), HORIZON).save(out.path(STEP.file("plain")))
    for part in (ends, routes, damping, solvers):
        part.compute(out)


def analyse(stored: kit.Stored) -> kit.Findings:
    plain, exact, continued = (
        fl.load(stored.path(STEP.file(run))) for run in ("plain", "exact", "continued")
    )
    first_ends, teachers, damped = (
        ends.analyse_map(stored),
        routes.analyse_teachers(stored),
        damping.analyse(stored),
    )
    times, plane, others = ends.analyse_times(stored), routes.analyse_plane(stored), solvers.analyse(stored)
    parts = first_ends, times, plane, teachers, damped, others

    plateau, above = exact.model.plateau().loss, exact.excess_loss[-1]
    halved = brentq(lambda t: exact.model.loss(continued.at(t)) - plateau / 2, 0.01, continued.end.t)
    u, threshold, _ = damping.thresholds(stored, STEP)
    on_cusp = fl.load(stored.path(CUSP.file("exact")))

    misprint = kit.Misprint(
        "§12.2.5",
        "the natural flow enters R and leaves it at once",
        "from the stable segment it leaves weight space, in a time of order u₀² or u₀³, with L still above "
        "L₁",
        kit.at_most(
            f"{STEP}: the least L − L₁ of the exact flow", 0, exact.excess_loss.min(), expected=False
        ),
        kit.between(f"{STEP}: L − L₁ at the end of the exact flow", 0, exact.excess_loss[0], above),
    )
    questions = [
        kit.OpenQuestion(
            "Does the natural gradient escape from the stable segment at all?",
            f"Not as a curve of weights: {first_ends.answer}. It does escape if it is continued "
            f"analytically: {teachers.answer}. With damping it depends on λ and on the route.",
            "Whether this holds for every teacher, for vector inputs or for more units. Nothing here is a "
            "proof.",
        ),
        kit.OpenQuestion(
            "Does the route go round the cusp?",
            "No. It heads away from the cusp, or into it, where the flow ends and its continuation crosses "
            "with complex weights. δ then changes sign at infinity, as one unit becomes a step. So the "
            "notes' other guess, a route through infinity in weight space, is the right one.",
        ),
        kit.OpenQuestion(
            "Does vanishing damping select the analytic continuation?",
            "Only on the route that passes a step unit and nothing else. At a derivative or a linear unit "
            "the continuation leaves the real networks, which a damped flow cannot do, and λ → 0 gives "
            "another curve. " + damped.answer,
            "The other curve is presumably the natural flow along the model's boundary; that was not tested.",
        ),
    ]
    answer = (
        f"Not by itself, for these teachers of two units. "
        f"Measured: from u₀ = {U0}, z₀ = {STEP.z} on pos, one weight runs to infinity and the "
        f"solution ceases to exist at t* = {exact.end.t:.6g}, with the loss still {above:.1e} above the "
        f"plateau's. From z₀ = −{-CUSP.z} the units merge, at t* = {on_cusp.end.t:.6g}. In all, "
        f"{first_ends.answer}. Continued analytically through infinity, the first flow halves the loss at "
        f"t = {halved:.4f}. Damped, it escapes only for λ < {threshold[-1] / u[-1] ** 5:.2g} u₀⁵, and tends "
        "to the continuation as λ → 0; the second stays trapped at every damping tried. Conjectured: that "
        "the same holds for all teachers of two units."
    )
    return kit.Findings(
        answer,
        claims=[
            kit.at_least(
                f"{STEP}: the plain flow's least L − L₁, to t = {HORIZON}", 0, plain.excess_loss.min()
            ),
            *(claim for part in parts for claim in part.claims),
        ],
        figures=[
            headline(stored, plain, exact, continued),
            *(plate for part in parts for plate in part.figures),
        ],
        misprints=[misprint],
        open_questions=[*questions, *(question for part in parts for question in part.open_questions)],
    )


def headline(
    stored: kit.Stored, plain: fl.Trajectory, exact: fl.Trajectory, continued: fl.Trajectory
) -> kit.Plate:
    figure, (losses, weights, phases) = kit.panels(1, 3, height=3.4)
    draw_losses(losses, plain, exact, continued)
    draw_weight(weights, continued, fl.load(stored.path(STEP.file("escaping"))))
    draw_phases(phases, *damping.thresholds(stored, STEP)[:2])
    caption = (
        "The natural flow from the stable segment (teacher pos, z₀ = 1.5; u₀ = 0.01 in a and b). (a) It "
        "ends at t*, just above the plateau, and only its analytic continuation falls below. The vertical "
        "axis is logarithmic away from zero. (b) At t* one unit becomes a step. (c) Damping keeps the "
        "weights finite, and traps the flow unless it is tiny. The dashed line is the theory, with nothing "
        "fitted."
    )
    return kit.Plate("escape", figure, caption)


def draw_losses(axes: Axes, plain: fl.Trajectory, exact: fl.Trajectory, continued: fl.Trajectory) -> None:
    model, end = STEP.model, exact.end.t
    plateau = model.plateau().loss
    for run, t, colour in (
        (plain, np.geomspace(1e-7, HORIZON, 60), "0.45"),
        (continued, end + np.geomspace(1e-3 * end, continued.end.t - end, 80), BLUE),
        (exact, np.geomspace(1e-7, 0.999 * end, 60), VERMILION),
    ):
        axes.plot(t, [model.loss(weights) / plateau - 1 for weights in run.at(t)], color=colour, lw=2.2)
    axes.plot(end, exact.excess_loss[-1] / plateau, "kX", ms=8)
    axes.axhline(0, color="black", lw=0.5)
    axes.text(2e-3, 5e-5, "plain flow: trapped", color="0.35")
    axes.text(4e-5, 2e-6, "natural flow: ends at $t^*$", color=VERMILION, fontweight="bold")
    axes.text(4e-3, -1.5e-3, "its continuation\nescapes", color=BLUE, fontweight="bold")
    axes.text(1.4e-7, 6e-7, "plateau", size=9)
    axes.set_yscale("symlog", linthresh=1e-5, linscale=1.5)
    axes.set(xscale="log", xlim=(1e-7, HORIZON), ylim=(-1.5, 2e-4), yticks=[-1, -1e-2, -1e-4, 0, 1e-4])
    axes.set(xlabel="time $t$", ylabel="loss above the plateau, $(L - L_1)/L_1$")
    axes.set_title("The flow ends before it escapes")


def draw_weight(axes: Axes, continued: fl.Trajectory, damped: fl.Trajectory) -> None:
    end, left = continued.passages[0].t, np.geomspace(1e-3, 0.2, 100)
    for share, colour in ((1 - left, VERMILION), (1 + left, BLUE)):
        axes.semilogy(share, continued.at(end * share)[:, 1], color=colour, lw=2.2)
    share = np.linspace(0.8, 1.2, 300)
    axes.semilogy(share, damped.at(end * share)[:, 1], color="black", lw=0.9)
    axes.text(0.98, 1e3, r"$w_2 \to \infty$" + "\n" + r"$v_2 \to 0$", color=VERMILION, ha="right")
    axes.text(1.02, 1e3, "back, with $v_2$\nof the other sign", color=BLUE)
    axes.annotate(DAMPED, (1, 35), (1, 1.5), ha="center", arrowprops={"arrowstyle": "->", "lw": 0.5})
    axes.set(xlabel="time $t/t^*$", ylabel="input weight $w_2$", xlim=(0.8, 1.2), ylim=(1, 1e4))
    axes.set_title("A weight runs to infinity")


def draw_phases(axes: Axes, u: np.ndarray, threshold: np.ndarray) -> None:
    span, limits = np.array([5e-5, 0.2]), (1e-27, 1e-7)
    theory = Limit.of(STEP.model).threshold(1, STEP.z) * span**5
    axes.fill_between(span, theory, limits[1], color="0.9", lw=0)
    axes.fill_between(span, limits[0], theory, color=BLUE, alpha=0.15, lw=0)
    axes.loglog(u, threshold, "o", color=VERMILION, ms=6, label="measured")
    axes.loglog(span, theory, **kit.THEORY, label=r"theory, $\lambda_c \propto u_0^5$")
    axes.text(2e-4, 1e-12, "trapped", color="0.35", size=12)
    axes.text(8e-3, 1e-20, "escapes", color=BLUE, size=12, fontweight="bold")
    axes.set(xlabel="starting distance $u_0$", ylabel=r"damping $\lambda$", xlim=span, ylim=limits)
    axes.set_title("Only tiny damping escapes")
    axes.legend(loc="lower right")


if __name__ == "__main__":
    kit.run_script(__file__)
