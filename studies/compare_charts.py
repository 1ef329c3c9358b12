"""One trajectory in every chart.

What does the choice of a chart change: the curve, or only its conditioning and its cost?

The natural flow for the teacher pos runs from (u₀, z₀ = 0.3) until it has halved the plateau's loss. It is
integrated again in each chart, to ten digits and with a cap on the steps. At the start, the velocity is also
found by a float64 solve with the correctly rounded G and ∇L of each chart.

Three flows are then defined in the weights and in the overlap chart. To test the natural flow's invariance,
and not assume it, the overlap chart's version is computed from that chart's G.
"""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

import flowlab as fl
from studies import _kit as kit

MODEL = fl.Perceptron("pos")
DIGITS, Z = 10, 0.3
EPSILON = np.finfo(float).eps
# The power of u in G's condition number. In the moments, a change of the skew moves f only by Δ ~ u².
POWERS = {"weights": -6, "overlap": -6, "blowdown": 0, "moments": -4}
CHARTS = (*POWERS, "step")
LABELS = {"weights": "weights"} | {chart: f"{chart.replace('blow', 'blow-')} chart" for chart in CHARTS[1:]}
BITS = {"float64": 53, "double-double": 106}
# In that chart G's condition number stays at a few thousand.
SOLVES_WELL = kit.expect.at_most("blow-down chart: largest error of a float64 solve", 4000 * EPSILON)

FAR, DAMPING = 0.5, 1e-3
OVERLAP = MODEL.overlap_chart()
NATURAL_IN_OVERLAP = fl.MetricFlow(
    lambda y: MODEL.fisher(OVERLAP.to_weights(y), "overlap"), defined_in="overlap"
)
PAIRS = {
    "plain": (fl.Plain(), fl.Plain(defined_in="overlap")),
    "natural": (fl.Natural(), NATURAL_IN_OVERLAP),
    "damped": (fl.Natural(DAMPING), fl.Natural(DAMPING, defined_in="overlap")),
}

TERMS = (
    *kit.terms.PERCEPTRON,
    kit.Term(
        "Moments chart",
        "Coordinates that describe the two units as a pair of masses on a line, by their total mass, "
        "centre, spread and skew. The natural flow is smooth in them where the units merge.",
        ["moments"],
    ),
    kit.Term(
        "Step chart",
        "A variant of the moments chart that stays finite where an input weight runs to infinity.",
    ),
    kit.Term(
        "Automatic run",
        "The run in which flowlab chooses the charts itself. The others are compared with it.",
    ),
    kit.Term(
        "Guard digits",
        "Extra digits that are carried while the velocity is computed, so that rounding does not spoil it. "
        "The precision is counted in bits, and float64 has 53.",
        ["guard digits", "bits in the weights"],
    ),
    kit.Term("Field", "The flow's velocity as a function of the position. Each evaluation of it costs time."),
)


def float64_error(point: fl.Point, chart: str) -> float:
    exact = fl.velocity(MODEL, "natural", point, chart)
    try:
        solved = -np.linalg.solve(MODEL.fisher(point, chart), MODEL.gradient(point, chart))
    except np.linalg.LinAlgError:
        return 1
    return float(np.linalg.norm(solved - exact) / np.linalg.norm(exact))


def compute(out: kit.Output) -> None:
    halved = fl.loss_below(0.5, of="plateau")
    sizes = out.choose(quick=[1e-1, 1e-3], full=[1e-1, 1e-2, 1e-4, 1e-6, 1e-8])
    cap = out.choose(quick=200, full=800)
    rows: dict[str, list[kit.Table]] = {chart: [] for chart in CHARTS}
    for k, u in enumerate(sizes):
        run = fl.integrate(MODEL, "natural", MODEL.near_overlap(u, Z), 1, digits=DIGITS, events=halved)
        run.save(out.path(f"auto_{k}"))
        for chart, found in fl.compare(run, CHARTS, max_steps=cap).items():
            assert found.arithmetic
            row = {"complete": found.is_complete, "t": found.t, "deviation": found.deviation}
            row["calls"] = found.work.calls
            row["bits"] = BITS.get(found.arithmetic) or int(found.arithmetic.removesuffix("-bit"))
            rows[chart].append(
                row | {"condition": found.condition[0], "float64": float64_error(run.start, chart)}
            )
    for chart, table in rows.items():
        out.save(chart, u=sizes, cap=cap, **{key: [row[key] for row in table] for key in table[0]})

    start = MODEL.near_overlap(FAR, Z)
    for name, flows in PAIRS.items():
        for home, flow in zip(("weights", "overlap"), flows, strict=True):
            run = fl.integrate(MODEL, flow, start, 1000, digits=DIGITS, events=halved)
            run.save(out.path(f"{name}_in_{home}"))


