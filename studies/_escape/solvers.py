"""What ordinary solvers report, in the weights, from the same start."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.integrate import Radau

import flowlab as fl
from studies import _kit as kit
from studies._escape.cases import STEP, Case

STEPS, FIXED_STEPS, RTOL, PATIENCE = (1e-2, 1e-3, 1e-4), 1000, 1e-3, 300
UNSTABLE = Case("neg", 1.5)  # where a fixed step raises the loss even without rounding
# The control: well away from the singular set, the same solvers must succeed. Radau is held to TIGHT.
BENIGN, TIGHT = np.array([0.5, 3.0, 9.0, 5.0]), 1e-8
# At that tolerance it nears the end too slowly for PATIENCE. It is followed until w₂ is STEEP.
STEEP, TIGHT_PATIENCE = 1e10, 2000
Field = Callable[[np.ndarray], np.ndarray]

# Each step may err by TIGHT. w₂ starts near 1 and goes as (t* − t)⁻², which gives the time that is left.
REACHES_THE_END = kit.expect.close(
    f"SciPy's Radau on the exact field, at the tolerance {TIGHT:g}: its last time, over t*",
    1,
    rtol=TIGHT_PATIENCE * TIGHT + 10 * STEEP**-0.5,
)


def float64_field(teacher: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """−G⁻¹∇L from the closed forms in float64, with no care for cancellation."""

    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """⟨φ(ax) φ(bx)⟩, its derivative in a, and that one's in b, without their common factor."""
        root = np.sqrt(1 + a * a + b * b)
        return np.array([np.arctan(a * b / root), b / ((1 + a * a) * root), root**-3])

    (w, v), (v0, w0) = weights.reshape(2, 2), teacher.T
    (value, slope, mixed), (value0, slope0, _) = kernel(w[:, None], w), kernel(w[:, None], w0)
    cross = v[:, None] * slope
    fisher = np.block([[np.outer(v, v) * mixed, cross], [cross.T, value]])
    return -np.linalg.solve(fisher, np.r_[v * (slope @ v - slope0 @ v0), value @ v - value0 @ v0])


def euler(field: Field, start: np.ndarray, step: float) -> kit.Table:
    """Natural gradient descent with a fixed gain, until it has taken its steps or breaks down."""
    rows = [start]
    with contextlib.suppress(np.linalg.LinAlgError, FloatingPointError), np.errstate(all="raise"):
        while len(rows) <= FIXED_STEPS:
            rows.append(rows[-1] + step * field(rows[-1]))
    return {"t": step * np.arange(len(rows)), "y": np.array(rows)}


def radau(
    field: Field, start: np.ndarray, rtol: float = RTOL, patience: int = PATIENCE, steep: float = np.inf
) -> kit.Table:
    """SciPy's Radau, until it stops, has taken `patience` steps, or has a w₂ of the size `steep`."""
    t, rows = [0.0], [start]
    try:
        solver, message = Radau(lambda _, y: field(y), 0, start, 1, rtol=rtol, atol=rtol / 1000), None
        while solver.status == "running" and len(t) <= patience and abs(rows[-1][1]) < steep:
            message = solver.step()
            t.append(solver.t)
            rows.append(solver.y)
        message = message or ("finished" if t[-1] == 1 else f"still running after {len(t) - 1} steps")
    except np.linalg.LinAlgError as error:
        message = str(error)
    return {"t": np.array(t), "y": np.array(rows), "message": message.rstrip(".")}


def compute(out: kit.Output) -> None:
    model, start = STEP.model, STEP.start().in_chart("weights")
    rounded = partial(float64_field, np.array(model.teacher, dtype=float))
    exact = partial(fl.velocity, model, "natural")
    for step in STEPS:
        path = euler(rounded, start, step)
        shown = np.unique(np.geomspace(1, len(path["t"]), 40).round().astype(int)) - 1
        out.save(f"euler_{step:g}", t=path["t"][shown], loss=[model.loss(y) for y in path["y"][shown]])
    out.save("radau_float64", **radau(rounded, start))
    out.save("radau_exact", **radau(exact, start))
    out.save("radau_tight", **radau(exact, start, TIGHT, TIGHT_PATIENCE, STEEP))
    out.save(
        "control",
        exact=fl.integrate(model, "natural", BENIGN, 1).y[-1],
        radau=radau(rounded, BENIGN, TIGHT)["y"][-1],
        rises=[np.diff(model.loss(euler(rounded, BENIGN, step)["y"][:50])).max() > 0 for step in STEPS],
    )

    start = UNSTABLE.start().in_chart("weights")
    after = start + min(STEPS) * fl.velocity(UNSTABLE.model, "natural", start)
    out.save("one_step", growth=UNSTABLE.model.loss(after) / UNSTABLE.model.loss(start))
    fl.integrate(UNSTABLE.model, "natural", UNSTABLE.start(), 1).save(out.path(UNSTABLE.file("exact")))


