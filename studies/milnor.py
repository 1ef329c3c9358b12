"""The plateau as a Milnor attractor.

Which starts does the plateau trap, and how close to its stable segment can a start lie and still leave?

Every run follows the plain flow from (u₀, z₀), with s and r at the plateau's values. It has left once its
loss is 1 % below the plateau's, since the loss cannot rise again. It is trapped if |u| is below 10⁻²⁰ at
t = 10¹². Swapping the units maps (u, z) to (−u, −z), so the maps show the edge z = 1 only.

Near that edge u² − r²(z − 1)² is conserved, so the basin should end at the wedge |z − 1| = |u₀/r|. Bisection
finds where it does end.
"""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

import flowlab as fl
from studies import _kit as kit

STABLE_SIDE = {"pos": 1, "neg": -1}  # of z = 1
T_END, MERGED = 1e12, 1e-20
REACH = 0.4  # of the maps, in z − 1
NEAR = 0.3  # the largest |u₀| at which the wedge is tested
SHADES = {"leaves": "#FBE3C4", "trapped": kit.COLOURS[5]}

ON_THEIR_SIDE = kit.expect.equal(f"starts with |u₀| ≤ {NEAR}, clear of the boundary, with the wrong fate", 0)

TERMS = (
    *kit.terms.PERCEPTRON,
    kit.Term(
        "Milnor attractor",
        "A set that attracts a positive share of all starts, though not every start near it. A set is "
        "Lyapunov stable only if every start near it stays near it.",
        ["Milnor"],
    ),
    kit.Term("Basin", "The starts that the plateau traps."),
    kit.Term("Bracket", "Two nearby starts on either side of the basin's boundary, as bisection finds them."),
)


def follow(
    teacher: str, u0: np.ndarray, z0: np.ndarray, *, rtol: float | None = None, digits: int | None = None
) -> fl.Sweep:
    model, left = fl.Perceptron(teacher), fl.loss_below(0.99, of="plateau")
    return fl.sweep(
        model, "plain", model.near_overlap(u0, z0), T_END, events=[left], workers=1, rtol=rtol, digits=digits
    )


def in_wedge(teacher: str, u0: np.ndarray, depth: float | np.ndarray) -> np.ndarray:
    """The z that lies `depth` times as far onto the stable side as the predicted boundary."""
    return 1 + STABLE_SIDE[teacher] * depth * abs(u0 / fl.Perceptron(teacher).plateau().r)


def bisect(teacher: str, u0: np.ndarray, halvings: int) -> np.ndarray:
    """For each u₀, a depth that leaves and one that is trapped."""
    leaves, stays = np.zeros(len(u0)), np.full(len(u0), 3.0)
    for _ in range(halvings):
        middle = (leaves + stays) / 2
        has_left = follow(teacher, u0, in_wedge(teacher, u0, middle), rtol=1e-10).reason == "event"
        leaves, stays = np.where(has_left, middle, leaves), np.where(has_left, stays, middle)
    return np.array([leaves, stays])


def compute(out: kit.Output) -> None:
    cells = out.choose(quick=24, full=128)
    centres = (2 * np.arange(cells) + 1 - cells) / cells
    sizes = np.geomspace(1e-3, NEAR, out.choose(quick=3, full=11))
    u0 = np.append(sizes, -sizes)
    close = 10.0 ** -np.arange(1, 7)
    out.save("starts", u=centres, z=1 + REACH * centres, close=close)
    for teacher in STABLE_SIDE:
        follow(teacher, centres[:, None], 1 + REACH * centres, rtol=1e-7).save(out.path(f"basin_{teacher}"))
        depths = bisect(teacher, u0, halvings=out.choose(quick=14, full=18))
        out.save(f"wedge_{teacher}", u0=u0, depths=depths)
        follow(teacher, u0, in_wedge(teacher, u0, depths), rtol=1e-10).save(out.path(f"bracket_{teacher}"))
        follow(teacher, close, in_wedge(teacher, close, 0.5), digits=7).save(out.path(f"close_{teacher}"))


