r"""The saddle-free Newton method, and cutoffs.

Near the singular region, do the absolute Hessian and a pseudo-inverse of G behave as the natural gradient
does?

Three flows start near the plateau of pos: the natural flow, the saddle-free flow and the pseudo-inverse flow.
z₀ = 0.3 is on the unstable segment, and z₀ = 1.5 on the stable one. An escape is counted when the loss is
half the plateau's.

On L − L₁ = −½K(1 − z²)u², the saddle-free flow makes 1 − z fall as $e^{-t/2}$ while u grows as $e^{3t/2}$.
Once 1 − z is as small as u, which is at $u \approx u_0^{1/4}$, the cubic terms take over and u grows as
$e^{t/2}$. Each stage lasts ½ ln(1/u₀). A cutoff or damping holds z still, and then u grows as $e^t$.
"""

from __future__ import annotations

import numpy as np

import flowlab as fl
from studies import _kit as kit

MODEL, UNSTABLE, STABLE = fl.Perceptron("pos"), 0.3, 1.5
HALVES = fl.loss_below(0.5, of="plateau")
FLOWS = {"absh": fl.AbsHessian(), "absh_cut": fl.AbsHessian(rcond=1e-3), "natural": fl.Natural()}
LABELS = {
    "absh": "saddle-free",
    "absh_cut": "saddle-free, cutoff 0.001",
    "absh_damped": "saddle-free, damping 0.001",
    "pinv": "pseudo-inverse, cutoff $10^{-9}$",
    "natural": "natural",
}
TRAPPED = {"absh": fl.AbsHessian(), "absh_damped": fl.AbsHessian(damping=1e-3), "pinv": fl.Pinv()}
# Each segment, and the eigenvalue of G that pinv must keep to leave it.
SIDES = ("unstable", UNSTABLE, 1, "second least"), ("stable", STABLE, 0, "least")
U0, NEAREST, HORIZON, RTOL = 1e-2, 1e-16, 8, 1e-7

NEGLECTED = 5  # bounds the coefficients of the dropped terms, which are ratios of φ's derivatives near s
# u shifts by a share of itself as s and r settle, so an eigenvalue this near the cutoff may cross it.
MARGIN = 3

TERMS = (
    *kit.terms.PERCEPTRON,
    kit.Term(
        "Saddle-free flow",
        r"The flow with the velocity $-|H|^{-1}\nabla L$. The absolute Hessian $|H|$ is $H$ with each "
        "eigenvalue replaced by its size.",
        ["saddle-free", "absolute Hessian"],
    ),
    kit.Term(
        "Pseudo-inverse and cutoff",
        "A pseudo-inverse inverts a matrix without its eigenvalues that are at most the cutoff times the "
        "largest. The pseudo-inverse flow is the natural flow with such an inverse of $G$.",
        ["pseudo-inverse", "cutoff"],
    ),
)


def compute(out: kit.Output) -> None:
    u = out.choose(quick=[1e-2, 1e-12, NEAREST], full=[10.0**-k for k in range(2, 17, 2)])
    out.save("halving", u=u)
    for name, flow in FLOWS.items():
        starts = MODEL.near_overlap(u=u, z=UNSTABLE)
        sweep = fl.sweep(MODEL, flow, starts, 100, rtol=RTOL, events=HALVES, workers=1)
        sweep.save(out.path(f"halving_{name}"))
        if name != "natural":
            run = fl.integrate(MODEL, flow, starts[-1], 100, rtol=RTOL, dense=True, events=HALVES)
            run.save(out.path(f"unstable_{name}"))

    for name, flow in TRAPPED.items():
        run = fl.integrate(MODEL, flow, MODEL.near_overlap(u=U0, z=STABLE), HORIZON, rtol=RTOL)
        run.save(out.path(f"stable_{name}"))

    u, cutoffs = out.choose(
        quick=([0.3, 3e-3, 3e-6], [1e-10]),
        full=([0.3, 0.03, 3e-3, 3e-4, 3e-5, 3e-6], [1e-4, 1e-7, 1e-10, 1e-13, 1e-16]),
    )
    out.save("cutoffs", u=u, rcond=cutoffs)
    starts = MODEL.near_overlap(u=u, z=[[UNSTABLE], [STABLE]])
    for rcond in cutoffs:
        sweep = fl.sweep(MODEL, fl.Pinv(rcond=rcond), starts, 3, rtol=1e-5, events=HALVES, workers=1)
        sweep.save(out.path(f"pinv_{rcond:g}"))


