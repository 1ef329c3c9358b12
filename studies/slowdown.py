"""Critical slowdown.

When two units learn a teacher that needs only one, how slowly does the plain gradient converge, and is the
book's coefficient right?

The teacher is “in”, the single unit φ(x). Each run starts with the units' input weights u = 0.2 apart, and
with an asymmetry z of their output weights. The plain flow is followed to t = 10¹⁶, and its laws are read
from the last two decades. The natural flow starts from the same points.

The law is du/dt = −cu³, so u⁻² grows at the rate 2c. The book's c holds the mean square of the curvature J =
φ″(sx)x². The corrected, or projected, c holds only PJ, the part of J that retuning s and r cannot absorb.
Both come from quadrature, and are taken at the z where the run ends.
"""

from __future__ import annotations

import numpy as np

import flowlab as fl
from studies import _kit as kit
from studies._quadrature import curvature, mean, tangents

S, R = 1, 1  # the teacher "in" is R φ(Sx)
U0, SHOWN = 0.2, (0.3, 1.5)
EDGE_U0, NEAR_EDGE = 0.004, 0.997  # nearer to z = 1 than u₀/r, with a u₀ small enough to neglect u₀³
PLAIN_END, NATURAL_END = 1e16, 25
# The plain laws neglect terms of relative size zu, with |z| ≤ 3 and u < 3e-5 in the last two decades.
# The natural one neglects terms of relative size e⁻ᵗ, from t = 10 on.
NEGLECTED = 1e-4

J, TANGENTS = curvature(S), tangents(S, R)
PJ = J - np.linalg.solve(mean(TANGENTS[:, None] * TANGENTS), mean(TANGENTS * J)) @ TANGENTS


def printed_c(z: kit.Numbers) -> kit.Numbers:
    return R**2 / 16 * (1 - z**2) ** 2 * mean(J**2)


def projected_c(z: kit.Numbers) -> kit.Numbers:
    return R**2 / 16 * (1 - z**2) ** 2 * mean(PJ**2) / (1 + z**2)


def projected_loss(u: kit.Numbers, z: float) -> kit.Numbers:
    return R**2 / 128 * (1 - z**2) ** 2 * u**4 * mean(PJ**2)


def compute(out: kit.Output) -> None:
    model = fl.Perceptron("in")
    asymmetries = [*SHOWN, *out.choose(quick=[0.7, 2.5], full=[0, 0.5, 0.7, 1.25, 2, 2.5, 3])]
    out.save("starts", z=asymmetries)
    for z in asymmetries:
        fl.integrate(model, "plain", model.near_overlap(U0, z), PLAIN_END).save(out.path(f"plain_z{z:g}"))
    fl.integrate(model, "plain", model.near_overlap(EDGE_U0, NEAR_EDGE), PLAIN_END).save(out.path("edge"))
    for z in SHOWN:
        run = fl.integrate(model, "natural", model.near_overlap(U0, z), NATURAL_END)
        run.save(out.path(f"natural_z{z:g}"))


def late_laws(run: fl.Trajectory) -> dict[str, float]:
    """What the last two decades of a run show."""
    late = run.t >= run.t[-1] / 100
    t, loss, (u, z, _, _) = run.t[late], run.loss[late], run.in_chart("overlap")[late].T
    return {
        "z": z[-1],
        "u exponent": kit.fit_power_law(t, abs(u)).slope,
        "L exponent": kit.fit_power_law(t, loss).slope,
        "c": kit.fit_line(t / t[-1], u**-2 / t[-1]).slope / 2,
        "L/u⁴": loss[-1] / u[-1] ** 4,
    }


def decay_rate(run: fl.Trajectory) -> float:
    """The slope of −ln L over the last three fifths of a run."""
    late = run.t >= 0.4 * run.t[-1]
    return -kit.fit_line(run.t[late], np.log(run.loss[late])).slope