def fates(sweep: fl.Sweep) -> tuple[np.ndarray, np.ndarray]:
    """Which starts left, and which were trapped. One that is neither fails a claim."""
    trapped = (sweep.reason == "reached") & (abs(sweep.final("overlap")[:, 0]) < MERGED)
    return (sweep.reason == "event").reshape(sweep.shape), trapped.reshape(sweep.shape)


def leaving_time(teacher: str, u0: kit.Numbers) -> kit.Numbers:
    """The predicted time to leave from the depth ½ in the wedge.

    With y = r(z − 1), u² − y² stays at a² = ¾u₀², and dy/dt = −2K(a² + y²)/r.
    """
    plateau = fl.Perceptron(teacher).plateau()
    return 2 * np.pi / 3**1.5 * plateau.r / (plateau.K[0, 0] * u0)


def sure_fates(teacher: str, u: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which starts of a grid must leave, and which must be trapped. The wedge is right to a share |u₀|."""
    depth = (z - 1) / (in_wedge(teacher, u[:, None], 1) - 1)
    return depth < 1 - abs(u[:, None]), depth > 1 + abs(u[:, None])


def basin(stored: kit.Stored, teacher: str) -> tuple[list[kit.Claim], float]:
    """The claims on the map, and the share of the stable side that is trapped."""
    sweep, starts = fl.load(stored.path(f"basin_{teacher}")), stored.load("starts")
    left, trapped = fates(sweep)
    u, z = starts["u"], starts["z"]
    is_near, is_stable = abs(u) <= NEAR, STABLE_SIDE[teacher] * (z - 1) > 0
    must_leave, must_stay = sure_fates(teacher, u[is_near], z)
    trapped_share = kit.expect.between(
        f"the trapped share of the map's stable side, for |u₀| ≤ {NEAR}",
        must_stay[:, is_stable].mean(),
        (~must_leave)[:, is_stable].mean(),
    )

    feet = sweep.final("overlap")[trapped.ravel(), 1]
    share = trapped[:, is_stable].mean()
    is_wrong = (must_leave & ~left[is_near]) | (must_stay & ~trapped[is_near])
    return [
        kit.equal(f"{teacher}: starts that neither left nor were trapped", 0, np.sum(~left & ~trapped)),
        trapped_share(trapped[is_near][:, is_stable].mean(), of=teacher),
        ON_THEIR_SIDE(is_wrong.sum(), of=teacher),
        kit.equal(
            f"{teacher}: trapped runs that end off the stable segment",
            0,
            np.sum(STABLE_SIDE[teacher] * (abs(feet) - 1) <= 0),
        ),
    ], share


def draw_basin(stored: kit.Stored, teacher: str, axes: Axes) -> None:
    starts, (_, trapped) = stored.load("starts"), fates(fl.load(stored.path(f"basin_{teacher}")))
    u, z = starts["u"], starts["z"]
    axes.pcolormesh(
        z, u, trapped, cmap=ListedColormap(list(SHADES.values())), vmin=0, vmax=1, rasterized=True
    )
    corners = np.array([-1, 0, 1])
    axes.plot(in_wedge(teacher, corners, 1), corners, **kit.THEORY, label="$|z_0 - 1| = |u_0/r|$")
    axes.plot(
        [1, 1 + STABLE_SIDE[teacher] * REACH],
        [0, 0],
        "k",
        lw=2.2,
        solid_capstyle="butt",
        label="stable segment",
    )
    axes.set(xlabel="starting asymmetry $z_0$", ylabel=f"starting distance $u_0$, teacher {teacher}")
    axes.set(xlim=(1 - REACH, 1 + REACH), ylim=(-1, 1))
    patches = [Patch(fc=colour, ec="0.4", lw=0.5, label=fate) for fate, colour in SHADES.items()]
    axes.legend(handles=[*patches, *axes.lines], loc="upper left" if teacher == "pos" else "upper right")


def draw(stored: kit.Stored) -> kit.Plate:
    figure, (*maps, wedges, times) = kit.panels(2, 2, height=3)
    close = stored.load("starts")["close"]
    for teacher, axes, colour, marker in zip(STABLE_SIDE, maps, kit.COLOURS, kit.MARKERS, strict=False):
        draw_basin(stored, teacher, axes)
        wedge, leavers = stored.load(f"wedge_{teacher}"), fl.load(stored.path(f"close_{teacher}"))
        u0, depth = wedge["u0"], wedge["depths"].mean(axis=0)
        for sign, face in ((1, colour), (-1, "none")):
            label = f"{teacher}, $u_0 {'>' if sign > 0 else '<'} 0$"
            side = sign * u0 > 0
            wedges.semilogx(abs(u0[side]), depth[side], marker, c=colour, mfc=face, ms=5, label=label)
        times.loglog(close, leavers.t, marker, c=colour, ms=5, label=teacher)
        times.plot(
            close,
            leaving_time(teacher, close),
            **kit.THEORY,
            label=r"$2\pi r/(3^{3/2}Ku_0)$" * (teacher == "neg"),
        )
    wedges.axhline(1, **kit.THEORY, label="wedge")
    wedges.set(xlabel="starting distance $|u_0|$", ylabel=r"boundary's $|z_0 - 1|$ over $|u_0/r|$")
    times.set(xlabel="starting distance $u_0$", ylabel="time to leave")
    wedges.legend()
    times.legend()

    caption = (
        "(a, b) The basin of the plateau near the edge z = 1. (c) Its boundary, by bisection, tends to the "
        "wedge. (d) Starts on the stable side, halfway between the edge and the wedge, leave however close "
        "they are."
    )
    return kit.Plate("basin", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    close = stored.load("starts")["close"]
    of_maps, of_wedge, of_times = [], [], []
    shares, limits, waits = {}, {}, {}
    for teacher in STABLE_SIDE:
        of_map, shares[teacher] = basin(stored, teacher)
        wedge, leavers = stored.load(f"wedge_{teacher}"), fl.load(stored.path(f"close_{teacher}"))
        left, trapped = fates(fl.load(stored.path(f"bracket_{teacher}")))
        u0, depth = wedge["u0"], wedge["depths"].mean(axis=0)
        limits[teacher], waits[teacher] = depth[0], leavers.t[-1]
        # The wedge neglects terms of relative size u₀. On the way out they add up to u₀ ln(1/u₀).
        allowed = abs(u0) + np.ptp(wedge["depths"], axis=0) / 2
        of_maps += of_map
        of_wedge += [
            kit.equal(
                f"{teacher}: brackets with one end that leaves and one trapped",
                len(u0),
                np.sum(left[0] & trapped[1]),
            ),
            kit.close(
                f"{teacher}: the boundary's |z − 1| over |u₀/r|, at u₀ = {u0[0]:g}",
                1,
                depth[0],
                rtol=allowed[0],
            ),
            kit.equal(
                f"{teacher}: values of u₀ where that ratio is within |u₀| of 1",
                len(u0),
                np.sum(abs(depth - 1) <= allowed),
            ),
        ]
        of_times += [
            kit.equal(
                f"{teacher}: starts halfway to the boundary that leave", len(close), fates(leavers)[0].sum()
            ),
            kit.close(
                f"{teacher}: the time to leave from u₀ = {close[-1]:g}",
                leaving_time(teacher, close[-1]),
                waits[teacher],
                rtol=-close[-1] * np.log(close[-1]),
            ),
        ]
    return kit.Findings(
        answer="The plateau traps a whole region of starts, and yet a start as close to it as you like may "
        "leave. Those that leave lie in a thin wedge at the edge of the stable segment.\n\n"
        f"The stable segment traps an open set of starts: {shares['pos']:.0%} of the map's stable "
        f"side on pos, and {shares['neg']:.0%} on neg. But the basin narrows to a wedge at |z| = 1: at u₀ = "
        f"{u0[0]:g} its boundary lies at |z − 1| = {limits['pos']:.4f} |u₀/r| on pos and {limits['neg']:.4f} "
        f"|u₀/r| on neg. So the segment attracts without being Lyapunov stable. A start only {close[-1]:g} "
        f"from it leaves, on pos at t = {waits['pos']:.2e}, a time that grows as 1/u₀.",
        figures=[draw(stored).with_claims(ab=of_maps, c=of_wedge, d=of_times)],
        terms=TERMS,
    )


if __name__ == "__main__":
    kit.run_script(__file__)