def same_curve(stored: kit.Stored, tables: dict[str, kit.Table]) -> list[kit.Claim]:
    claims, u = [], tables["weights"]["u"]
    times = np.array([fl.load(stored.path(f"auto_{k}")).end.t for k in range(len(u))])
    for chart, table in tables.items():
        changes = abs(table["t"] / times - 1)[table["complete"]]
        name = f"{LABELS[chart]}: largest relative change in the halving time"
        claims.append(kit.at_most(name, 2 * 10**-DIGITS, max(changes, default=np.inf)))
    for chart in POWERS:
        name = f"{LABELS[chart]}: starts followed to the end"
        claims.append(kit.equal(name, len(u), tables[chart]["complete"].sum()))
    return claims


def conditioning(tables: dict[str, kit.Table]) -> list[kit.Claim]:
    claims, u = [], tables["weights"]["u"]
    for chart, power in POWERS.items():
        slope = np.diff(np.log(tables[chart]["condition"]))[-1] / np.diff(np.log(u))[-1]
        name = f"{LABELS[chart]}: the power of u₀ in G's condition number"
        # The series' next term is smaller by about u, and a condition number has three digits.
        claims.append(kit.close(name, power, slope, atol=u[-2] + 1e-3))
    return claims


def float64_solves(weights: kit.Table, blowdown: kit.Table) -> list[kit.Claim]:
    name = f"weights: error of a float64 solve at u₀ = {weights['u'][-1]:g}"
    return [kit.at_least(name, 0.1, weights["float64"][-1]), SOLVES_WELL(blowdown["float64"].max())]


def other_curves(stored: kit.Stored) -> tuple[list[kit.Claim], dict[str, float]]:
    """The claims, and how far apart in (u, z, s, r) each flow's two versions halve the loss."""
    claims, gaps = [], {}
    for name in PAIRS:
        runs = {home: fl.load(stored.path(f"{name}_in_{home}")) for home in ("weights", "overlap")}
        # The ends have one loss, so a mere change of speed would leave them together.
        first, second = (run.in_chart("overlap")[-1] for run in runs.values())
        gaps[name] = (abs(first - second) / np.maximum(abs(first), 1)).max()
        claim = f"{name} flow, defined in two charts: distance between the points of half loss"
        claims.append(kit.at_most(claim, 2 * 10**-DIGITS, gaps[name], expected=name == "natural"))
    return claims, gaps


def draw_costs(tables: dict[str, kit.Table]) -> Figure:
    figure, axes = kit.panels(2, 2)
    labels = {
        "condition": "condition number of $G$ at the start",
        "float64": "relative error of a float64 solve",
        "deviation": "deviation from the automatic run",
        "calls": "evaluations of the field",
    }
    for panel, (key, label) in zip(axes, labels.items(), strict=False):
        for (chart, table), marker in zip(tables.items(), kit.MARKERS, strict=False):
            shown = table["complete"] | (key in ("condition", "float64"))
            values = np.maximum(table[key], EPSILON / 2)
            line = "" if key == "condition" else "-"
            panel.loglog(
                table["u"][shown], values[shown], marker + line, lw=0.8, mfc="none", label=LABELS[chart]
            )
        panel.set(xlabel="start $u_0$", ylabel=label)
    for chart, power in POWERS.items():
        u, condition = tables[chart]["u"], tables[chart]["condition"]
        axes[0].plot(u, condition[-1] * (u / u[-1]) ** power, **kit.THEORY)
    axes[2].axhline(10**-DIGITS, **kit.THEORY)
    axes[3].set_ylim(bottom=1e3)
    axes[3].yaxis.set_minor_formatter("")
    axes[0].legend()
    return figure


