"""The analytic continuations: their routes in the plane (δ, γ), and those of random teachers."""

from __future__ import annotations

from collections import Counter

import numpy as np
from matplotlib.axes import Axes
from scipy.optimize import brentq

import flowlab as fl
from studies import _kit as kit
from studies._escape.cases import (
    BLUE,
    CASES,
    CUSP,
    DAMPED,
    END_COLOURS,
    FIRST_ORDER,
    HALVES,
    STEP,
    STYLES,
    U0,
    VERMILION,
    Case,
    random_case,
)
from studies._escape.theory import Limit, blown_down

NEAR = 1e-5  # the u₀ of the runs that are held against the theory of u₀ → 0


def compute(out: kit.Output) -> None:
    for case in CASES:
        run = fl.integrate(case.model, "natural", case.start(), 1, through=True)
        run.save(out.path(case.file("continued")))
    fl.integrate(CUSP.model, "natural", CUSP.start(NEAR), NEAR**2, through=True).save(out.path("crossing"))

    rng, count = out.rng("teachers"), out.choose(quick=4, full=40)
    rows = [_follow(*random_case(rng, 2)) for _ in range(count)]
    out.save("teachers", **{key: [row[key] for row in rows] for key in rows[0]})


def _follow(model: fl.Perceptron, z: float) -> kit.Table:
    """The ends that a run from the stable segment passes, when it is continued until the loss has halved."""
    start = model.near_overlap(u=1e-4, z=z)
    run = fl.integrate(model, "natural", start, 5, rtol=1e-6, through=True, events=HALVES)
    return {
        "teacher": np.array(model.teacher, dtype=float),
        "z": z,
        "route": " ".join(passage.reason for passage in run.passages),
        "end": str(run.end.reason),
        "t": run.end.t,
    }


def in_plane(run: fl.Trajectory, t: np.ndarray) -> np.ndarray:
    """δ and γ at the times t. They stay real in the cusp, where the weights are complex."""
    spread, skew, centre, mass = run.at(t, "moments").T
    half = np.array([[-0.5], [0.5]]) * np.sqrt(skew**2 + 4 * spread + 0j)
    p, a = centre + skew / 2 + half, mass * (1 - skew / (2 * half)) / 2
    (w1, w2), (v1, v2) = np.sqrt(p / (1 - p)), a / np.sqrt(p)
    return np.real(blown_down(w2 - w1, (v1 - v2) / (v1 + v2)))


def analyse_plane(stored: kit.Stored) -> kit.Findings:
    runs = {case: fl.load(stored.path(case.file("continued"))) for case in CASES}
    of_passages, of_poles = [], []
    of_losses = [
        kit.at_most(
            f"{case}: L/L₁ of the continuation at t = 1", 0.5, run.loss[-1] / run.model.plateau().loss
        )
        for case, run in runs.items()
    ]
    crossing = fl.load(stored.path("crossing"))
    on_a_line = Limit.of(crossing.model).cusp_times(NEAR, CUSP.z)
    # A passage that is missing fails its claim.
    times = [passage.t for passage in crossing.passages] + [np.nan, np.nan]
    for verb, predicted, t in zip(("enters", "leaves"), on_a_line, times, strict=False):
        name = (
            f"{CUSP}, u₀ = {NEAR:g}: when the continuation {verb} the cusp, predicted from a straight route"
        )
        of_passages.append(kit.close(name, predicted, t, rtol=FIRST_ORDER * NEAR))

    # A route round the cusp would cross δ = 0 at a finite γ. At a step unit δ has a pole instead.
    for case in (STEP, CUSP):
        run = runs[case]
        step = next(passage.t for passage in run.passages if passage.reason == "step_unit")
        delta = run.in_chart("blowdown")[:, 0]
        elsewhere = (np.sign(delta) != np.sign(run.t - step))[np.isfinite(delta) & (run.t != step)]
        of_poles.append(
            kit.equal(f"{case}: δ changes sign at the step and nowhere else", True, not elsewhere.any())
        )
        for side, sign in (("before", -1), ("after", 1)):
            far, near = run.at(step * (1 + sign * np.array([1e-5, 1e-6])), "blowdown")[:, 0]
            name = f"{case}: the order of the pole of δ ∝ v₂w₂², {side} the step"
            of_poles.append(kit.close(name, 3, np.log10(near / far), atol=FIRST_ORDER * 1e-5))

    figure, (close_up, whole) = kit.panels(1, 2, height=3.4)
    _draw_close_up(close_up, runs)
    _draw_whole(whole, runs[STEP], fl.load(stored.path(STEP.file("escaping"))))
    caption = (
        "Routes in the blow-down chart from the stable segment of pos, with u₀ = 0.01. No real network lies "
        "in the grey cusp. (a) The flow sets off along γ (dashed: the limit u₀ → 0), so it either leaves "
        "the cusp behind or runs into it. (b) δ changes sign at infinity. A damped flow turns back before "
        "that, and crosses at the cusp's tip, where v₂ = 0. Both axes are logarithmic away from zero."
    )
    plate = kit.Plate("cusp", figure, caption)
    return kit.Findings("", figures=[plate.with_claims(a=of_passages, b=of_poles, not_drawn=of_losses)])


