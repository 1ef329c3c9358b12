"""The slow manifold of the overlap singularity.

At what rate does the plain gradient approach or leave the overlap set, and what survives of the book's
reduced equations?

The book takes the merged unit (s, r) to sit at its optimum (s*, r*), and finds du/dt = 2(1 − z²)Ku. This is
the printed rate. But the optimum tilts with u, as s* + s₁u and r* + r₁u, which changes the rate λ in du/dt =
λu. Then λ, s₁ and r₁ solve three coupled equations, and the solution for which s and r follow u is the slow
root. If s and r settled infinitely fast, λ would be the stiff limit: the printed rate over 1 + z².

Rates are measured from u₀ = 10⁻³⁰, where the flow is linear, once the other modes have died. The tilt and the
foot point are read from runs that pass through u = 10⁻⁵.
"""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

import flowlab as fl
from studies import _kit as kit

TEACHERS = ("pos", "neg")
UNSTABLE, STABLE = 0.3, 1.5  # values of z on "pos"
DIGITS = 12
# The other modes fall behind at a rate of 0.13 or more, so at t = 180 their share is below 10⁻¹⁰.
TINY, SETTLED = 1e-30, (180, 200)
LINEAR = 1e-9
# A law that is first order in u is allowed a relative error of 10u.
SMALL, FIRST_ORDER = 1e-5, 10
POWERS_AT = 1e-3, 2e-3  # the values of u between which powers of u are read

TERMS = (
    *kit.terms.PERCEPTRON,
    kit.Term(
        "Slow manifold",
        "The surface onto which the plain flow settles quickly, and along which $u$ and $z$ then change "
        "slowly.",
    ),
    kit.Term(
        "Reduced equations",
        "The book's equations (12.141) and (12.142) for $u$ and $z$ alone. Their solution is the reduced "
        "flow, and that of all four weights the exact flow.",
        ["reduced"],
    ),
    kit.Term(
        "Foot point", "The point at which a trajectory meets the overlap set, forwards or backwards in time."
    ),
    kit.Term(
        "First integral",
        "A quantity that stays constant along a flow. The book gives one in (12.147), with an exponent of 3 "
        "that should be 2.",
    ),
)


class Reduction:
    """The flow near u = 0, to first order in u."""

    def __init__(self, teacher: str) -> None:
        model = fl.Perceptron(teacher)
        plateau = model.plateau()
        self.s, self.r, self.K = plateau.s, plateau.r, plateau.K[0, 0]
        self.manifold = model.slow_manifold(order=1)

    def printed(self, z: kit.Numbers) -> kit.Numbers:
        return 2 * (1 - z**2) * self.K

    def stiff(self, z: kit.Numbers) -> kit.Numbers:
        return self.printed(z) / (1 + z**2)

    def slow_mode(self, z: float) -> tuple[float, float, float]:
        """The rate λ of u, and the tilts r₁ and s₁."""
        s1, r1, rate, _ = self.manifold.series(z)[:, 1]
        return rate, r1, s1

    def slow(self, zs: np.ndarray) -> np.ndarray:
        return np.array([self.slow_mode(z)[0] for z in zs])

    def drift(self, rows: np.ndarray, exponent: int) -> np.ndarray:
        """The change of the first integral along rows of (u, z), as a share of the largest u²/2."""
        h, z = rows[:, 0] ** 2 / 2, rows[:, 1]
        integral = h - 2 * self.r**2 / 3 * np.log((z**2 + 3) ** exponent / abs(z))
        return (integral - integral[0]) / h.max()


def reduced_flow(t: float, y: np.ndarray, K: float, r: float) -> list[float]:
    """The velocities of u and z by the book's (12.141) and (12.142)."""
    u, z = y
    return [2 * (1 - z**2) * K * u, -z * (z**2 + 3) * K * u**2 / r**2]


def passing(u: float) -> fl.Event:
    return fl.Event(lambda t, y: y[0] - u, "overlap", stop=False)