def analyse(stored: kit.Stored) -> kit.Findings:
    plain = {z: fl.load(stored.path(f"plain_z{z:g}")) for z in stored.load("starts")["z"]}
    natural = {z: fl.load(stored.path(f"natural_z{z:g}")) for z in SHOWN}
    laws = {z: late_laws(run) for z, run in plain.items()}
    rates = {z: decay_rate(run) for z, run in natural.items()}
    ends, cs = (np.array([law[key] for law in laws.values()]) for key in ("z", "c"))
    mismatch = abs(cs / projected_c(ends) - 1).max()

    of_distance, of_loss, coefficients = [], [], []
    for z0 in SHOWN:
        law, start = laws[z0], f"z₀ = {z0}"
        z, c = law["z"], law["c"]
        coefficients += [
            kit.close(
                f"{start}: c in du/dt = −cu³, as printed", printed_c(z), c, rtol=NEGLECTED, expected=False
            ),
            kit.close(f"{start}: c in du/dt = −cu³", projected_c(z), c, rtol=NEGLECTED),
        ]
        of_distance.append(
            kit.close(f"{start}: the power of t in u", -0.5, law["u exponent"], rtol=NEGLECTED)
        )
        of_loss += [
            kit.close(f"{start}: the power of t in L", -2, law["L exponent"], rtol=NEGLECTED),
            kit.close(f"{start}: L/u⁴", projected_loss(1, z), law["L/u⁴"], rtol=NEGLECTED),
            kit.close(f"{start}: the natural flow's rate of decay of L", 2, rates[z0], rtol=NEGLECTED),
        ]
    coefficients.append(
        kit.at_most("every start: the largest relative error of the projected c", NEGLECTED, mismatch)
    )

    # With s and r settled, u² − r²(z²/2 − ln z) is conserved, but for terms in u³. Its curve may reach z = 1.
    u_edge, z_edge, _, _ = fl.load(stored.path("edge")).in_chart("overlap")[-1]
    left = EDGE_U0**2 - R**2 * ((NEAR_EDGE**2 - 1) / 2 - np.log(NEAR_EDGE))
    of_edge = [
        kit.close(f"z₀ = {NEAR_EDGE}: z at the end, on the elimination set", 1, z_edge, rtol=1e-10),
        kit.close(f"z₀ = {NEAR_EDGE}: u² at the end", left, u_edge**2, atol=EDGE_U0**3),
    ]
    misprint = kit.Misprint(
        "(12.141) with (12.143), for a teacher in R",
        r"$c = \dfrac{r^2(1 - z^2)^2\langle J^2\rangle}{16}$",
        r"$c = \dfrac{r^2(1 - z^2)^2\langle(PJ)^2\rangle}{16(1 + z^2)}$",
        *coefficients[:2],
    )

    inner, outer = (laws[z0] for z0 in SHOWN)
    excess = printed_c(ends) / cs
    return kit.Findings(
        answer="Very slowly: each halving of the distance between the two units quadruples the time spent. "
        "The book has that law right, but its coefficient is far too large.\n\n"
        f"The plain flow has no time scale: u falls as t to the power {inner['u exponent']:.4f} and "
        f"the loss as t to the power {inner['L exponent']:.4f} for |z| < 1, and with the powers "
        f"{outer['u exponent']:.4f} and {outer['L exponent']:.4f} for |z| > 1. The book's coefficient is "
        f"{excess.min():.0f} to {excess.max():.0f} times too large, while the projected one is within "
        f"{kit.rounded_up(mismatch)} on {len(cs)} runs. "
        "The natural flow's loss falls exponentially, at the rate "
        f"{rates[SHOWN[0]]:.4f}: by t = {NATURAL_END} it is as low as the plain flow's at t = "
        f"{catching_up(plain[SHOWN[0]], natural[SHOWN[0]]):.0e}. A start close to |z| = 1 is an exception: "
        f"from u₀ = {EDGE_U0} and z₀ = {NEAR_EDGE} the plain flow switches one unit off, and u stops at "
        f"{u_edge:.4f}.",
        figures=[
            draw(plain, natural, laws).with_claims(
                a=of_distance, b=of_loss, c=coefficients, not_drawn=of_edge
            )
        ],
        terms=kit.terms.PERCEPTRON,
        misprints=[misprint],
    )


def catching_up(slow: fl.Trajectory, fast: fl.Trajectory) -> float:
    """When the slow run reaches the fast one's last loss."""
    return np.exp(np.interp(-np.log(fast.loss[-1]), -np.log(slow.loss[1:]), np.log(slow.t[1:])))


def draw(
    plain: dict[float, fl.Trajectory],
    natural: dict[float, fl.Trajectory],
    laws: dict[float, dict[str, float]],
) -> kit.Plate:
    figure, (distance, losses, coefficient) = kit.panels(1, 3, height=3.1)
    t, early = np.geomspace(0.1, PLAIN_END, 200), np.geomspace(0.1, NATURAL_END, 200)
    for z0, colour, light in zip(SHOWN, kit.COLOURS, (kit.COLOURS[5], kit.COLOURS[4]), strict=False):
        slow, fast, z = plain[z0], natural[z0], laws[z0]["z"]
        u, printed_u = ((U0**-2 + 2 * c(z) * t) ** -0.5 for c in (projected_c, printed_c))
        distance.loglog(slow.t[1:], slow.in_chart("overlap")[1:, 0], c=colour, lw=2.4, label=f"$z_0 = {z0}$")
        losses.loglog(slow.t[1:], slow.loss[1:], c=colour, lw=2.4, label=f"plain, $z_0 = {z0}$")
        losses.loglog(fast.t[1:], fast.loss[1:], "o", c=light, label=f"natural, $z_0 = {z0}$")
        is_last = z0 == SHOWN[-1]
        distance.plot(t, u, **kit.THEORY, label="projected $c$" * is_last)
        distance.plot(t, printed_u, **kit.PRINTED, label="printed $c$" * is_last)
        losses.plot(t, projected_loss(u, z), **kit.THEORY, label="theory" * is_last)
        losses.plot(early, fast.loss[0] * np.exp(-2 * early), **kit.THEORY)
    distance.set(xlabel="time $t$", ylabel="distance $u$ between the units", xlim=t[[0, -1]])
    losses.set(xlabel="time $t$", ylabel="loss $L$", xlim=t[[0, -1]])

    fine = np.linspace(0, 3.1, 400)
    coefficient.semilogy(
        *np.transpose([(law["z"], law["c"]) for law in laws.values()]), "o", ms=5, label="measured"
    )
    coefficient.plot(fine, projected_c(fine), **kit.THEORY, label="projected")
    coefficient.plot(fine, printed_c(fine), **kit.PRINTED, label="printed")
    coefficient.set(xlabel="asymmetry $z$ at the end", ylabel=r"$c$ in $du/dt = -cu^3$", ylim=(1e-6, 2))
    for axes in (distance, losses, coefficient):
        axes.legend()
    caption = (
        "(a) Under the plain flow the units merge as 1/√(2ct). (b) Its loss falls as t⁻², and the natural "
        "flow's as exp(−2t). (c) The coefficient c against the two formulas."
    )
    return kit.Plate("slowdown", figure, caption)


if __name__ == "__main__":
    kit.run_script(__file__)
