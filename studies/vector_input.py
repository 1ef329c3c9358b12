"""The singular region with vector inputs.

Do the stability theorem, the degeneracy of G and the natural flow's ends carry over from one input to many?

With n inputs the distance u is a vector and K a matrix, so Theorem 12.4 has three cases. Each has a teacher
on the plane. A value of z is judged by the loss's curvature in u, by the Hessian, and by a run of the plain
flow from |u₀| = 10⁻³, in a direction that is no axis of K. That run has left once its loss is 0.1 % below
the plateau's.

The plateau's depth is the share of the teacher's mean square that the best single unit leaves unexplained. It
is predicted by a search along the diagonal between the teacher's two units.

No chart here is regular at the natural flow's ends, so each end is named from the powers of t* − t with
which the weights approach it.
"""

from __future__ import annotations

import itertools
from collections import Counter

import numpy as np
from matplotlib.axes import Axes
from scipy.optimize import minimize_scalar

import flowlab as fl
from studies import _kit as kit

MODELS = {
    "positive": fl.Perceptron([(1, [3, 0]), (2, [0.4, 0.5]), (2, [0.4, -0.5])]),
    "negative": fl.Perceptron([(4, [1, 0]), (-1, [0.3, 0.5]), (-1, [0.3, -0.5])]),
    "indefinite": fl.Perceptron([(2, [1, 0]), (-1, [0, 0.5])]),
}
U0, NEAR, MERGED, ROUNDING = 1e-3, 1e-8, 1e-20, 1e-12
ANGLE, Z, END_DIGITS = 0.4, 1.5, 5
FATES = {"trapped": (kit.COLOURS[0], "o"), "leaves": (kit.COLOURS[1], "^")}
EXPONENTS = {"step_unit": -2, "derivative_unit": -0.5}
# The expansions drop terms of relative size u, with coefficients of a few z and 1/(1 − z²).
NEGLECTED = 10

TERMS = (
    *kit.terms.PERCEPTRON,
    kit.Term(
        "$K$ positive, negative or indefinite",
        "The three cases of Theorem 12.4: the eigenvalues of the matrix $K$ are all positive, all negative, "
        "or of both signs.",
        ["K positive", "K negative", "indefinite", "positive K"],
    ),
    kit.Term("Null direction", "An eigenvector with the eigenvalue zero.", ["null direction", "null vector"]),
)


def towards(angle: float) -> np.ndarray:
    return np.array([np.cos(angle), np.sin(angle)])


def orthogonal(length: float, inputs: int = 2) -> fl.Perceptron:
    return fl.Perceptron([(1, length * w) for w in np.eye(2, inputs)])


def curvature(model: fl.Perceptron, z: float) -> np.ndarray:
    """The matrix M in L₁ − L = ½uᵀMu, from the loss in three directions."""
    a, b, both = (
        float(2 * (model.plateau(40).loss - model.loss(model.near_overlap(u, z), 40)) / NEAR**2)
        for u in ([NEAR, 0], [0, NEAR], [NEAR, NEAR])
    )
    return np.array([[2 * a, both - a - b], [both - a - b, 2 * b]]) / 2


def natural(model: fl.Perceptron, u: np.ndarray, z: float) -> fl.Trajectory:
    below = fl.loss_below(0.8, of="plateau")
    return fl.integrate(model, "natural", model.near_overlap(u, z), 5, digits=END_DIGITS, events=below)