def analyse(stored: kit.Stored) -> kit.Findings:
    run, unstable = (fl.load(stored.path(case.file("exact"))) for case in (STEP, UNSTABLE))
    continued, plateau = fl.load(stored.path(STEP.file("continued"))), run.model.plateau().loss
    rounded, exact = stored.load("radau_float64"), stored.load("radau_exact")
    tight, control = stored.load("radau_tight"), stored.load("control")
    least, *_, largest = run.model.spectrum(run.start)
    fixed = {step: stored.load(f"euler_{step:g}") for step in STEPS}
    growth = stored.load("one_step")["growth"]
    rises = sum(len(path["t"]) == 1 or path["loss"][1:].max() > path["loss"][0] for path in fixed.values())
    of_euler = kit.equal("fixed step sizes that raise the loss, or cannot take a step", len(STEPS), rises)
    related = [
        kit.at_least(
            "G's condition number at the start, against 2⁵², past which float64 keeps no digit",
            2.0**52,
            largest / least,
        ),
        kit.equal(
            "control, from a start far from the singular set: fixed step sizes that raise the loss",
            0,
            control["rises"].sum(),
        ),
        kit.at_most(
            f"control: the error at t = 1 of SciPy's Radau in float64 from there, at the tolerance {TIGHT:g}",
            100 * TIGHT,
            abs(control["radau"] / control["exact"] - 1).max(),
        ),
        REACHES_THE_END(tight["t"][-1] / run.end.t),
        kit.at_least(
            f"{UNSTABLE}: the factor by which L grows in one step of {min(STEPS):g} along the exact field",
            1,
            growth,
        ),
    ]

    figure, (losses, weights) = kit.panels(1, 2, height=3.1)
    for (step, path), marker in zip(fixed.items(), kit.MARKERS, strict=False):
        losses.loglog(
            path["t"][1:], path["loss"][1:] / plateau, marker=marker, ms=2.5, lw=1, label=f"step {step:g}"
        )
    losses.loglog(continued.t[1:], continued.loss[1:] / plateau, **kit.THEORY, label="the flow, continued")
    losses.set(xlabel="time $t$", ylabel="$L/L_1$", xlim=(1e-6, 20), ylim=(0.1, 1e16), title="fixed steps")
    for path, marker, label in ((exact, "o", "on the exact field"), (rounded, "x", "on the float64 field")):
        weights.semilogy(1e5 * path["t"], abs(path["y"][:, 1]), marker, mfc="none", label=label)
    t = run.end.t * (1 - np.geomspace(1, 1e-4, 100))
    weights.semilogy(1e5 * t, run.at(t)[:, 1], **kit.THEORY, label="the flow")
    weights.set(xlabel=r"time $t \times 10^5$", ylabel="$w_2$", ylim=(1, 1e5), xlim=(-0.05, 1.8))
    weights.set_title("SciPy's Radau")
    losses.legend(loc="upper left")
    weights.legend()
    caption = (
        "Other solvers from pos, u₀ = 0.01, z₀ = 1.5. (a) Euler's method in float64, for up to "
        f"{FIXED_STEPS} steps. (b) SciPy's Radau at its default tolerance. In float64, where G's condition "
        f"number of {largest / least:.0e} leaves no digit, it stops at t = {rounded['t'][-1]:.2g} "
        f"(“{rounded['message']}”). Given the exact field it stops at t = {exact['t'][-1]:.3g} "
        f"(“{exact['message']}”), which is the end, though it cannot say so."
    )
    question = kit.OpenQuestion(
        "Why does a fixed-step solver raise the loss on the natural flow of neg, which only lowers it?",
        "Rounding is not the only cause. From u₀ = 0.01, z₀ = 1.5 the solution ends at t* = "
        f"{unstable.end.t:.3g}, well within the first step. One Euler step of {min(STEPS):g} along the "
        f"exact field multiplies L by {growth:.3g}.",
    )
    plate = kit.Plate("solvers", figure, caption).with_claims(a=[of_euler], not_drawn=related)
    return kit.Findings("", figures=[plate], open_questions=[question])
