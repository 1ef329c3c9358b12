"""The natural flow in the blow-down chart.

Does the natural gradient stay ordinary near the singular region, where G is singular and ∇L vanishes?

The blow-down coordinates are δ = (1 − z²)u² and γ = z(1 − z²)u³. For the teacher “in”, which lies in the
region, the book finds that both decay as $e^{-t}$. For the teacher pos, which lies outside it, speeds are
measured at single points, and the time to halve the plateau's loss L₁ is measured from the unstable segment,
at z₀ = 0.3.

The limiting speed of the function is predicted independently: the residual of the best single unit is
projected on φ, φ′x, φ″x² and φ‴x³ by quadrature.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import brentq
from scipy.special import erf

import flowlab as fl
from studies import _kit as kit

INSIDE, OUTSIDE = fl.Perceptron("in"), fl.Perceptron("pos")
ASYMMETRIES, Z, NEAR, SETTLED = (0.3, 1.5, -0.5), 0.3, 1e-4, 25
HALVES = fl.loss_below(0.5, of="plateau")

# The expansions drop terms of relative size u or u². Their coefficients are products of a few of z, 1/z and
# the logarithmic derivatives of φ, which are at most about 3 here.
NEGLECTED = 10
DIGITS = 1e-10
LEAST_SHIFT = 1e-3  # the halving time's shift over its power of u₀, if the runs are to resolve that power

LATE = np.array([7, 8])
DECAYS = kit.expect.close("pos: the late rate of decay of L", 2, atol=NEGLECTED * np.exp(-LATE[0]))

TERMS = (
    *kit.terms.PERCEPTRON,
    kit.Term(
        "Projected residual $Pe_0$",
        "The part of the best single unit's error $f - f_0$ that two nearby units can still fit. "
        r"$\|Pe_0\|^2$ is its mean square.",
        ["Pe₀"],
    ),
)


def compute(out: kit.Output) -> None:
    for z in ASYMMETRIES:
        fl.integrate(INSIDE, "natural", INSIDE.near_overlap(u=NEAR, z=z), SETTLED).save(out.path(f"in{z:+}"))
    fl.integrate(INSIDE, "plain", INSIDE.near_overlap(u=NEAR, z=Z), 1e14).save(out.path("in_plain"))

    u = [10.0**-k for k in range(1, 13)]
    for name, model in (("in", INSIDE), ("pos", OUTSIDE)):
        rows = [speeds(model, model.near_overlap(u=each, z=Z)) for each in u]
        out.save(f"speeds_{name}", u=u, **{key: [row[key] for row in rows] for key in rows[0]})

    u = out.choose(quick=[1e-2, 1e-5, 1e-6, 1e-12], full=[10.0**-k for k in range(1, 13)])
    starts = OUTSIDE.near_overlap(u=u, z=Z)
    out.save("halving", u=u)
    for flow in ("natural", "plain"):
        fl.sweep(OUTSIDE, flow, starts, 1e3, events=HALVES, workers=1).save(out.path(f"halving_{flow}"))
    fl.integrate(OUTSIDE, "natural", starts[0], LATE[-1]).save(out.path("descent"))


def speeds(model: fl.Perceptron, point: fl.Point) -> dict[str, float]:
    """How fast the natural flow moves the weights and the function, and the plain flow the function."""
    gradient = model.gradient(point)
    # The terms of −L̇ = ‖ḟ‖² are as large as u⁻² in the weights, and cancel. In this chart they do not.
    fall = -model.gradient(point, "blowdown") @ fl.velocity(model, "natural", point, "blowdown")
    return {
        "weights": abs(fl.velocity(model, "natural", point)).max(),
        "natural": fall,
        "plain": gradient @ gradient,
    }


def projected_residual(model: fl.Perceptron) -> float:
    """The mean square of the projected residual, by the trapezoidal rule, which is exact to rounding here."""
    x, step = np.linspace(-12, 12, 2401, retstep=True)
    s, r, root = model.plateau().s, model.plateau().r, np.sqrt(step * np.exp(-x * x / 2) / np.sqrt(2 * np.pi))
    unit, bell = erf(s * x / np.sqrt(2)), np.exp(-((s * x) ** 2) / 2)
    residual = r * unit - sum(float(v) * erf(float(w) * x / np.sqrt(2)) for v, w in model.teacher)
    basis = np.linalg.qr((root * [unit, bell * x, bell * x**3, bell * x**5]).T)[0]
    return np.sum((basis.T @ (root * residual)) ** 2)


def memory_exponent(model: fl.Perceptron) -> float:
    """The power of u₀ with which the flow forgets its start.

    A faint unit (v, w) beside the plateau's obeys v̇ = α(w) and vẇ = β(w). It settles on a zero of β, as v to
    the power β′/α, and v starts at the order of u₀².
    """
    plateau, faint, h = model.plateau(), 1e-40, 1e-5

    def rates(w: float) -> np.ndarray:
        return fl.velocity(model, "natural", [plateau.s, w, plateau.r, faint])[[3, 1]] * [1, faint]

    w = brentq(lambda w: rates(w)[1], 0.05 * plateau.s, 0.95 * plateau.s)
    return -(rates(w + h)[1] - rates(w - h)[1]) / (h * rates(w)[0])


def teacher_inside(stored: kit.Stored) -> tuple[list[kit.Claim], list[kit.Claim]]:
    """The claims on how the runs decay, and those on where they end."""
    decays, ends = [], []
    for z0 in ASYMMETRIES:
        run = fl.load(stored.path(f"in{z0:+}"))
        mu, (u, z) = run.in_chart("blowdown")[:, :2], run.in_chart("overlap")[:, :2].T
        drift = abs(mu / mu[0] * np.exp(run.t)[:, None] - 1).max(axis=0)
        loss_drift = abs(run.loss / run.loss[0] * np.exp(2 * run.t) - 1).max()
        name, left = f"“in”, z₀ = {z0}".replace("-", "−"), np.exp(-SETTLED) / z0**2
        decays += [
            kit.at_most(rf"{name}: the relative drift of $\delta e^t$", NEGLECTED * NEAR**2, drift[0]),
            kit.at_most(rf"{name}: the relative drift of $\gamma e^t$", NEGLECTED * NEAR, drift[1]),
            kit.at_most(f"{name}: the relative drift of $Le^{{2t}}$", NEGLECTED * NEAR**2, loss_drift),
        ]
        ends += [
            kit.close(f"{name}: the last z, on $R_e$", np.sign(z0), z[-1], atol=left + DIGITS),
            kit.close(f"{name}: the last u, against u₀|z₀|", NEAR * abs(z0), u[-1], rtol=NEGLECTED * NEAR),
        ]

    plain = fl.load(stored.path("in_plain"))
    u, z = plain.in_chart("overlap")[:, :2].T
    ends += [
        kit.at_most("“in”, the plain flow: the last u/u₀, on its way to $R_o$", 0.1, u[-1] / u[0]),
        kit.close("“in”, the plain flow: the last z", Z, z[-1], atol=NEGLECTED * NEAR),
    ]
    return decays, ends


def draw_inside(stored: kit.Stored) -> kit.Plate:
    figure, (decay, plane) = kit.panels(1, 2, height=3.1)
    for z0, colour in zip(ASYMMETRIES, kit.COLOURS, strict=False):
        run = fl.load(stored.path(f"in{z0:+}"))
        u, z = run.at(np.linspace(0, 8, 100), "overlap")[:, :2].T
        plane.plot(z, u / NEAR, color=colour, lw=2.4, marker="o", ms=6, markevery=[0], label=f"$z_0 = {z0}$")
        plane.plot(z, z0 / z, **kit.THEORY, label="$uz = u_0z_0$" if z0 == ASYMMETRIES[-1] else None)

    u, z = fl.load(stored.path("in_plain")).in_chart("overlap")[:, :2].T
    plane.plot(z, u / NEAR, color="0.5", label="plain flow")
    for edge in (-1, 1):
        plane.axvline(edge, color="0.8", lw=3, zorder=0)
        plane.text(edge + 0.05, 1.62, "$R_e$")
    plane.set(xlabel="asymmetry $z$", ylabel="distance $u/u_0$", ylim=(0, 1.75))
    plane.legend(loc="upper center", bbox_to_anchor=(0.4, 1.03))

    run, t = fl.load(stored.path(f"in{Z:+}")), np.linspace(0, 12, 13)
    delta, gamma = run.at(t, "blowdown")[:, :2].T
    loss = np.array([run.model.loss(run.model.point("blowdown", y)) for y in run.at(t, "blowdown")])
    for values, marker, label in ((delta, "o", r"\delta"), (gamma, "+", r"\gamma"), (loss, "s", "L")):
        decay.semilogy(t, values / values[0], marker, mfc="none", ms=6, label=f"${label}/{label}_0$")
    decay.semilogy(t, np.exp(-t), **kit.THEORY, label="$e^{-t}$ and $e^{-2t}$")
    decay.semilogy(t, np.exp(-2 * t), **kit.THEORY)
    decay.set(xlabel="time $t$", ylabel="share of the starting value")
    decay.legend()
    caption = (
        f"The teacher “in”, from u₀ = {NEAR}. (a) The natural flow is linear in the "
        "blow-down chart. (b) It keeps uz, and so ends on the elimination set z = ±1. The plain flow ends "
        "on u = 0."
    )
    return kit.Plate("inside", figure, caption)


def draw_outside(
    stored: kit.Stored, natural: np.ndarray, plain: np.ndarray, limit: float, rate: float
) -> kit.Plate:
    within, beyond, starts = stored.load("speeds_in"), stored.load("speeds_pos"), stored.load("halving")["u"]
    u = beyond["u"]
    figure, (weights, function, halving) = kit.panels(1, 3, height=3)
    weights.loglog(u, beyond["weights"], "o", label="teacher pos")
    weights.loglog(u, within["weights"], "^", color=kit.COLOURS[2], label="teacher “in”")
    weights.loglog(u, beyond["weights"][-1] * (u / u[-1]) ** -3, **kit.THEORY, label="$u^{-3}$")
    weights.set(xlabel="distance $u$", ylabel="speed of the fastest weight")
    for flow, marker, times in (("natural", "o", natural), ("plain", "s", plain)):
        function.loglog(u, beyond[flow], marker, label=flow)
        halving.loglog(starts, times, marker, label=flow)
    function.axhline(limit, **kit.THEORY, label=r"$\|Pe_0\|^2$ and $u^2$")
    function.loglog(u, beyond["plain"][-1] * (u / u[-1]) ** 2, **kit.THEORY)
    function.set(xlabel="distance $u$", ylabel=r"fall of the loss, $-dL/dt$")
    span = np.geomspace(starts[-1], starts[0])
    halving.loglog(
        span,
        plain[-1] - np.log(span / span[0]) / rate,
        **kit.THEORY,
        label=r"$\ln(1/u_0)/\lambda$ + constant",
    )
    halving.set(xlabel="starting distance $u_0$", ylabel="time to halve the loss", ylim=(0.1, 300))
    weights.legend(loc="upper right")
    function.legend(loc="lower right")
    halving.legend(loc="center left")
    caption = (
        f"The teacher pos, at z = {Z}. Towards the overlap set (a) the natural flow moves the "
        "weights ever faster, while (b) it lowers the loss at a finite rate. (c) So its time to leave the "
        "unstable segment has a limit. The plain flow's grows, at a pace set by the Hessian's negative "
        "eigenvalue −λ."
    )
    return kit.Plate("outside", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    decays, ends = teacher_inside(stored)
    within, beyond = stored.load("speeds_in"), stored.load("speeds_pos")
    u, limit = beyond["u"], projected_residual(OUTSIDE)
    slack = NEGLECTED * u[-2]
    name = "pos: the power of u in the weights' speed"
    misprint = kit.Misprint(
        "§12.2.5",
        r"$G^{-1}\nabla L$ stays of ordinary size near $R$",
        "for a teacher outside $R$ only the function's speed does; the weights' goes as $u^{-3}$",
        kit.close(f"{name}, as printed", 0, kit.last_slope(u, beyond["weights"]), atol=slack, expected=False),
        kit.close(name, -3, kit.last_slope(u, beyond["weights"]), atol=slack),
    )
    of_weights = [
        *misprint.claims,
        kit.close(
            "“in”: the power of u in the weights' speed", 0, kit.last_slope(u, within["weights"]), atol=slack
        ),
    ]
    of_loss = [
        kit.close(
            f"pos: −dL/dt of the natural flow at u = {u[-1]:g}, against ‖Pe₀‖²",
            limit,
            beyond["natural"][-1],
            rtol=slack,
        ),
        kit.close(
            "pos: the power of u in −dL/dt of the plain flow",
            2,
            kit.last_slope(u, beyond["plain"]),
            atol=slack,
        ),
    ]

    starts = stored.load("halving")["u"]
    natural, plain = (
        fl.load(stored.path(f"halving_{flow}")).event_times[:, 0] for flow in ("natural", "plain")
    )
    power, shift = memory_exponent(OUTSIDE), abs(natural - natural[-1])
    resolved = starts >= 1e-6  # nearer than this, the shift sinks below the runs' promised error
    far, near = starts[resolved][-2:]
    blur = NEGLECTED * far**power + DIGITS / (LEAST_SHIFT * near**power) / np.log(far / near)
    rate = -OUTSIDE.spectrum(OUTSIDE.near_overlap(u=0, z=Z), of="hessian")[0]
    per_fold = (plain[-1] - plain[-2]) / np.log(starts[-2] / starts[-1])
    descent = fl.load(stored.path("descent"))
    before, after = OUTSIDE.loss(descent.at(LATE))
    of_halving = [
        kit.close(
            "pos: the power of u₀ in the halving time's shift from its limit",
            power,
            kit.last_slope(starts[resolved], shift[resolved]),
            atol=blur,
        ),
        kit.at_most(
            "pos: the largest shift, over u₀ to that power", 1, np.max(shift / (starts**power + DIGITS))
        ),
        kit.close(
            "pos: the plain flow's delay for each e-fold of u₀",
            1 / rate,
            per_fold,
            rtol=NEGLECTED * starts[-2] + 1e3 * DIGITS,
        ),
    ]

    question = kit.OpenQuestion(
        "Is the natural flow's halving time independent of u₀, even very close to the overlap set?",
        f"In the limit, yes. On the unstable segment of pos it is {natural[-1]:.9f} at u₀ = {starts[-1]:g}, "
        f"and differs from that by {shift[0]:.1e} at u₀ = {starts[0]:g}. The difference vanishes as "
        f"$u_0^{{{power:.3f}}}$, a power that depends on the teacher.",
        "From the stable segment the flow ends before it halves the loss; see the study “Escape from the "
        "stable segment”.",
    )
    return kit.Findings(
        answer="Only in part. The network's output always changes at an ordinary speed, but unless the "
        "teacher is a single unit, the weights must move ever faster to achieve that as the two "
        "units approach each other.\n\n"
        "For a teacher in the region, δ "
        "and γ decay as $e^{-t}$ and L as $e^{-2t}$, and the flow ends on the elimination set, at u = "
        f"u₀|z₀|. For pos the loss falls at the finite rate {beyond['natural'][-1]:.6f}, while the weights' "
        f"speed goes as u⁻³ and is {beyond['weights'][-1]:.1e} at u = {u[-1]:g}. From there the natural "
        f"flow halves the loss at t = {natural[-1]:.6f}, and the plain flow at t = {plain[-1]:.0f}.",
        figures=[
            draw_inside(stored).with_claims(a=decays, b=ends),
            draw_outside(stored, natural, plain, limit, rate).with_claims(
                a=of_weights,
                b=of_loss,
                c=of_halving,
                not_drawn=[DECAYS(np.log(before / after) / np.ptp(LATE))],
            ),
        ],
        terms=TERMS,
        misprints=[misprint],
        open_questions=[question],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