def compute(out: kit.Output) -> None:
    count = out.choose(quick=6, full=36)
    z = (3 * (2 * np.arange(count) + 1 - count) / count).round(3)
    for case, model in MODELS.items():
        hessians = [model.hessian(model.near_overlap([0, 0], each)) for each in z]
        out.save(f"points_{case}", z=z, curvature=[curvature(model, each) for each in z], hessian=hessians)
        starts, left = model.near_overlap(U0 * towards(ANGLE), z), fl.loss_below(0.999, of="plateau")
        fl.sweep(model, "plain", starts, 1e7, rtol=1e-8, events=left, workers=1).save(
            out.path(f"runs_{case}")
        )

    inputs, u = out.choose(quick=[1, 3], full=[1, 2, 3, 5, 8]), 10.0 ** -np.arange(1, 7)
    out.save("inputs", inputs=inputs, u=u)
    for n in inputs:
        model, rng = fl.Perceptron([(1, [1] * n)]), out.rng(f"point {n}")
        s, direction = (np.squeeze(x / np.linalg.norm(x)) for x in rng.normal(size=(2, n)))
        on_overlap, *nearby = (model.near_overlap(each * direction, 0.3, s, 1) for each in (0, *u))
        out.save(
            f"fisher_{n}",
            weights=on_overlap.in_chart("weights"),
            on_overlap=model.fisher(on_overlap),
            nearby=[model.spectrum(point) for point in nearby],
        )

    lengths = np.logspace(-1, 2, out.choose(quick=4, full=13))
    models = [*map(orthogonal, lengths)]
    depth = [model.plateau().loss / model.loss([1, 0, 0, 1, 0, 0]) for model in models]
    out.save("depth", lengths=lengths, depth=depth)

    starts = out.choose(
        quick=[("positive", Z, ANGLE), ("indefinite", 0.3, ANGLE)],
        full=[*itertools.product(MODELS, (0.3, Z), (ANGLE, 1.2, 2.0))],
    )
    out.save("natural", case=[start[0] for start in starts])
    for k, (case, each, angle) in enumerate(starts):
        natural(MODELS[case], 0.01 * towards(angle), each).save(out.path(f"natural_{k}"))
    u = np.array(out.choose(quick=[1e-3, 1e-4], full=[1e-1, 1e-2, 1e-3, 1e-4, 1e-5]))
    out.save("end_times", u=u, t=[natural(MODELS["positive"], each * towards(ANGLE), Z).end.t for each in u])


def fates(stored: kit.Stored, case: str) -> tuple[np.ndarray, np.ndarray]:
    """Which runs were trapped, and which left."""
    runs = fl.load(stored.path(f"runs_{case}"))
    return abs(runs.final("overlap")[:, :2]).max(axis=1) < MERGED, runs.reason == "event"


def stability(stored: kit.Stored, case: str) -> list[kit.Claim]:
    points = stored.load(f"points_{case}")
    z, K = points["z"], MODELS[case].plateau().K
    predicted = (1 - z**2)[:, None, None] * K
    unstable = (np.linalg.eigvalsh(predicted) > 0).sum(axis=1)
    descents = (np.linalg.eigvalsh(points["hessian"]) < -ROUNDING).sum(axis=1)
    trapped, left = fates(stored, case)

    signs = {"positive": 2, "negative": 0, "indefinite": 1}
    return [
        kit.equal(
            f"K {case}: the number of its positive eigenvalues",
            signs[case],
            np.sum(np.linalg.eigvalsh(K) > 0),
        ),
        kit.at_most(
            f"K {case}: the curvature in u against (1 − z²)K, largest relative error",
            NEGLECTED * NEAR * abs(z).max(),
            np.max(abs(points["curvature"] - predicted).max(axis=(1, 2)) / abs(predicted).max(axis=(1, 2))),
        ),
        kit.equal(
            f"K {case}: values of z where H has as many negative eigenvalues as (1 − z²)K has positive",
            len(z),
            np.sum(descents == unstable),
        ),
        kit.equal(
            f"K {case}: values of z where the run leaves if and only if (1 − z²)K has a positive eigenvalue",
            len(z),
            np.where(unstable > 0, left, trapped).sum(),
        ),
    ]


def degeneracy(stored: kit.Stored) -> list[kit.Claim]:
    grids, claims = stored.load("inputs"), []
    u = grids["u"]
    for n in grids["inputs"]:
        data = stored.load(f"fisher_{n}")
        G, (v1, v2) = data["on_overlap"], data["weights"][-2:]
        apart = np.hstack([v2 * np.eye(n), -v1 * np.eye(n), np.zeros((n, 2))])
        null = np.vstack([apart, np.append(np.zeros(2 * n), [1, -1])])
        powers = kit.last_slope(u, data["nearby"])
        claims += [
            kit.equal(
                f"n = {n}: null directions of G at u = 0", n + 1, np.sum(np.linalg.eigvalsh(G) < ROUNDING)
            ),
            kit.at_most(f"n = {n}: G on its n + 1 predicted null vectors", ROUNDING, abs(null @ G).max()),
            kit.at_most(
                f"n = {n}: the powers of u in G's eigenvalues, against 6 once, 2 for n of them and 0 for "
                "the rest",
                NEGLECTED * u[-2],
                abs(powers - np.repeat([6, 2, 0], [1, n, n + 1])).max(),
            ),
        ]
    return claims


