"""The stable and unstable parts of the plateau.

Which points of the singular region are equilibria of the plain gradient flow, and which of them are stable?

On the overlap set u = 0, with s and r at the best single unit, Theorem 12.4 calls z stable where
(1 − z²)K < 0. K is positive for the teacher pos and negative for neg. Each z is judged twice: by the
Hessian's eigenvalues, and by a run from u₀ = 10⁻³, which either merges the units or leaves the plateau. A
run has left once its loss is a tenth below the plateau's.

On the elimination set z = ±1 one unit is switched off, and the velocity is evaluated there. For the teacher
“in”, which is a single unit, K follows the residual e = f − f₀, and ⟨eJ⟩ comes from quadrature, with
J = φ″(sx)x².
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

import flowlab as fl
from studies import _kit as kit
from studies._quadrature import curvature, mean, unit

TEACHERS = ("pos", "neg")
U0, T_END, MERGED = 1e-3, 1e6, 1e-20
ROUNDING = 1e-14
FIRST_ORDER = 10 * U0  # allowed to a law that neglects terms of relative size u
LEFT = fl.loss_below(0.9, of="plateau")
WINDOW = 0.8  # of the portraits, in u
FATES = {"trapped": kit.COLOURS[0], "leaves": kit.COLOURS[1]}


def velocities(model: fl.Perceptron, starts: Iterable[fl.Point]) -> np.ndarray:
    return np.array([fl.velocity(model, "plain", start, "overlap") for start in starts])


def portrait(model: fl.Perceptron, z0: np.ndarray) -> list[np.ndarray]:
    """Curves (u, z) with u > 0. They start on the window's rim, or beside the unstable segment."""
    outside = fl.Event(lambda t, y: (y[0] - U0 / 2) * (1.1 * WINDOW - y[0]) * (5 - y[1] ** 2), "overlap")
    is_stable = (1 - z0**2) * model.plateau().K[0, 0] < 0
    curves = []
    for start in model.near_overlap(np.where(is_stable, WINDOW, U0), z0):
        run = fl.integrate(model, "plain", start, T_END, rtol=1e-7, dense=True, events=[outside])
        steps = np.arange(len(run.t))  # they crowd where the curve needs points
        curves.append(run.at(np.interp(np.linspace(0, steps[-1], 80), steps, run.t), "overlap")[:, :2])
    return curves


def compute(out: kit.Output) -> None:
    count = out.choose(quick=12, full=60)
    z = 3 * (2 * np.arange(count) + 1 - count) / count
    u = np.linspace(-1, 1, out.choose(quick=9, full=21))
    z0 = np.array([0.15, 0.45, 0.75, 0.89, 0.96, 1.05, 1.15, 1.4, 1.7])[:: out.choose(quick=2, full=1)]
    out.save("grids", z=z, u=u)
    for teacher in (*TEACHERS, "in"):
        model = fl.Perceptron(teacher)
        plateau_loss = model.plateau(30).loss
        on_overlap, nearby = model.near_overlap(0, z), model.near_overlap(U0, z)
        out.save(
            f"points_{teacher}",
            on_overlap=velocities(model, on_overlap),
            on_edge=velocities(model, model.near_overlap([U0, *u], 1)),
            hessian=[*map(model.hessian, on_overlap)],
            excess=[float(model.loss(point, 30) - plateau_loss) for point in nearby],
        )
        events, t_end = ([], T_END**2) if teacher == "in" else ([LEFT], T_END)
        runs = fl.sweep(model, "plain", nearby, t_end, rtol=1e-8, events=events, workers=1)
        runs.save(out.path(f"runs_{teacher}"))
        if teacher in TEACHERS:
            out.save(f"portrait_{teacher}", curves=portrait(model, np.append(-z0, z0)))

    # At z = 0 the tilt of s drops out of du/dt, which leaves 2Ku.
    model = fl.Perceptron("in")
    point = fl.integrate(model, "plain", model.near_overlap(U0, 0), 1e3).end.point
    out.save(
        "inside",
        weights=point.in_chart("weights"),
        overlap=point.in_chart("overlap"),
        velocity=velocities(model, [point])[0],
    )


def fates(stored: kit.Stored, teacher: str) -> tuple[np.ndarray, np.ndarray]:
    """Which runs were trapped, and which left."""
    runs = fl.load(stored.path(f"runs_{teacher}"))
    return abs(runs.final("overlap")[:, 0]) < MERGED, runs.reason == "event"