def draw_curves(stored: kit.Stored) -> Figure:
    figure, (paths, losses) = kit.panels(1, 2)
    for name, colour in zip(PAIRS, kit.COLOURS, strict=False):
        runs = [fl.load(stored.path(f"{name}_in_{home}")) for home in ("weights", "overlap")]
        broad, dashed = kit.LineStyle(linewidth=3.5, alpha=0.45), kit.LineStyle(linewidth=1.2, linestyle="--")
        for run, style, label in zip(runs, (broad, dashed), (name, None), strict=True):
            t = run.end.t * np.linspace(0, 1, 40) ** 3
            paths.plot(*run.at(t, "overlap")[:, :2].T, c=colour, **style)
            loss = [MODEL.loss(point) for point in run.at(t[1:])]
            losses.semilogx(t[1:], np.divide(loss, MODEL.plateau().loss), c=colour, label=label, **style)
    paths.plot(FAR, Z, "ko")
    paths.set(xlabel="$u$", ylabel="$z$")
    losses.set(xlabel="time $t$", ylabel="loss over the plateau's", xlim=(1e-3, None))
    losses.legend(loc="lower left")
    return figure


def analyse(stored: kit.Stored) -> kit.Findings:
    tables = {chart: stored.load(chart) for chart in CHARTS}
    weights, blowdown, moments, step = (tables[name] for name in ("weights", "blowdown", "moments", "step"))
    claims, gaps = other_curves(stored)

    u = weights["u"][-1]
    question = kit.OpenQuestion(
        "Would the blow-down chart cure the rounding that spoils the natural flow near the overlap?",
        f"It cures the linear solve: at u₀ = {u:g} a float64 velocity has the relative error "
        f"{blowdown['float64'][-1]:.0e} there, and {weights['float64'][-1]:.2g} in the weights. But G and ∇L "
        f"must first be formed, and the closed forms cancel: the run in that chart used "
        f"{blowdown['bits'][-1]} bits, and the one in the moments {moments['bits'][-1]}.",
    )
    cost_caption = (
        "One natural trajectory in each chart. (a) G's condition number, under the laws u⁻⁶, u⁻⁴ and u⁰. "
        "(b) In the moments and the step chart it is a matter of scale, and a float64 solve is unharmed. "
        "(c) With guard digits the charts agree in (u, z, s, r). The line marks ten digits, and the least "
        "value drawn is float64's rounding. (d) The cost. The step chart is made for a saturating unit, and "
        f"is left out of (c) and (d) where it did not finish in {step['cap']} steps."
    )
    curve_caption = (
        "Flows defined in the weights (broad) and in the overlap chart (dashed), until they halve the "
        f"plateau's loss. Only the natural flow is one curve; the damping is λ = {DAMPING:g}."
    )
    return kit.Findings(
        answer="Following a flow in other coordinates gives the same curve, though its cost and its "
        "rounding errors may differ enormously. Defining the flow in other coordinates gives "
        "another curve, for all but the natural gradient.\n\n"
        "Integrating in another chart changes only the conditioning and the cost. From u₀ = "
        f"{u:g}, G's condition number is {weights['condition'][-1]:.0e} in the weights and "
        f"{blowdown['condition'][-1]:.0f} in the blow-down chart. Ten digits take {weights['calls'][-1]:,} "
        f"evaluations at {weights['bits'][-1]} bits in the weights, and {moments['calls'][-1]:,} at "
        f"{moments['bits'][-1]} in the moments; the step chart finishes from {step['complete'].sum()} of "
        f"{len(step['u'])} starts. Defining a flow in another chart changes the curve: the point of half "
        f"loss moves by {gaps['plain']:.2f} for the plain flow, {gaps['damped']:.2f} for the damped natural "
        f"flow, and {gaps['natural']:.1g} for the natural flow.",
        terms=TERMS,
        figures=[
            kit.Plate("costs", draw_costs(tables), cost_caption).with_claims(
                a=conditioning(tables), b=float64_solves(weights, blowdown), c=same_curve(stored, tables)
            ),
            kit.Plate("curves", draw_curves(stored), curve_caption).with_claims(claims),
        ],
        open_questions=[question],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