def diagonal_depth(length: float) -> float:
    """The share that the best unit on the diagonal leaves unexplained, for teacher's weights of this length.

    With p = |w|²/(1 + |w|²) for each unit, two units at 45° correlate as (2/π) asin √(pp′/2).
    """
    teacher = length**2 / (1 + length**2)

    def unexplained(p: float) -> float:
        return 1 - 2 * np.arcsin(np.sqrt(p * teacher / 2)) ** 2 / np.arcsin(p) / np.arcsin(teacher)

    return minimize_scalar(unexplained, bounds=(0, 1), method="bounded", options={"xatol": 1e-12}).fun


def depth(stored: kit.Stored) -> tuple[list[kit.Claim], float, float]:
    lengths, measured = stored.load("depth").values()
    at_one = measured[lengths == 1][0]
    name = "two orthonormal units: the share left unexplained"
    claims = [
        kit.close(
            f"{name}, if one unit explained only one of the two", 0.5, at_one, atol=0.1, expected=False
        ),
        kit.close(f"{name}, from Saad and Solla", 1 - 12 / np.pi * np.arcsin(1 / 4), at_one, atol=ROUNDING),
        kit.at_most(
            "two orthogonal units of any length: that share against the search on the diagonal",
            ROUNDING,
            abs(measured - [*map(diagonal_depth, lengths)]).max(),
        ),
    ]
    return claims, at_one, measured.max()


def ends(stored: kit.Stored) -> tuple[list[kit.Claim], str]:
    cases = stored.load("natural")["case"]
    runs = [fl.load(stored.path(f"natural_{k}")) for k in range(len(cases))]
    sides: dict[bool, list[fl.Trajectory]] = {True: [], False: []}
    for run in runs:
        z = run.start.in_chart("overlap")[2]
        sides[bool(all(np.linalg.eigvalsh((1 - z**2) * run.model.plateau().K) < 0))].append(run)
    ended = [run for run in runs if run.end.reason in EXPONENTS]

    u, t = stored.load("end_times").values()
    claims = [
        kit.equal(
            "natural flows from a stable z that leave weight space",
            len(sides[True]),
            sum(run in ended for run in sides[True]),
        ),
        kit.at_least("their least L − L₁ at the end", 0, min(run.excess_loss[-1] for run in sides[True])),
        kit.at_most(
            "the exponents of the ends, against −2 for a step and −½ for a derivative: largest error",
            10.0**-END_DIGITS,
            max(abs(run.end.exponent - EXPONENTS[run.end.reason]) for run in ended),
        ),
        kit.close(
            "K positive, z₀ = 1.5: the power of u₀ in t*",
            3,
            kit.last_slope(u, t),
            atol=NEGLECTED * u[-2] + 10.0**-END_DIGITS,
        ),
    ]
    stable, unstable = tally(sides[True]), tally(sides[False])
    return claims, f"Of the natural flows from a stable z, {stable}. From an unstable z, {unstable}."


def tally(runs: list[fl.Trajectory]) -> str:
    outcomes = {"event": "fell a fifth below the plateau", "reached": "ran on above that level"}
    counts = Counter(
        outcomes.get(run.end.reason, f"ended as a {run.end.reason.replace('_', ' ')}") for run in runs
    )
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())


def draw_case(stored: kit.Stored, case: str, axes: Axes) -> None:
    points = stored.load(f"points_{case}")
    z, K = points["z"], MODELS[case].plateau().K
    measured, fine = np.linalg.eigvalsh(points["curvature"]), np.linspace(-3, 3, 121)
    for (fate, (colour, marker)), chosen in zip(FATES.items(), fates(stored, case), strict=True):
        axes.plot(z[chosen].repeat(2), measured[chosen].ravel(), marker, c=colour, label=fate)
    axes.plot(fine, np.outer(1 - fine**2, np.linalg.eigvalsh(K)), **kit.THEORY, label=["$(1 - z^2)K$", None])
    axes.axhline(0, c="0.8", lw=0.6, zorder=0)
    axes.set(xlabel="asymmetry $z$", ylabel="eigenvalues of $2(L_1 - L)/u^2$", title=f"$K$ {case}")