def growth_rate(run: fl.Trajectory, t: float) -> float:
    """The relative rate at which u grows, over one unit of time about t."""
    before, after = run.at([t - 0.5, t + 0.5], "overlap")[:, 0]
    return np.log(after / before)


def eigenvalue_shares(u: np.ndarray, z: float) -> np.ndarray:
    """G's eigenvalues over its largest, one row a u."""
    spectra = np.array([MODEL.spectrum(MODEL.near_overlap(u=each, z=z)) for each in u])
    return spectra / spectra[:, -1:]


def cutoff_grid(stored: kit.Stored) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The starts, the cutoffs, and how each run ended, by segment, cutoff and start."""
    u, rcond = (stored.load("cutoffs")[key] for key in ("u", "rcond"))
    reasons = np.array([fl.load(stored.path(f"pinv_{each:g}")).reason.reshape(2, -1) for each in rcond])
    return u, rcond, reasons.swapaxes(0, 1)


def cutoffs(stored: kit.Stored) -> list[kit.Claim]:
    """The claims that a pseudo-inverse leaves each segment only if it keeps that segment's eigenvalue."""
    (u, rcond, reasons), claims = cutoff_grid(stored), []
    for reason, (segment, z, index, which) in zip(reasons, SIDES, strict=True):
        kept = eigenvalue_shares(u, z)[:, index] / rcond[:, None]
        clear, predicted = abs(np.log(kept)) > np.log(MARGIN), np.where(kept > 1, "event", "reached")
        name = f"{segment} segment: starts that escape if and only if G's {which} eigenvalue is kept"
        claims.append(kit.equal(name, clear.sum(), np.sum((reason == predicted)[clear])))
    return claims


def draw_cutoffs(stored: kit.Stored) -> kit.Plate:
    figure, panels = kit.panels(1, 2, height=3.1)
    u, rcond, reasons = cutoff_grid(stored)
    span, (across, up) = np.geomspace(1e-6, 0.6, 12), np.meshgrid(u, rcond)
    for axes, reason, (segment, z, index, _) in zip(panels, reasons, SIDES, strict=True):
        for end, marker, label in (
            ("event", "o", "halves the loss by $t = 3$"),
            ("reached", "x", "does not"),
        ):
            axes.loglog(across[reason == end], up[reason == end], marker, ms=6, label=label)
        axes.loglog(
            span, eigenvalue_shares(span, z)[:, index], **kit.THEORY, label="eigenvalue at the cutoff"
        )
        axes.set(xlabel="starting distance $u_0$", ylabel="cutoff", ylim=(1e-17, 1e-3))
        axes.set_title(f"{segment}, $z_0 = {z}$")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    caption = (
        "What a pseudo-inverse does. (a) It stays even on the unstable segment once it drops G's "
        "eigenvalue of order u². (b) It leaves the stable one only if it keeps that of order u⁶."
    )
    return kit.Plate("cutoff", figure, caption)


