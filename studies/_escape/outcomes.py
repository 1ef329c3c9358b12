"""The curve E: what it predicts for one teacher of each outcome, and for random teachers."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

import flowlab as fl
from studies import _kit as kit
from studies._escape.cases import (
    CUSP,
    DYING,
    END_COLOURS,
    ESCAPING,
    LEAVES,
    STEP,
    Case,
    in_words,
    random_case,
)

# The theory drops terms of relative size u₀, with a coefficient that depends on the teacher. So each start is
# run from two distances, and the error of the predicted time is extrapolated to u₀ = 0.
DISTANCES = 1e-6, 1e-8
# Below this, that error is the prediction's own or the run's.
RESOLVED = 1e-5
SIZES = 2, 3, 4, 5
EXAMPLES = STEP, CUSP, Case("linear", -1.5), DYING, ESCAPING


def _measured(model: fl.Perceptron, u: float, z: float) -> fl.Trajectory:
    return fl.integrate(model, "natural", model.near_overlap(u, z), 1e-3, rtol=1e-8, events=LEAVES)


def _outcome(run: fl.Trajectory) -> str:
    return "escape" if run.end.reason == "event" else str(run.end.reason)


def _row(model: fl.Perceptron, z: float) -> kit.Table:
    """The predicted and the measured outcome of one start, and their times from each of the DISTANCES."""
    runs, outcome = (
        [_measured(model, u, z) for u in DISTANCES],
        model.escape_curve().outcome(DISTANCES[-1], z),
    )
    power = 3 if outcome.reason == "derivative_unit" else 2
    return {
        "units": len(model.teacher),
        "predicted": outcome.reason,
        "measured": _outcome(runs[-1]),
        "predicted_t": outcome.t * (np.array(DISTANCES) / DISTANCES[-1]) ** power,
        "measured_t": [run.end.t for run in runs],
    }


def compute(out: kit.Output) -> None:
    rng, each = out.rng("outcomes"), out.choose(quick=3, full=100)
    rows = [_row(*random_case(rng, units)) for units in SIZES for _ in range(each)]
    out.save("outcomes", **{key: [row[key] for row in rows] for key in rows[0]})
    out.save(
        "examples",
        predicted=[case.model.escape_curve().outcome(DISTANCES[-1], case.z).reason for case in EXAMPLES],
        measured=[_outcome(_measured(case.model, DISTANCES[-1], case.z)) for case in EXAMPLES],
    )
    for case in EXAMPLES:
        _measured(case.model, 1e-4, case.z).save(out.path(case.file("faint")))


def analyse(stored: kit.Stored) -> kit.Findings:
    sample, examples = stored.load("outcomes"), stored.load("examples")
    count, escapes = len(sample["units"]), sample["measured"] == "escape"
    is_right = sample["predicted"] == sample["measured"]
    far, near = (sample["measured_t"] / sample["predicted_t"] - 1).T
    in_the_limit = near - (far - near) * DISTANCES[1] / (DISTANCES[0] - DISTANCES[1])
    of_examples = [
        kit.equal("different outcomes among the five teachers", 5, len({*examples["measured"]})),
        kit.equal(
            "of these, outcomes that E predicts", 5, np.sum(examples["predicted"] == examples["measured"])
        ),
    ]
    of_outcomes = [
        kit.equal("random teachers whose outcome E predicts", count, is_right.sum()),
        kit.equal("teachers of two units that escape", 0, escapes[sample["units"] == 2].sum()),
    ]
    of_times = kit.equal(
        f"random teachers whose predicted time is right to {RESOLVED:g}, in the limit u₀ → 0",
        count,
        np.sum(abs(in_the_limit) <= RESOLVED),
    )
    shares = (
        f"{escapes[sample['units'] == n].sum()} of {np.sum(sample['units'] == n)} teachers with {n} units"
        for n in SIZES
    )
    answer = (
        f"one curve, E, predicts the outcome for {is_right.sum()} of {count} random teachers, and its "
        f"time to a median relative error of {np.median(abs(near)):.0e}. "
        f"The flow escapes for {', '.join(shares)}."
    )
    return kit.Findings(
        answer,
        figures=[
            _draw_curves(stored).with_claims(of_examples),
            _draw_sample(sample).with_claims(a=of_outcomes, b=[of_times]),
        ],
    )


def _draw_curves(stored: kit.Stored) -> kit.Plate:
    figure, panels = kit.panels(2, 3, height=2.6)
    for case, axes in zip(EXAMPLES, panels, strict=False):
        _draw_curve(axes, case, fl.load(stored.path(case.file("faint"))))
    panels[-1].remove()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="center", bbox_to_anchor=(0.84, 0.27))
    caption = (
        "The curve E for one teacher of each outcome, and the faint unit's node in a run from u₀ = 0.0001. "
        "It starts at the plateau's node and moves downhill on |E|. In (b) it meets the other unit at once."
    )
    return kit.Plate("curves", figure, caption)


def _draw_curve(axes: Axes, case: Case, run: fl.Trajectory) -> None:
    curve = case.model.escape_curve()
    outcome, p = curve.outcome(1e-4, case.z), np.sin(np.linspace(0, np.pi / 2, 100)) ** 2
    t = run.t[-1] * np.append(np.linspace(0, 0.95, 20), 1 - np.geomspace(0.03, 1e-4, 6))
    w, v = np.split(run.at(t), 2, axis=1)
    faint = np.take_along_axis(w, abs(v * w / np.hypot(1, w)).argmin(axis=1)[:, None], axis=1)[:, 0]
    nodes = faint**2 / (1 + faint**2)
    if outcome.reason == "escape":
        axes.axhline(0, color="0.7", lw=0.6)
    if outcome.reason in ("escape", "dead_unit"):
        p = np.linspace(2 * curve.node - outcome.node, 2 * outcome.node - curve.node, 100).clip(0, 1)
    axes.plot(p, curve(p), **kit.THEORY, label="$E(p)$")
    axes.plot(nodes, curve(nodes), "o-", color=END_COLOURS[outcome.reason], lw=3, label="a run")
    axes.plot(curve.node, curve(curve.node), "ko", mfc="none", ms=10, label="the plateau's node")
    axes.plot(outcome.node, curve(outcome.node), "kx", ms=7, label="predicted outcome")
    axes.set(xlabel="node $p$", ylabel="$E$", title=f"{case.label}: {in_words(outcome.reason)}")


def _draw_sample(sample: kit.Table) -> kit.Plate:
    figure, (shares, times) = kit.panels(1, 2, height=3.2)
    below = np.zeros(len(SIZES))
    for (reason, colour), marker in zip(END_COLOURS.items(), kit.MARKERS, strict=False):
        chosen = sample["measured"] == reason
        counts = np.array([np.sum(chosen & (sample["units"] == n)) for n in SIZES])
        shares.bar(SIZES, counts, bottom=below, color=colour, label=in_words(reason))
        below += counts
        times.loglog(
            sample["predicted_t"][chosen, -1], sample["measured_t"][chosen, -1], marker, color=colour, ms=3
        )
    span = np.sort(sample["predicted_t"][:, -1])[[0, -1]]
    times.plot(span, span, **kit.THEORY)
    shares.set(xlabel="units of the teacher", ylabel="teachers", xticks=SIZES)
    times.set(xlabel="predicted time", ylabel="measured time")
    figure.legend(loc="outside lower center", ncols=5)
    caption = (
        "Random teachers with 1 < |v| < 10 and 0.25 < w < 8, and no two w within 20 %. Each has one start on "
        f"its stable segment at u₀ = {DISTANCES[-1]:g}. (a) What the flow meets first. (b) When, against the "
        "prediction from E."
    )
    return kit.Plate("outcomes", figure, caption)