def draw_degeneracy(stored: kit.Stored, axes: Axes) -> None:
    u, data = stored.load("inputs")["u"], stored.load("fisher_3")
    axes.loglog(u, data["nearby"], "o", c=kit.COLOURS[0], mfc="none")
    for power, k, label in ((6, 0, "$u^6$ and $u^2$"), (2, 1, None)):
        axes.loglog(u, data["nearby"][-1, k] * (u / u[-1]) ** power, **kit.THEORY, label=label)
    axes.set(xlabel="distance $|u|$", ylabel="eigenvalues of $G$, three inputs")
    axes.legend()


def draw_depth(stored: kit.Stored, axes: Axes) -> None:
    (lengths, measured), fine = stored.load("depth").values(), np.logspace(-1, 2, 61)
    axes.semilogx(lengths, measured, "o", label="measured")
    axes.semilogx(fine, [*map(diagonal_depth, fine)], **kit.THEORY, label="best on the diagonal")
    axes.axhline(0.5, **kit.PRINTED, label="one unit of two")
    axes.set(xlabel="length of the teacher's weights", ylabel="share left unexplained", ylim=(0, 0.55))
    axes.legend(loc="center left")


def draw_ends(stored: kit.Stored, axes: Axes) -> None:
    u, t = stored.load("end_times").values()
    axes.loglog(u, t, "o", label="measured")
    axes.loglog(u, t[-1] * (u / u[-1]) ** 3, **kit.THEORY, label="$u_0^3$")
    axes.set(xlabel="starting distance $|u_0|$", ylabel="time $t^*$ at which the units merge")
    axes.legend()


def draw(stored: kit.Stored) -> list[kit.Plate]:
    cases, case_axes = kit.panels(1, 3, height=3.1)
    for case, axes in zip(MODELS, case_axes, strict=True):
        draw_case(stored, case, axes)
    case_axes[0].legend()
    others, (fisher_axes, depth_axes, end_axes) = kit.panels(1, 3, height=3.1)
    draw_degeneracy(stored, fisher_axes)
    draw_depth(stored, depth_axes)
    draw_ends(stored, end_axes)
    return [
        kit.Plate(
            "cases",
            cases,
            "The three cases of Theorem 12.4. The points are the loss's two curvatures across the "
            "overlap set, marked by the fate of a run from there. Only where both are negative is it "
            "trapped.",
        ),
        kit.Plate(
            "vectors",
            others,
            "(a) G near the overlap set. (b) The plateau of two orthogonal units, as a share of the "
            "teacher's mean square. (c) The end of the natural flow for the positive K, from z₀ = 1.5.",
        ),
    ]


def analyse(stored: kit.Stored) -> kit.Findings:
    positive, negative, indefinite = (stability(stored, case) for case in MODELS)
    claims = positive + negative + indefinite
    cases, vectors = draw(stored)
    agreeing, total = (
        sum(int(getattr(claim, side)) for claim in claims if "run leaves" in claim.name)
        for side in ("measured", "predicted")
    )
    of_depth, at_one, deepest = depth(stored)
    of_ends, how_it_ends = ends(stored)

    theorem = (
        f"Theorem 12.4 gives the fate of {agreeing} of {total} runs over its three cases; with an "
        "indefinite K no z is stable. The plateau of two orthonormal units is shallow: one unit explains "
        f"{1 - at_one:.1%} of the teacher, and no less than {1 - deepest:.0%} at any length tried."
    )
    return kit.Findings(
        answer="Yes. With several inputs the same rule decides where learning is trapped, the Fisher "
        "matrix degenerates in the same way, and the natural flow can still end in a finite time. "
        "Some teachers now have no stable segment at all.\n\n"
        f"{theorem} G has n + 1 null directions on the overlap set, of which one closes as u⁶ and the "
        f"rest as u². {how_it_ends}",
        figures=[
            cases.with_claims(a=positive, b=negative, c=indefinite),
            vectors.with_claims(a=degeneracy(stored), b=of_depth, c=of_ends),
        ],
        terms=TERMS,
        open_questions=[
            kit.OpenQuestion(
                "Does the rule for stability hold for vector inputs, and how deep is the plateau there?",
                f"{theorem} {how_it_ends}",
                "A chart that is regular at these ends, and so the continuation through them.",
            )
        ],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