def segment(stored: kit.Stored, teacher: str) -> list[kit.Claim]:
    """The claims on the overlap set. The last is on the fates of the runs."""
    z, points = stored.load("grids")["z"], stored.load(f"points_{teacher}")
    K = fl.Perceptron(teacher).plateau().K[0, 0]
    predicted, measured = (1 - z**2) * K, -2 * points["excess"] / U0**2
    is_saddle = np.linalg.eigvalsh(points["hessian"])[:, 0] < -100 * ROUNDING
    trapped, left = fates(stored, teacher)

    agree = np.where(predicted < 0, trapped, left)
    return [
        kit.at_most(
            f"{teacher}: the largest velocity on the overlap set", ROUNDING, abs(points["on_overlap"]).max()
        ),
        kit.at_most(
            f"{teacher}: 2(L₁ − L)/u² against (1 − z²)K, largest relative error",
            FIRST_ORDER,
            abs(measured / predicted - 1).max(),
        ),
        kit.equal(
            f"{teacher}: values of z where the Hessian agrees with the sign of (1 − z²)K",
            len(z),
            np.sum(is_saddle == (predicted > 0)),
        ),
        kit.equal(
            f"{teacher}: values of z where the run's fate agrees with the sign of (1 − z²)K",
            len(z),
            agree.sum(),
        ),
    ]


def edge_speed(teacher: str, u: kit.Numbers) -> kit.Numbers:
    """dz/dt at z = 1, from (12.142)."""
    plateau = fl.Perceptron(teacher).plateau()
    return -4 * plateau.K[0, 0] * u**2 / plateau.r**2


def edge(stored: kit.Stored) -> list[kit.Claim]:
    """The claims on the elimination set, with the first teacher's printed and corrected ones first."""
    claims = []
    for teacher in (*TEACHERS, "in"):
        velocity = stored.load(f"points_{teacher}")["on_edge"]
        name, speed = f"{teacher}: dz/dt on the elimination set at u = {U0}", velocity[0, 1]
        if teacher in TEACHERS:
            claims += [
                kit.close(f"{name}, as printed", 0, speed, atol=ROUNDING, expected=False),
                kit.close(name, edge_speed(teacher, U0), speed, rtol=FIRST_ORDER),
            ]
        else:
            claims.append(
                kit.at_most(
                    "“in”: the largest velocity on the elimination set", ROUNDING, abs(velocity).max()
                )
            )
    return claims


def sign_of_k(stored: kit.Stored) -> kit.Misprint:
    point = stored.load("inside")
    (w1, w2, v1, v2), (u, _, s, r) = point["weights"], point["overlap"]
    correlation = r / 4 * mean((v1 * unit(w1) + v2 * unit(w2) - unit(1)) * curvature(s))
    name, measured = "“in”: K = (du/dt)/2u at z = 0", point["velocity"][0] / (2 * u)
    return kit.Misprint(
        "(12.149)",
        r"$K = +\frac{r}{4}\langle eJ\rangle$",
        r"$K = -\frac{r}{4}\langle eJ\rangle$",
        kit.close(f"{name}, as printed", correlation, measured, rtol=FIRST_ORDER, expected=False),
        kit.close(name, -correlation, measured, rtol=FIRST_ORDER),
    )


def draw_portrait(stored: kit.Stored, teacher: str, axes: Axes) -> None:
    data, K = stored.load(f"portrait_{teacher}"), fl.Perceptron(teacher).plateau().K[0, 0]
    for curve in data["curves"]:
        colour = FATES["trapped" if curve[-1, 0] < U0 else "leaves"]
        ahead = np.argmax(np.cumsum(abs(np.diff(curve[:, 0]))) > 0.4 * np.ptp(curve[:, 0]))
        for u, z in (curve.T, -curve.T):  # swapping the units gives the other half
            axes.plot(z, u, c=colour, lw=0.9)
            arrow = {"arrowstyle": "-|>", "color": colour, "lw": 0, "shrinkA": 0, "shrinkB": 0}
            axes.annotate("", (z[ahead + 1], u[ahead + 1]), (z[ahead], u[ahead]), arrowprops=arrow, size=8)
    z = np.linspace(-2, 2, 401)
    axes.plot(z, np.where((1 - z**2) * K <= 0, 0, np.nan), "k", lw=2.5, solid_capstyle="butt", zorder=4)
    axes.vlines([-1, 1], -WINDOW, WINDOW, color="0.6", lw=0.6, zorder=0)
    axes.set(
        xlabel="asymmetry $z$",
        ylabel=f"distance $u$, teacher {teacher}",
        xlim=(-2, 2),
        ylim=(-WINDOW, WINDOW),
    )


def draw_segment(stored: kit.Stored, teacher: str, axes: Axes) -> None:
    z, K = stored.load("grids")["z"], fl.Perceptron(teacher).plateau().K[0, 0]
    measured = -2 * stored.load(f"points_{teacher}")["excess"] / U0**2
    for (fate, colour), chosen, marker in zip(FATES.items(), fates(stored, teacher), "o^", strict=True):
        axes.plot(z[chosen], measured[chosen], marker, c=colour, label=fate)
    fine = np.linspace(-3, 3, 121)
    axes.plot(fine, (1 - fine**2) * K, **kit.THEORY, label="$(1 - z^2)K$")
    axes.axhline(0, c="0.8", lw=0.6, zorder=0)
    axes.set(xlabel="asymmetry $z$", ylabel=f"$2(L_1 - L)/u^2$, teacher {teacher}")
    axes.legend()