def compute(out: kit.Output) -> None:
    z = out.choose(quick=np.array([0, 0.3, 0.6, 0.9, 1.2, 1.5, 2, 3]), full=np.delete(np.arange(31) / 10, 10))
    for teacher in TEACHERS:
        model = fl.Perceptron(teacher)
        runs = (fl.integrate(model, "plain", start, SETTLED[1]) for start in model.near_overlap(TINY, z))
        u = [run.at(SETTLED, "overlap")[:, 0] for run in runs]
        out.save(f"rates_{teacher}", z=z, u=u, hessian=[*map(model.hessian, model.near_overlap(0, z))])

    model = fl.Perceptron("pos")
    half = fl.loss_below(0.5, of="plateau")
    passes = [passing(u) for u in (SMALL, *POWERS_AT)]
    for name, u0, z0, t_end in (("leaving", TINY, UNSTABLE, 1e3), ("arriving", 0.01, STABLE, 400)):
        start = model.near_overlap(u0, z0)
        fl.integrate(model, "plain", start, t_end, digits=DIGITS, events=[*passes, half]).save(out.path(name))

    distances = 10.0 ** -np.arange(1, 21, out.choose(quick=3, full=1))
    starts = model.near_overlap(distances, UNSTABLE)
    escapes = fl.sweep(model, "plain", starts, 1e3, events=[half], workers=1)
    out.save("escapes", u0=distances, t=escapes.event_times[:, 0])

    plateau, u0 = model.plateau(), 0.1
    t = np.append(0, np.geomspace(0.01, 200, 200))
    reduced = fl.solve(reduced_flow, (0, 200), [u0, STABLE], args=(plateau.K[0, 0], plateau.r), digits=DIGITS)
    exact = fl.integrate(model, "plain", model.near_overlap(u0, STABLE), 200, digits=DIGITS)
    out.save("first_integral", reduced=reduced.at(t), exact=exact.at(t, "overlap"))


def rate_of_u(data: kit.Table) -> np.ndarray:
    return np.log(data["u"][:, 1] / data["u"][:, 0]) / np.diff(SETTLED)


def rates(stored: kit.Stored, teacher: str) -> tuple[list[kit.Claim], np.ndarray]:
    """The claims, with the printed rate's and the slow root's first, and each rate over the printed one."""
    theory, data = Reduction(teacher), stored.load(f"rates_{teacher}")
    z, measured = data["z"], rate_of_u(data)
    spectra = np.linalg.eigvalsh(-data["hessian"])
    moving = np.take_along_axis(spectra, abs(spectra).argsort()[:, 1:], axis=1)  # without the zero along z

    def matches(name: str, predicted: np.ndarray, expected: bool = True) -> kit.Claim:
        name = f"{teacher}: the rate of u against {name}, largest relative error"
        return kit.at_most(name, LINEAR, abs(predicted / measured - 1).max(), expected=expected)

    share = measured / theory.printed(z)
    claims = [
        matches("the printed rate", theory.printed(z), expected=False),
        matches("the slow root", theory.slow(z)),
        matches("the stiff limit", theory.stiff(z), expected=False),
        matches("the largest non-zero eigenvalue of −H", moving.max(axis=1)),
        kit.close(f"{teacher}: the rate over the printed one at z = 0", 1, share[0], rtol=LINEAR),
        kit.equal(
            f"{teacher}: that ratio falls with z and stays positive", True, all(np.diff([*share, 0]) < 0)
        ),
    ]
    if teacher == "pos":
        claims.append(matches("the non-zero eigenvalue of −H least in size", moving[:, 0], expected=False))

    return claims, share


def passage(run: fl.Trajectory, index: int) -> np.ndarray:
    """(u, z, s, r) where an event first fired."""
    return next(event.point.in_chart("overlap") for event in run.events if event.index == index)


def tilt(theory: Reduction, run: fl.Trajectory, name: str, foot: float) -> list[kit.Claim]:
    _, r1, s1 = theory.slow_mode(foot)
    u, _, s, r = passage(run, 0)
    return [
        kit.close(f"{name}: the tilt (s − s*)/u", s1, (s - theory.s) / u, rtol=FIRST_ORDER * SMALL),
        kit.close(f"{name}: the tilt (r − r*)/u", r1, (r - theory.r) / u, rtol=FIRST_ORDER * SMALL),
    ]


def offsets(theory: Reduction, rows: np.ndarray) -> np.ndarray:
    """How far s, r, z and v₁ − v₂ = rz lie from their values at the foot point z = UNSTABLE."""
    _, z, s, r = rows.T
    return abs(np.array([s - theory.s, r - theory.r, z - UNSTABLE, r * z - theory.r * UNSTABLE]))


def draw_rate(stored: kit.Stored, teacher: str, axes: Axes) -> None:
    theory, data = Reduction(teacher), stored.load(f"rates_{teacher}")
    z, measured = data["z"], rate_of_u(data)
    fine = np.linspace(0, 3, 41)
    axes.axhline(0, c="0.8", lw=0.6, zorder=0)
    axes.plot(z, measured, "o", label="measured")
    axes.plot(fine, theory.slow(fine), **kit.THEORY, label="slow root")
    axes.plot(fine, theory.stiff(fine), "-.", c=kit.COLOURS[1], lw=1.1, label="stiff limit")
    axes.set_ylim(axes.get_ylim())
    axes.plot(fine, theory.printed(fine), **kit.PRINTED, label="printed")
    axes.set(xlabel="asymmetry $z$", ylabel=rf"rate $\lambda$ of $u$, teacher {teacher}")
    axes.legend()