def draw(
    u: np.ndarray,
    times: dict[str, np.ndarray],
    free: fl.Trajectory,
    cut: fl.Trajectory,
    stable: dict[str, fl.Trajectory],
) -> kit.Plate:
    total = -np.log(NEAREST)
    figure, (halving, growth, trapping) = kit.panels(1, 3, height=3.1)
    for (flow, t), marker in zip(times.items(), "o+^", strict=True):
        halving.semilogx(u, t, marker, ms=6, mfc="none", label=LABELS[flow])
    halving.semilogx(u, -np.log(u), **kit.THEORY, label=r"$\ln(1/u_0)$")
    halving.set(xlabel="starting distance $u_0$", ylabel="time to halve the loss")
    for flow, run in (("absh", free), ("absh_cut", cut)):
        t = np.linspace(0, run.end.t, 100)
        growth.semilogy(t, run.at(t, "overlap")[:, 0], lw=2.2, label=LABELS[flow])
    growth.semilogy(
        [0, total / 2, total], [NEAREST, NEAREST**0.25, 1], **kit.THEORY, label="rates 3/2, 1/2 and 1"
    )
    growth.semilogy([0, total], [NEAREST, 1], **kit.THEORY)
    growth.set(xlabel="time $t$", ylabel="distance $u$")
    for (flow, run), colour in zip(stable.items(), (kit.COLOURS[k] for k in (0, 4, 3)), strict=True):
        t = np.linspace(0, run.end.t, 200)
        trapping.semilogy(t, abs(run.at(t, "overlap")[:, 0]), color=colour, label=LABELS[flow])
    trapping.set(xlabel="time $t$", ylabel="distance $u$")
    halving.legend(loc="upper right")
    growth.legend(loc="lower right")
    trapping.legend(loc="lower left")
    caption = (
        "(a) From the unstable segment the saddle-free flow needs the time ln(1/u₀), and the natural flow a "
        "constant. (b) The two stages of the saddle-free flow, which a cutoff merges into one. (c) On the "
        "stable segment the saddle-free flow is drawn in, and the pseudo-inverse flow stops where it drops "
        "the direction of u."
    )
    return kit.Plate("absh", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    u = stored.load("halving")["u"]
    times = {name: fl.load(stored.path(f"halving_{name}")).event_times[:, 0] for name in FLOWS}
    delay = {name: (t[-1] - t[-2]) / np.log(u[-2] / u[-1]) for name, t in times.items()}
    slack, name = NEGLECTED * u[-2] ** 0.25, "the delay for each e-fold of u₀"
    misprint = kit.Misprint(
        "§12.1.3, §12.2.5",
        "near $R$, the flow of $|H|$ behaves as the natural flow does",
        r"it leaves the unstable segment in the time $\ln(1/u_0)$, and is trapped on the stable one",
        kit.close(
            f"saddle-free: {name}, against the natural flow's",
            delay["natural"],
            delay["absh"],
            atol=slack,
            expected=False,
        ),
        kit.close(f"saddle-free: {name}", 1, delay["absh"], atol=slack),
    )

    free, cut = (fl.load(stored.path(f"unstable_{flow}")) for flow in ("absh", "absh_cut"))
    total = -np.log(NEAREST)
    early, late = growth_rate(free, 0.4 * total), growth_rate(free, 0.75 * total)
    of_delays = [
        *misprint.claims,
        kit.close(f"natural: {name}", 0, delay["natural"], atol=RTOL),
        kit.close(f"saddle-free with a cutoff: {name}", 1, delay["absh_cut"], atol=RTOL * total),
    ]
    of_growth = [
        # At those two times the dropped terms are u₀^(1/5) and u₀^(1/8) of the kept ones.
        kit.close(
            "saddle-free: the growth rate of u in the first stage",
            1.5,
            early,
            atol=NEGLECTED * NEAREST ** (1 / 5),
        ),
        kit.close(
            "saddle-free: the growth rate of u in the second stage",
            0.5,
            late,
            atol=NEGLECTED * NEAREST ** (1 / 8),
        ),
        kit.close(
            "saddle-free with a cutoff: the growth rate of u",
            1,
            growth_rate(cut, total / 2),
            atol=NEGLECTED * RTOL,
        ),
    ]

    stable = {flow: fl.load(stored.path(f"stable_{flow}")) for flow in TRAPPED}
    last = {flow: run.in_chart("overlap")[-1] for flow, run in stable.items()}
    of_trapping = []
    for flow, run in stable.items():
        name = f"{LABELS[flow]}, stable segment: the last L − L₁, as a share of the first"
        of_trapping.append(kit.between(name, 0, 1, run.excess_loss[-1] / run.excess_loss[0]))
    of_trapping += [
        kit.at_least("saddle-free, stable segment: the last z, which runs away", 2 * STABLE, last["absh"][1]),
        kit.close("saddle-free, damped, stable segment: the last z", STABLE, last["absh_damped"][1], atol=U0),
    ]

    reach = U0 / np.sqrt(eigenvalue_shares(np.array([U0]), UNSTABLE)[0, 1])
    return kit.Findings(
        answer="No. Both can stall where the natural gradient does not: the saddle-free method takes "
        "longer the nearer it starts to the singular region, and a pseudo-inverse discards the very "
        "directions that lead away from it.\n\n"
        f"From u₀ = {u[-1]:g} on the unstable segment the saddle-free flow halves the loss at t = "
        f"{times['absh'][-1]:.1f}, and the natural flow at {times['natural'][-1]:.3f}. Each e-fold of u₀ "
        f"delays the saddle-free flow by {delay['absh']:.4f}, but that is a mean over two stages, in which "
        f"u grows at the rates {early:.2f} and {late:.2f}. On the stable segment it is trapped. A cutoff in "
        "G brings the plateau back: the pseudo-inverse flow stays even on the unstable segment if u₀ is "
        f"below {reach:.1f} times the cutoff's square root.",
        figures=[
            draw(u, times, free, cut, stable).with_claims(a=of_delays, b=of_growth, c=of_trapping),
            draw_cutoffs(stored).with_claims(cutoffs(stored)),
        ],
        terms=TERMS,
        misprints=[misprint],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
