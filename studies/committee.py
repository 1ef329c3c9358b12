"""The plateaus of a soft committee machine.

Where does a committee stall, how fast does it leave, and does the natural gradient stall there too?

A student of k units learns k orthonormal units, with every output weight fixed at 1. Saad and Solla (Advances
in Neural Information Processing Systems 8, 1995) give its symmetric plateau in closed form. The runs are not
told of it: they start from small weights, whose units differ by ε, and find it for themselves.

The units' specialisation is the size of the weight matrix once its row and column means are taken out. If the
units differ on several scales, they specialise one after another, and each stage is a separate plateau.
The residual on a symmetric plateau has no linear part, so it exerts no pull on a unit that is orthogonal to
it. Each stage should therefore be the symmetric plateau of the units that are still merged.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.optimize import brentq

import flowlab as fl
from studies import _kit as kit

EPSILON, DIGITS, T_END = 1e-10, 8, 1e4
# The rate is read between these specialisations. The terms of higher order are no larger, relatively.
EARLY, LATE, NEGLECTED = 1e-5, 1e-4, 10
SEEDS = (1e-2, 1e-9, 1e-16, 0)
RIVALS = 3
HALVES, LEARNT = fl.loss_below(0.5, of="plateau"), fl.loss_below(1e-4, of="plateau")

TERMS = (
    *kit.terms.GENERAL,
    kit.Term(
        "Soft committee machine",
        "A network of $k$ erf units whose output weights are all fixed at 1. Only the units' weight vectors "
        r"$w_1, \ldots, w_k$ learn. The loss $L$ is half the mean square difference from the teacher.",
        ["committee"],
    ),
    kit.Term(
        "Symmetric plateau",
        "A state in which all the units have the same weights, so that the gradient vanishes although the "
        "loss is not least.",
        ["plateau"],
    ),
    kit.Term(
        r"Escape rate $\lambda$",
        r"On the plateau, small differences between the units grow as $e^{\lambda t}$ under the plain flow.",
        ["escape rate", "λ"],
    ),
)


def committee(k: int) -> fl.Perceptron:
    return fl.Perceptron([(1, w) for w in np.eye(k)], fixed_outputs=[1] * k)


def plateau_loss(k: kit.Numbers) -> kit.Numbers:
    return k / np.pi * (np.pi / 6 - k * np.arcsin(1 / (2 * k)))


def escape_rate(k: kit.Numbers) -> kit.Numbers:
    return 2 * k / (np.pi * np.sqrt(2 * k - 1) * (2 * k + 1) ** 1.5)


def compute(out: kit.Output) -> None:
    sizes = out.choose(quick=[2, 3], full=[2, 3, 4, 5])
    for k in sizes:
        start = 0.05 + EPSILON * np.eye(k)
        run = fl.integrate(committee(k), "plain", start.ravel(), T_END, digits=DIGITS, events=LEARNT)
        run.save(out.path(f"plain_{k}"))

    # Each unit leans towards its own teacher, by far less than the one before.
    k = out.choose(quick=3, full=4)
    start = 0.25 + np.diag([*SEEDS[: k - 1], 0])
    run = fl.integrate(committee(k), "plain", start.ravel(), T_END, digits=DIGITS, events=LEARNT)
    run.save(out.path("stages"))

    model, direction = committee(RIVALS), out.rng("direction").normal(size=(RIVALS, RIVALS))
    epsilon = 10.0 ** -np.array(out.choose(quick=[2, 4, 5, 6], full=[2, 3, 4, 5, 6, 7, 8]))
    out.save("grids", sizes=sizes, epsilon=epsilon)
    for flow in ("plain", "natural"):
        starts = [(model.plateau().s + each * direction).ravel() for each in epsilon]
        runs = fl.sweep(model, flow, starts, T_END, digits=DIGITS, events=HALVES, workers=1)
        runs.save(out.path(f"halving_{flow}"))
        fl.integrate(model, flow, starts[1], T_END, digits=5, events=LEARNT).save(out.path(f"curve_{flow}"))


def weights(run: fl.Trajectory, t: float) -> np.ndarray:
    return run.at(t).reshape(math.isqrt(len(run.start)), -1)


def time_of(run: fl.Trajectory, specialisation: float) -> float:
    def excess(t: float) -> float:
        w = weights(run, t)
        return np.linalg.norm(w - w.mean(axis=0) - w.mean(axis=1)[:, None] + w.mean()) - specialisation

    return brentq(excess, 0, run.end.t)


def curve(run: fl.Trajectory, t: np.ndarray) -> np.ndarray:
    return np.array([run.model.loss(y) for y in run.at(t)])


def on_plateau(run: fl.Trajectory) -> tuple[np.ndarray, float, float]:
    """The weights, the loss and the rate of escape."""
    early, late = time_of(run, EARLY), time_of(run, LATE)
    w = weights(run, early)
    return w, run.model.loss(w.ravel()), np.log(LATE / EARLY) / (late - early)


def symmetric(stored: kit.Stored) -> tuple[list[kit.Claim], list[kit.Claim], list[kit.Claim]]:
    """The claims on the plateau's loss, on its weights, and on the rate of escape."""
    losses, places, rates, first_order = [], [], [], NEGLECTED * EARLY
    for k in stored.load("grids")["sizes"]:
        w, loss, rate = on_plateau(fl.load(stored.path(f"plain_{k}")))
        losses.append(
            kit.close(f"k = {k}: the plateau's loss", plateau_loss(k), loss, atol=NEGLECTED * EARLY**2)
        )
        places += [
            kit.close(f"k = {k}: w₁·w₂ on the plateau", 1 / (2 * k - 1), w[0] @ w[1], atol=first_order),
            kit.close(
                f"k = {k}: a unit's inner product with a teacher's unit there",
                (k * (2 * k - 1)) ** -0.5,
                w[0, 0],
                atol=first_order,
            ),
        ]
        rates.append(kit.close(f"k = {k}: the escape rate", escape_rate(k), rate, rtol=NEGLECTED * LATE))
    return losses, places, rates