def _draw_close_up(axes: Axes, runs: dict[Case, fl.Trajectory]) -> None:
    delta = -np.linspace(0, 1.6e-4, 100)
    scale = np.array([[1e4], [1e6]])
    axes.fill_between(1e4 * delta, -1e6 * (-delta) ** 1.5, 1e6 * (-delta) ** 1.5, color="0.88", lw=0)
    entry, leaving = (passage.t for passage in runs[CUSP].passages[:2])
    for case, first, last, line, label in (
        (STEP, 0, 0.8e-6, "-", f"$z_0 = {STEP.z}$"),
        (CUSP, 0, entry, "-", f"$z_0 = {CUSP.z}$"),
        (CUSP, entry, leaving, ":", "complex weights"),
        (CUSP, leaving, 2.2e-6, "-", None),
    ):
        points = scale * in_plane(runs[case], np.linspace(first, last, 40) + 1e-12)
        axes.plot(*points, line, color=STYLES[case]["color"], label=label)
    for case in (STEP, CUSP):
        axes.plot(*scale * np.c_[list(blown_down(U0, case.z))], **STYLES[case], ms=5)
    axes.plot(*scale * in_plane(runs[CUSP], np.array([entry + 1e-12])), "kX", ms=7, label="the flow ends")
    axes.axvline(1e4 * blown_down(U0, CUSP.z)[0], **kit.THEORY)
    axes.text(-0.75, 0, "cusp", va="center", ha="center")
    axes.set(xlabel=r"$\delta/u_0^2$", ylabel=r"$\gamma/u_0^3$", xlim=(-1.6, 0.1), ylim=(-4, 2.5))
    axes.legend(loc="lower right")


def _draw_whole(axes: Axes, run: fl.Trajectory, damped: fl.Trajectory) -> None:
    delta = -np.geomspace(1e-9, 1e4, 300)
    axes.fill_between(delta, -((-delta) ** 1.5), (-delta) ** 1.5, color="0.88", lw=0)
    step = run.passages[0].t
    tip = brentq(lambda t: damped.at(t)[3], 0.9 * step, 1.1 * step, xtol=1e-12 * step)
    for path, centre, colours, width, labels in (
        (run, step, (VERMILION, BLUE), 2.6, ("exact", "continued")),
        (damped, tip, ("black", "black"), 0.7, (DAMPED, None)),
    ):
        before = centre * np.r_[np.linspace(0, 0.9, 100), 1 - np.geomspace(0.1, 1e-6, 60)]
        after = centre + np.geomspace(1e-6 * centre, path.end.t - centre, 200)
        for t, tint, name in zip((before, after), colours, labels, strict=True):
            axes.plot(*path.at(t, "blowdown").T[:2], color=tint, lw=width, label=name)
    for shares, colour in (((1 - 1e-3, 1 - 9e-4), VERMILION), ((1 + 9e-4, 1 + 1e-3), BLUE)):
        tail, head = run.at(step * np.array(shares), "blowdown")[:, :2]
        axes.annotate("", head, tail, arrowprops={"fc": colour, "lw": 0, "headwidth": 10})
    (v1, w1), (v2, w2) = STEP.model.teacher
    axes.plot(*blown_down(U0, STEP.z), **STYLES[STEP], ms=5)
    axes.plot(*blown_down(w1 - w2, (v2 - v1) / (v1 + v2)), "k*", ms=9, label="teacher")
    axes.set_xscale("asinh", linear_width=1e-6)
    axes.set_yscale("asinh", linear_width=1e-9)
    axes.set(xlabel=r"$\delta$", xlim=(-1e4, 1e4), xticks=[-1e4, -1, -1e-4, 0, 1e-4, 1, 1e4])
    axes.set(ylabel=r"$\gamma$", ylim=(-1e10, 1e10), yticks=[-1e6, -1, -1e-6, 0, 1e-6, 1, 1e6])
    axes.minorticks_off()
    axes.text(-1, 0, "cusp", va="center", ha="center")
    axes.legend(loc="lower right")


def analyse_teachers(stored: kit.Stored) -> kit.Findings:
    sample = stored.load("teachers")
    routes, count = [route.split() or ["none"] for route in sample["route"]], len(sample["route"])
    first = np.array([route[0] for route in routes])
    halved, once = sample["end"] == "event", [route.count("step_unit") == 1 for route in routes]
    of_routes = kit.equal(
        "continuations that pass a step unit, or its mirror image, exactly once", count, sum(once)
    )
    of_times = kit.equal("continuations that halve L", count, halved.sum())

    tally = Counter(" → ".join(end.removesuffix("_unit") for end in route) for route in routes).most_common()
    figure, (bars, times) = kit.panels(1, 2)
    names, counts = zip(*tally, strict=True)
    colours = [END_COLOURS.get(name.split()[0] + "_unit", "black") for name in names]
    bars.bar_label(bars.barh(names, counts, color=colours, height=0.6), padding=2)
    bars.tick_params(axis="y", labelsize=8.5)
    bars.set(xlabel="teachers", ylim=(len(tally) - 0.4, -0.6))
    bars.locator_params(axis="x", integer=True)
    for marker, end in zip(kit.MARKERS, END_COLOURS, strict=False):
        times.plot(sample["z"][first == end], sample["t"][first == end], marker, color=END_COLOURS[end])
    times.axhline(np.log(2) / 2, **kit.THEORY, label=r"least possible, $\frac{1}{2}\ln 2$")
    times.set(xlabel="asymmetry $z_0$", ylabel="time to halve $L$", xlim=(-3, 3), ylim=(0.33, None))
    times.legend(loc="lower center")
    caption = (
        "Random teachers of two units, each with one start on its stable segment at u₀ = 0.0001. They have "
        "1 < |v| < 10 and 0.25 < w < 8, with the two w over 20 % apart. (a) The ends that the continuation "
        "passes, in order: a step unit, a derivative unit or a linear unit. (b) The time that it takes to "
        "halve the loss, coloured by the first end."
    )
    answer = (
        f"it halves the loss for {halved.sum()} of {count} random teachers, at times from "
        f"{sample['t'].min():.2f} to {sample['t'].max():.2f}"
    )
    return kit.Findings(
        answer, figures=[kit.Plate("teachers", figure, caption).with_claims(a=[of_routes], b=[of_times])]
    )