def draw_rates(stored: kit.Stored, theory: Reduction) -> kit.Plate:
    figure, (*rate_axes, waiting) = kit.panels(1, 3, height=3.1)
    for teacher, axes in zip(TEACHERS, rate_axes, strict=True):
        draw_rate(stored, teacher, axes)
    escapes, rate = stored.load("escapes"), theory.slow_mode(UNSTABLE)[0]
    depth = -np.log(escapes["u0"])
    waiting.semilogx(escapes["u0"], escapes["t"], "o", label="measured")
    for speed, style, label in (
        (rate, kit.THEORY, "slow root"),
        (theory.printed(UNSTABLE), kit.PRINTED, "printed"),
    ):
        waiting.plot(escapes["u0"], escapes["t"][1] + (depth - depth[1]) / speed, **style, label=label)
    waiting.set(xlabel="starting distance $u_0$", ylabel="time until the loss halves")
    waiting.legend()
    caption = (
        "(a, b) The rate at which u grows or decays, for the two teachers. (c) The time to leave the "
        f"plateau of pos from z = {UNSTABLE}, with lines of slope 1/λ through the second point from the "
        "right."
    )
    return kit.Plate("rates", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    theory = Reduction("pos")
    rate = theory.slow_mode(UNSTABLE)[0]
    (pos, pos_share), (neg, neg_share) = (rates(stored, teacher) for teacher in TEACHERS)

    leaving, arriving = (fl.load(stored.path(name)) for name in ("leaving", "arriving"))
    near, far = passage(leaving, 1), passage(leaving, 2)
    *_, z_order, v_order = np.log(offsets(theory, far) / offsets(theory, near)) / np.log(far[0] / near[0])
    name, allowed = "the power of u in the distance of z from the foot point", FIRST_ORDER * POWERS_AT[1]
    foot = kit.Misprint(
        "(12.142)",
        "$z$ moves by $O(u^2)$",
        "$z$ moves by $-zr_1u/r$, and it is $v_1 - v_2$ that moves by $O(u^2)$",
        kit.close(f"{name}, as printed", 2, z_order, rtol=allowed, expected=False),
        kit.close(name, 1, z_order, rtol=allowed),
    )

    curves = stored.load("first_integral")
    cubed, squared = (abs(theory.drift(curves["reduced"], exponent)).max() for exponent in (3, 2))
    on_exact, u0 = abs(theory.drift(curves["exact"], 2)).max(), curves["exact"][0, 0]
    noise = 10.0**-DIGITS * 4 * theory.r**2 / (u0**2 / 2)  # what the error of z can do, at both ends
    name = "the first integral's drift on the reduced flow, over u₀²/2"
    integral = kit.Misprint(
        "(12.147)",
        r"$\dfrac{u^2}{2} = \dfrac{2r^2}{3}\,\ln\dfrac{(z^2 + 3)^3}{|z|} + c$",
        r"$\dfrac{u^2}{2} = \dfrac{2r^2}{3}\,\ln\dfrac{(z^2 + 3)^2}{|z|} + c$, on the reduced flow only",
        kit.at_most(f"{name}, with the exponent 3", noise, cubed, expected=False),
        kit.at_most(name, noise, squared),
    )

    escapes = stored.load("escapes")
    depth, deep = -np.log(escapes["u0"]), escapes["u0"] < 1e-9  # there the start's own terms are below LINEAR
    delay = kit.fit_line(depth[deep], escapes["t"][deep]).slope

    of_offsets = [
        *foot.claims,
        *tilt(theory, leaving, "leaving", UNSTABLE),
        kit.close("the power of u in the distance of v₁ − v₂ from the foot point", 2, v_order, rtol=allowed),
    ]
    of_arrival = tilt(theory, arriving, "arriving", arriving.in_chart("overlap")[-1, 1])
    of_integral = [
        *integral.claims,
        kit.at_most(
            "the first integral's drift on the exact flow, over u₀²/2",
            FIRST_ORDER * u0,
            on_exact,
            expected=False,
        ),
    ]
    of_delay = kit.close(
        "the growth of the escape time with ln(1/u₀), against 1/λ", 1 / rate, delay, rtol=LINEAR
    )
    worst = max(float(pos[1].measured), float(neg[1].measured))
    return kit.Findings(
        answer="The book is right about whether two nearby units merge or part, but it overstates how "
        "fast. It holds the other weights fixed, and in fact they shift as the units move.\n\n"
        "The printed rate has the right sign, but it is right in size only at z = 0. At z = 3 the "
        f"true rate is {pos_share[-1]:.0%} of it on pos and {neg_share[-1]:.0%} on neg. The slow root gives "
        f"every measured rate to {kit.rounded_up(worst)}, and the time to halve the loss grows as "
        f"{delay:.4f} ln(1/u₀) = ln(1/u₀)/λ. Since r "
        f"tilts with u, z moves as u to the power {z_order:.2f}, and v₁ − v₂, with the power {v_order:.2f}, "
        "fixes the foot point. The first integral needs the exponent 2, and holds on the reduced equations "
        f"alone: on the exact flow it drifts by {on_exact:.0f} times u₀²/2.",
        figures=[
            draw_rates(stored, theory).with_claims(a=pos, b=neg, c=[of_delay]),
            draw_manifold(theory, leaving, curves).with_claims(a=of_offsets, b=of_arrival, c=of_integral),
        ],
        terms=TERMS,
        misprints=[
            kit.Misprint(
                "(12.141)",
                r"$\lambda = 2(1 - z^2)K$",
                r"$\lambda$ is the slow root, with $s$ and $r$ tilted",
                *pos[:2],
            ),
            foot,
            integral,
        ],
        open_questions=[
            kit.OpenQuestion(
                "Does the rate of u come out right once s and r tilt with it, even if they settle slowly?",
                "Yes, that is the exact linearisation. Its root is the largest non-zero eigenvalue "
                f"of −H on the overlap set, and gives the rate to {kit.rounded_up(worst)}. "
                "That includes z = 0 on pos, "
                "where u grows faster than s and r settle, so that the root is not the eigenvalue least in "
                "size.",
                "Whether the printed rates are those of the paper that the book cites.",
            )
        ],
    )


def draw_manifold(theory: Reduction, leaving: fl.Trajectory, curves: kit.Table) -> kit.Plate:
    figure, (moved, plane, drifts) = kit.panels(1, 3, height=3.1)
    rows = leaving.at(np.linspace(leaving.events[0].t, leaving.end.t, 20), "overlap")
    rows = rows[rows[:, 0] < 1]
    _, r1, s1 = theory.slow_mode(UNSTABLE)
    for offset, label, marker in zip(
        offsets(theory, rows), ("$s$", "$r$", "$z$", "$v_1 - v_2$"), kit.MARKERS, strict=False
    ):
        moved.loglog(rows[:, 0], offset, marker, label=label)
    tilts = np.abs([s1, r1, UNSTABLE * r1 / theory.r])
    moved.plot(rows[:, 0], np.outer(rows[:, 0], tilts), **kit.THEORY, label=["tilt", "", ""])
    moved.set(xlabel="distance $u$", ylabel="offset from the foot point")

    exact, reduced = curves["exact"], curves["reduced"]
    plane.plot(exact[:, 1], exact[:, 0], label="exact flow")
    plane.plot(reduced[:, 1], reduced[:, 0], label="reduced flow")
    foot, u = exact[-1, 1], np.array([0, exact[0, 0]])
    plane.plot(foot * (1 - theory.slow_mode(foot)[1] * u / theory.r), u, **kit.THEORY, label="tilt")
    plane.set(xlabel="asymmetry $z$", ylabel="distance $u$")
    plane.locator_params("x", nbins=4)

    for flow, exponent in (("exact", 2), ("reduced", 2), ("reduced", 3)):
        drift = theory.drift(curves[flow], exponent)
        drifts.plot(curves[flow][:, 0], drift, label=f"{flow}, exponent {exponent}")
    drifts.set(xlabel="distance $u$", ylabel="drift of the first integral, over $u_0^2/2$")
    moved.legend()
    plane.legend()
    drifts.legend(loc="upper center", bbox_to_anchor=(0.5, 0.86))
    caption = (
        f"Teacher pos. (a) Leaving from z = {UNSTABLE}, the offsets of s, r and z are first order in u, and "
        f"that of v₁ − v₂ is second order. (b) Arriving from z = {STABLE}, the exact flow swings onto the "
        "tilted manifold, which the reduced flow lacks. (c) The first integral along those two curves."
    )
    return kit.Plate("manifold", figure, caption)


if __name__ == "__main__":
    kit.run_script(__file__)