def stages(stored: kit.Stored) -> tuple[list[kit.Claim], np.ndarray]:
    run = fl.load(stored.path("stages"))
    k, t = run.model.units, np.linspace(0, run.end.t, 400)
    losses = curve(run, t)
    # A plateau is where ln L falls more slowly than before and after.
    fall = -np.diff(np.log(losses))
    flats = 1 + np.flatnonzero((fall[1:-1] < fall[:-2]) & (fall[1:-1] < fall[2:]) & (fall[1:-1] < 0.01))
    claims = [kit.equal(f"k = {k}, units that differ on {k - 1} scales: plateaus", k - 1, len(flats))]
    # A lean ε puts the loss about λε² off its plateau. The first is the start's. After that one lean dies
    # while the next grows, and they meet where ε² is of the order of the ratio of their seeds.
    squares = [SEEDS[0] ** 2, *(NEGLECTED * SEEDS[n] / SEEDS[n - 1] for n in range(1, k - 1))]
    levels = [*losses[flats], *[np.nan] * k]  # a plateau that is missing fails its claim
    for merged, square, level in zip(range(k, 1, -1), squares, levels, strict=False):
        name = f"k = {k}: the plateau on which {merged} units are merged"
        allowed = escape_rate(k) * square + 10.0**-DIGITS
        claims.append(kit.close(name, plateau_loss(merged), level, atol=allowed))
    return claims, losses[flats]


def draw_symmetric(stored: kit.Stored) -> kit.Plate:
    figure, (curves, losses, rates) = kit.panels(1, 3, height=3.1)
    for k, colour in zip(stored.load("grids")["sizes"], kit.COLOURS, strict=False):
        run = fl.load(stored.path(f"plain_{k}"))
        _, loss, rate = on_plateau(run)
        t = np.linspace(0, run.end.t, 200)
        curves.semilogy(t, curve(run, t), c=colour, label=f"$k = {k}$")
        losses.plot(k, loss, "o", c=colour, zorder=3)
        rates.plot(k, rate, "o", c=colour, zorder=3)
    fine = np.linspace(1.7, 5.3)
    curves.set(xlabel="time $t$", ylabel="loss $L$")
    curves.legend(ncols=2, loc="upper right")
    for axes, theory, label in (
        (losses, plateau_loss, "the plateau's loss"),
        (rates, escape_rate, "escape rate"),
    ):
        axes.plot(fine, theory(fine), **kit.THEORY, label="Saad and Solla")
        axes.set(xlabel="units $k$", ylabel=label, xticks=[2, 3, 4, 5])
        axes.legend()
    caption = (
        f"(a) The plain flow from small weights, whose units differ by {EPSILON:g}. (b, c) The plateau that "
        "it finds, and the rate at which the units then specialise."
    )
    return kit.Plate("symmetric", figure, caption)


