"""Escape from the stable segment.

Does the natural gradient escape from the stable part of the plateau, where the plain gradient is trapped?

Two erf units on one Gaussian input learn a teacher. They start on the stable segment, a small distance u₀
apart, and follow the natural flow.

One unit soon becomes faint, and its node moves downhill on |E(p)|, for a curve E that depends on the teacher
alone. The flow escapes if the node meets a zero of E. Otherwise the flow ends, in one of four ways: as a step
unit, a linear unit, a dead unit or a derivative unit.

There are two ways past an end: the analytic continuation, and damping. Both are measured. So is what ordinary
solvers of differential equations report from the same start.

The predictions are limits for u₀ → 0. They come from E, and from G and ∇L at single points, so
they owe nothing to the runs. That Gauss–Newton flows run into the boundary of a model is known (Transtrum,
Machta and Sethna, Phys. Rev. E 83, 036701, 2011).
"""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

import flowlab as fl
from studies import _kit as kit
from studies._escape import damping, ends, outcomes, proofs, routes, solvers
from studies._escape.cases import BLUE, HALVING, STEP, TEACHER_TERMS, VERMILION
from studies._escape.theory import Limit

HORIZON = 30

TERMS = (
    *kit.terms.PERCEPTRON,
    *TEACHER_TERMS,
    kit.Term(
        "Node $p$",
        "A unit's input weight on a scale from 0 to 1: $p = w^2/(1 + w^2)$. At $p = 0$ the unit is a "
        "straight line, and at $p = 1$ a step.",
        ["node"],
    ),
    kit.Term(
        "Faint unit", "A unit whose output weight is so small that it hardly adds to the student's output."
    ),
    kit.Term(
        "Curve $E$",
        "A function of the faint unit's node, computed from the teacher before any run. Its square is twice "
        "the loss that such a unit could remove. Its shape predicts what the natural flow meets first, and "
        "when.",
        ["E"],
    ),
    kit.Term(
        "Analytic continuation",
        "The one smooth extension of a solution past its end, found in coordinates that stay finite there. "
        "It may pass through infinite or complex weights, so no learner could follow it.",
        ["continuation", "continued"],
    ),
    kit.Term(
        "Ball arithmetic",
        "Computing with intervals that are certain to contain the true values. It turns a run into a proof.",
    ),
    kit.Term(
        "The theorem's rate $c$",
        "A positive number such that, from the stable segment of a teacher of two units, the natural flow "
        "lowers the loss by at least $c$ in each unit of time. A loss that starts at $L_0$ and cannot pass "
        "$L_1$ can do so only until the time $(L_0 - L_1)/c$. The proof is in flowlab's manual, under “When "
        "the natural flow escapes”.",
        ["c"],
    ),
    kit.Term(
        "Cusp",
        r"The part of the blow-down chart where $\delta < 0$ and $\gamma^2 < |\delta|^3$. No real weights "
        "give such a point. On its border lie the derivative units.",
    ),
    kit.Term(
        r"Threshold $\lambda_c$", "The largest damping with which the natural flow still escapes.", ["λ_c"]
    ),
    kit.Term(
        "Exact flow and exact field",
        "The natural flow, and its velocity, with no damping and with enough digits that rounding does not "
        "matter.",
        ["exact flow", "exact field"],
    ),
    kit.Term(
        "Euler's method and Radau",
        "Two ways to solve a differential equation. Euler's takes steps of one size along the velocity, as "
        "gradient descent does. Radau, here from the library SciPy, is an implicit method that chooses its "
        "steps to keep a tolerance.",
        ["Euler", "Radau"],
    ),
)


def compute(out: kit.Output) -> None:
    fl.integrate(STEP.model, "plain", STEP.start(), HORIZON).save(out.path(STEP.file("plain")))
    fl.integrate(HALVING.model, "natural", HALVING.start(), 3).save(out.path(HALVING.file("exact")))
    for part, activity in (
        (outcomes, "testing the predicted outcomes on random teachers"),
        (proofs, "proving ends and escapes in ball arithmetic"),
        (ends, "timing the ends"),
        (routes, "continuing the flow through its ends"),
        (damping, "finding the damping that traps the flow"),
        (solvers, "trying ordinary solvers"),
    ):
        out.progress(activity)
        part.compute(out)