def draw_edge(stored: kit.Stored, axes: Axes) -> None:
    u, fine = stored.load("grids")["u"], np.linspace(-1, 1, 101)
    for teacher, colour, marker in zip((*TEACHERS, "in"), kit.COLOURS[2:], kit.MARKERS, strict=False):
        velocity = stored.load(f"points_{teacher}")["on_edge"]
        if teacher in TEACHERS:
            axes.plot(
                fine, edge_speed(teacher, fine), **kit.THEORY, label="$-4Ku^2/r^2$" * (teacher == "pos")
            )
        axes.plot(u, velocity[1:, 1], marker, c=colour, label=teacher if teacher in TEACHERS else "“in”")
    axes.set(xlabel="distance $u$", ylabel=r"$dz/dt$ at $z = 1$")
    axes.legend()


def draw(stored: kit.Stored) -> list[kit.Plate]:
    signs, (*sign_axes, edge_axes) = kit.panels(1, 3, height=3.1)
    for teacher, axes in zip(TEACHERS, sign_axes, strict=True):
        draw_segment(stored, teacher, axes)
    draw_edge(stored, edge_axes)

    portraits, portrait_axes = kit.panels(1, 2, height=3.4)
    for teacher, axes in zip(TEACHERS, portrait_axes, strict=True):
        draw_portrait(stored, teacher, axes)
    keys = [Line2D([], [], c=colour, label=fate) for fate, colour in FATES.items()]
    keys += [
        Line2D([], [], c="k", lw=2.5, label="stable segment"),
        Line2D([], [], c="0.6", lw=0.6, label="elimination set"),
    ]
    portraits.legend(handles=keys, loc="outside lower center", ncols=4)

    return [
        kit.Plate(
            "portraits",
            portraits,
            "Trajectories of the plain flow, projected on (z, u), with s and r started at the plateau's. "
            "Some that start on the stable side cross the elimination set, and leave.",
        ),
        kit.Plate(
            "signs",
            signs,
            "(a, b) The loss's curvature across the overlap set, marked by the fate of a run from there. "
            "(c) The velocity across the elimination set, which the book takes to be zero.",
        ),
    ]


def analyse(stored: kit.Stored) -> kit.Findings:
    (*pos, pos_fates), (*neg, neg_fates) = (segment(stored, teacher) for teacher in TEACHERS)
    portraits, signs = draw(stored)
    on_edge, sign = edge(stored), sign_of_k(stored)
    ends = abs(fl.load(stored.path("runs_in")).final("overlap")[:, 0])
    inside = [
        *sign.claims,
        kit.equal("“in”: values of z where u shrinks (Theorem 12.3)", len(ends), np.sum(ends < U0 / 2)),
    ]

    K = {teacher: fl.Perceptron(teacher).plateau().K[0, 0] for teacher in TEACHERS}
    agreeing = int(pos_fates.measured) + int(neg_fates.measured)
    return kit.Findings(
        answer="Wherever the two units coincide at the best single unit, learning is at rest, and the "
        "book's rule says correctly which of those points attract. Where one unit is switched off, "
        "learning in general moves on.\n\n"
        f"The sign of (1 − z²)K gives the fate of {agreeing} of {2 * len(ends)} runs: the plateau is "
        f"stable for |z| > 1 on pos (K = {K['pos']:.4f}) and for |z| < 1 on neg (K = {K['neg']:.4f}). The "
        "elimination set is not made of equilibria, unless the teacher is a single unit. On pos, dz/dt at "
        f"z = 1 is {float(on_edge[1].measured) / U0**2:.5f} u², where −4K/r² is "
        f"{edge_speed('pos', 1):.5f}. For a single-unit teacher the measured K is "
        f"{float(sign.printed.measured) / float(sign.printed.predicted):.4f} times the printed one, so u "
        "shrinks where (12.149) would have it grow.",
        figures=[
            portraits.with_claims(a=[pos_fates], b=[neg_fates]),
            signs.with_claims(a=pos, b=neg, c=on_edge, not_drawn=inside),
        ],
        terms=kit.terms.PERCEPTRON,
        misprints=[
            kit.Misprint(
                "(12.144)",
                "every point of $R$ is an equilibrium",
                r"on $z = 1$, $dz/dt \approx -4Ku^2/r^2$, unless the teacher is in $R$",
                *on_edge[:2],
            ),
            sign,
        ],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