def draw_stages(stored: kit.Stored, epsilon: np.ndarray, times: dict[str, np.ndarray]) -> kit.Plate:
    figure, (staged, curves, halving) = kit.panels(1, 3, height=3.1)
    run = fl.load(stored.path("stages"))
    k, t = run.model.units, np.linspace(0, run.end.t, 400)
    for merged in range(k, 1, -1):
        staged.axhline(
            plateau_loss(merged), **kit.THEORY, label="plateaus of $k, k - 1, \\ldots$" * (merged == k)
        )
    staged.plot(t, curve(run, t), label=f"$k = {k}$")
    staged.set(xlabel="time $t$", ylabel="loss $L$", ylim=(0, 1.4 * plateau_loss(k)))
    staged.legend()

    for flow, marker in (("plain", "s"), ("natural", "o")):
        run = fl.load(stored.path(f"curve_{flow}"))
        t = np.geomspace(0.01, run.end.t, 100)
        curves.loglog(t, curve(run, t), label=flow)
        halving.loglog(epsilon, times[flow], marker, label=flow)
    plain, span = times["plain"], np.geomspace(epsilon[-1], epsilon[0])
    delay = plain[-1] - np.log(span / span[0]) / escape_rate(RIVALS)
    halving.loglog(span, delay, **kit.THEORY, label=r"$\ln(1/\varepsilon)/\lambda$ + constant")
    curves.set(xlabel="time $t$", ylabel="loss $L$")
    halving.set(xlabel=r"starting distance $\varepsilon$", ylabel="time to halve the loss")
    curves.legend(loc="lower left")
    halving.legend(loc="center left")

    caption = (
        f"(a) Units that differ on several scales specialise in turn. (b) Both flows for k = {RIVALS}, from "
        f"ε = {epsilon[1]:g} off the plateau in a random direction. (c) Only the plain flow's delay grows "
        "as ε falls."
    )
    return kit.Plate("stages", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    losses, places, rates = symmetric(stored)
    of_stages, levels = stages(stored)

    epsilon = stored.load("grids")["epsilon"]
    times = {flow: fl.load(stored.path(f"halving_{flow}")).event_times[:, 0] for flow in ("plain", "natural")}
    plain, natural = times.values()
    ratio = epsilon[-2] / epsilon[-1]
    folds = np.log(ratio)
    # The plain delay is off by about ε ln ε, times a factor of the direction. Richardson's rule removes most.
    farther, nearer = np.diff(plain[-3:]) / folds
    of_delays = [
        kit.close(
            f"k = {RIVALS}: the plain flow's delay for each e-fold of ε, against 1/λ",
            1 / escape_rate(RIVALS),
            (ratio * nearer - farther) / (ratio - 1),
            rtol=NEGLECTED * epsilon[-2],
        ),
        kit.close(
            f"k = {RIVALS}: the natural flow's delay for each e-fold of ε",
            0,
            (natural[-1] - natural[-2]) / folds,
            atol=NEGLECTED * epsilon[-2],
        ),
    ]
    worst = max(abs(float(c.measured) / float(c.predicted) - 1) for c in rates)
    return kit.Findings(
        answer="It stalls where all its units have learnt the same average of the teacher's, and the more "
        "alike they start, the longer it stays. The natural gradient leaves in a time that hardly "
        "depends on that.\n\n"
        f"The plain flow finds Saad and Solla's plateau, and leaves at their rate to within "
        f"{kit.rounded_up(worst)}, for k = 2 to {len(rates) + 1}. "
        f"Units that differ on several scales give {len(levels)} "
        f"plateaus in a row, at L = {', '.join(f'{level:.5f}' for level in levels)}. From "
        f"ε = {epsilon[-1]:g} the plain flow halves the loss at t = {plain[-1]:.0f}, and the natural flow at "
        f"t = {natural[-1]:.4f}, which has ceased to depend on ε.",
        figures=[
            draw_symmetric(stored).with_claims(b=losses, c=rates, not_drawn=places),
            draw_stages(stored, epsilon, times).with_claims(a=of_stages, c=of_delays),
        ],
        terms=TERMS,
    )


if __name__ == "__main__":
    kit.run_script(__file__)