def analyse(stored: kit.Stored) -> kit.Findings:
    plain, exact, continued = (
        fl.load(stored.path(STEP.file(run))) for run in ("plain", "exact", "continued")
    )
    predicted, proved = outcomes.analyse(stored), proofs.analyse(stored)
    teachers, damped = routes.analyse_teachers(stored), damping.analyse(stored)
    parts = (
        predicted,
        ends.analyse(stored),
        routes.analyse_plane(stored),
        teachers,
        damped,
        solvers.analyse(stored),
    )
    above = exact.excess_loss[-1]

    misprint = kit.Misprint(
        "§12.2.5",
        "the natural flow enters $R$ and leaves it at once",
        "for a teacher of two units L is never below L₁, and the solution ceases to exist, in a measured "
        "time of order u₀² or u₀³",
        kit.at_most(
            f"{STEP}: the least L − L₁ of the exact flow, if it escaped as printed",
            0,
            exact.excess_loss.min(),
            expected=False,
        ),
        kit.between(f"{STEP}: L − L₁ at the end of the exact flow", 0, exact.excess_loss[0], above),
    )
    questions = [
        kit.OpenQuestion(
            "Does the natural gradient escape from the stable segment at all?",
            "Never for a teacher of two units, and sometimes for a larger one. The analytic continuation "
            f"through an end does escape: {teachers.answer}. With damping it depends on λ and on the route.",
            "A proof that E decides the outcome, and what happens with vector inputs or a larger student.",
        ),
        kit.OpenQuestion(
            "The blow-down chart has a cusp-shaped region that holds no network. Does the route go round it?",
            "No. It heads away from the cusp, or into it, where the flow ends and its continuation crosses "
            "with complex weights. δ then changes sign at infinity, as one unit becomes a step. So the "
            "route goes through infinity in weight space.",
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
        "It depends on the teacher. For a teacher of two units it never does: the loss is never below the "
        "plateau's, and the solution ceases to exist. That is a theorem, for two erf units on one Gaussian "
        "input. For a few larger teachers it does, which is proved by computer for examples.\n\n"
        "Proved by argument: for any teacher of two units whose best single unit is not linear, the loss "
        "stays at or above L₁, and from near the plateau the solution ceases to exist by the time "
        "(L₀ − L₁)/c.\n\n"
        f"Proved in ball arithmetic. {proved.answer}\n\n"
        f"Measured: {predicted.answer} Continued analytically through its ends, the flow escapes for "
        "teachers of two units as well. A damped flow follows it only on some routes, and only for λ of "
        "order u₀⁵."
    )
    stays_trapped = kit.at_least(
        f"{STEP}: the plain flow's least L − L₁, to t = {HORIZON}", 0, plain.excess_loss.min()
    )
    overview = headline(stored, plain, exact, continued).with_claims(
        a=[stays_trapped, *misprint.claims], not_drawn=proved.claims
    )
    return kit.Findings(
        answer,
        figures=[overview, *(plate for part in parts for plate in part.figures)],
        terms=TERMS,
        misprints=[misprint],
        open_questions=[*questions, *(question for part in parts for question in part.open_questions)],
    )


def headline(
    stored: kit.Stored, plain: fl.Trajectory, exact: fl.Trajectory, continued: fl.Trajectory
) -> kit.Plate:
    figure, (losses, larger, phases) = kit.panels(1, 3, height=3.4)
    draw_losses(losses, plain, exact, continued)
    draw_escape(larger, fl.load(stored.path(HALVING.file("exact"))))
    draw_phases(phases, *damping.thresholds(stored, STEP)[:2])
    caption = (
        "The natural flow from the stable segment (z₀ = 1.5; u₀ = 0.01 in a and b). (a) For pos, a teacher "
        "of two units, it ends at t*, just above the plateau, and only its analytic continuation falls "
        "below. The vertical axis is logarithmic away from zero. (b) For “halving”, a teacher of four, it "
        "meets no end, and halves the loss. (c) On pos, damping keeps the weights finite, and traps the "
        "flow unless it is tiny. The dashed line is the theory, with nothing fitted."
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
    axes.set_title("Teacher of two: it ends first")


def draw_escape(axes: Axes, run: fl.Trajectory) -> None:
    plateau, shown = HALVING.model.plateau().loss, run.t > 0
    axes.plot(run.t[shown], run.excess_loss[shown] / plateau, color=VERMILION, lw=2.2)
    axes.axhline(0, color="black", lw=0.5)
    axes.text(2e-7, -3e-2, "natural flow:\nescapes", color=VERMILION, fontweight="bold")
    axes.set_yscale("symlog", linthresh=1e-5, linscale=1.5)
    axes.set(xscale="log", xlim=(1e-7, HORIZON), ylim=(-1.5, 2e-4), yticks=[-1, -1e-2, -1e-4, 0, 1e-4])
    axes.set(xlabel="time $t$", ylabel="$(L - L_1)/L_1$", title="A teacher of four: it escapes")


def draw_phases(axes: Axes, u: np.ndarray, threshold: np.ndarray) -> None:
    span, limits = np.array([5e-6, 0.2]), (1e-32, 1e-7)
    theory = Limit.of(STEP.model).threshold(1, STEP.z) * span**5
    axes.fill_between(span, theory, limits[1], color="0.9", lw=0)
    axes.fill_between(span, limits[0], theory, color=BLUE, alpha=0.15, lw=0)
    axes.loglog(u, threshold, "o", color=VERMILION, ms=6, label="measured")
    axes.loglog(span, theory, **kit.THEORY, label=r"theory, $\lambda_c \propto u_0^5$")
    axes.text(3e-5, 1e-13, "trapped", color="0.35", size=12)
    axes.text(3e-3, 1e-22, "escapes", color=BLUE, size=12, fontweight="bold")
    axes.set(xlabel="starting distance $u_0$", ylabel=r"damping $\lambda$", xlim=span, ylim=limits)
    axes.set_title("Only tiny damping escapes")
    axes.legend(loc="lower right")


if __name__ == "__main__":
    kit.run_script(__file__)
