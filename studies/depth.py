r"""Depth and separable data.

Why does a deep linear network learn in steps, and does the natural gradient take them too? And how slowly do
the weights grow when the classes can be separated?

Three linear layers, each started at 0.001·I, learn W* = diag(3, 1.5, 0.5) under L = ½‖W − W*‖², where W is
their product. Saxe, McClelland and Ganguli (ICLR 2014) show that each mode s of W* then learns by itself: its
entry a in every layer obeys da/dt = a²(s − a³). The natural flow should instead shrink all of W − W* as
exp(−t) (Bernacchia, Lengyel and Hennequin, NeurIPS 2018). It also runs from small random layers.

Under the logistic loss, separable data has no best weights. One weight with L = ln(1 + exp(−w)) obeys w +
exp(w) = t + 1. With more, Soudry, Hoffer, Nacson, Gunasekar and Srebro (JMLR 19, 2018) find $w = \hat w\,\ln
t + \tilde w$, where $\tilde w$ is a constant and $\hat w$ is the hard-margin solution. Both runs go to t =
10¹⁰⁰.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import brentq

import flowlab as fl
from studies import _kit as kit

MODES, A0, LAYERS = np.array([3, 1.5, 0.5]), 1e-3, 3
PLAIN_END, NATURAL_END, LOGISTIC_END = 2500, 8, 1e100
ACCURACY = 1e-9  # ten times that of a run, for a quantity that is made of several weights

# Each point times its label ±1. The first two are the support vectors, which the run is not told.
LABELS, SIGNED = np.array([1, -1, 1, -1, 1]), np.array([[3, 1], [-1, 2], [2, 3], [-1, 4], [4, 2]])
HARD_MARGIN = np.linalg.solve(SIGNED[:2], [1, 1])
# ŵ = Σ αₙxₙ over the support vectors, and exp(−w̃·xₙ) is αₙ times the number of points.
ALPHA = np.linalg.solve(SIGNED[:2].T, HARD_MARGIN)
OFFSET = np.linalg.solve(SIGNED[:2], -np.log(len(SIGNED) * ALPHA))
assert min(ALPHA) > 0 and min(SIGNED[2:] @ HARD_MARGIN) > 1.7  # so the rest is of order t⁻⁰·⁷

TERMS = (
    *kit.terms.GENERAL,
    kit.Term(
        "Mode", "One singular value $s$ of the matrix that is to be learnt. Here it is one diagonal entry."
    ),
    kit.Term("Plateau", "A long stretch of time in which the loss hardly falls."),
    kit.Term(
        "Separable data",
        "Points of two classes that a plane through the origin can split without error.",
        ["separable"],
    ),
    kit.Term(
        "Hard margin",
        "The shortest weight vector that gives every point an output of at least 1 in size, with the sign "
        "of its class.",
        ["hard margin", "hard-margin"],
    ),
)


def primitive(a: kit.Numbers, s: float) -> kit.Numbers:
    """∫ da/(a²(s − a³)), by partial fractions."""
    c = np.cbrt(s)
    log = np.log((a * a + a * c + c * c) / (c - a) ** 2) / 6
    return (-1 / a + (log - np.arctan((2 * a + c) / (np.sqrt(3) * c)) / np.sqrt(3)) / c) / s


def time_to_reach(a: kit.Numbers, s: float) -> kit.Numbers:
    """The time in which the entries of the mode s grow from A0 to a."""
    return primitive(a, s) - primitive(A0, s)


STEPS = kit.expect.equal("the plain flow's plateaus", len(MODES))
# A waiting mode has a ≈ A0/(1 − s·A0·t) and takes s·a³ off the loss. Up to a plateau's middle, a ≤ 4·A0.
LEVELS = [
    kit.expect.close(
        f"the loss on plateau {n + 1}", sum(MODES[n:] ** 2) / 2, atol=sum(MODES[n:]) * (4 * A0) ** 3
    )
    for n in range(len(MODES))
]
HALF_TIMES = [
    kit.expect.close(f"mode {s:g}: when it is half learnt", time_to_reach(np.cbrt(s / 2), s), rtol=ACCURACY)
    for s in MODES
]
NO_STEPS = kit.expect.equal("the natural flow's plateaus", 0)
STRAIGHT = kit.expect.at_most("how far W − W* is from exp(−t) times its start, over ‖W*‖", ACCURACY)

# An error in w is a relative one in exp(w), and w stays below ln t.
LOGISTIC_ACCURACY = ACCURACY * np.log(LOGISTIC_END)
LAMBERT = kit.expect.at_most(
    "one weight: the largest relative error of w + exp(w) = t + 1", LOGISTIC_ACCURACY
)
DIRECTION = kit.expect.at_most(
    r"separable data: the distance of dw/d(ln t) from the hard margin's $\hat w$", ACCURACY
)
REMAINDER = kit.expect.at_most(
    r"separable data: the distance of $w - \hat w\,\ln t$ from $\tilde w$", LOGISTIC_ACCURACY
)
LAST_LOSS = kit.expect.close(
    r"separable data: L·t at the end, against $\|\hat w\|^2$",
    HARD_MARGIN @ HARD_MARGIN,
    rtol=LOGISTIC_ACCURACY,
)


def linear_network() -> fl.Network:
    # Inputs whose mean square is exactly I: the rows of a Hadamard matrix, less a column.
    x = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    return fl.Network([len(MODES)] * (LAYERS + 1), "linear", bias=False, data=(x, x * MODES))


def logistic(x: np.ndarray, labels: np.ndarray) -> fl.Network:
    return fl.Network([np.shape(x)[1], 1], bias=False, loss="cross_entropy", data=(x, (labels + 1) // 2))


def compute(out: kit.Output) -> None:
    net, start = linear_network(), np.tile(A0 * np.eye(len(MODES)).ravel(), LAYERS)
    fl.integrate(net, "plain", start, PLAIN_END).save(out.path("plain"))
    starts = [start, *0.1 * out.rng("layers").normal(size=(out.choose(quick=0, full=3), len(start)))]
    out.save("starts", weights=starts)
    for n, weights in enumerate(starts):
        fl.integrate(net, "natural", weights, NATURAL_END).save(out.path(f"natural_{n}"))

    one, several = logistic(np.array([[1], [-1]]), LABELS[:2]), logistic(SIGNED * LABELS[:, None], LABELS)
    fl.integrate(one, "plain", [0], LOGISTIC_END).save(out.path("one_weight"))
    fl.integrate(several, "plain", [0, 0], LOGISTIC_END).save(out.path("separable"))


def product(weights: np.ndarray) -> np.ndarray:
    """W, for one row of weights or for many."""
    first, second, third = np.moveaxis(weights.reshape(*weights.shape[:-1], LAYERS, len(MODES), -1), -3, 0)
    return third @ second @ first


def half_time(run: fl.Trajectory, mode: int) -> float:
    """The time at which a mode is half learnt, or NaN if it never is."""

    def excess(t: float) -> float:
        return product(run.at(t))[mode, mode] - MODES[mode] / 2

    return brentq(excess, 0, run.end.t) if excess(run.end.t) > 0 else np.nan


def staircase(run: fl.Trajectory) -> list[kit.Claim]:
    levels = [plateau.loss for plateau in run.plateaus()]
    padded = [*levels, *[np.nan] * len(MODES)]  # a plateau that is missing fails its claim
    return [
        STEPS(len(levels)),
        *(expected(level) for expected, level in zip(LEVELS, padded, strict=False)),
        *(expected(half_time(run, mode)) for mode, expected in enumerate(HALF_TIMES)),
    ]


def straight_line(run: fl.Trajectory, case: str) -> list[kit.Claim]:
    errors = product(run.y) - np.diag(MODES)
    off = np.linalg.norm(errors - np.exp(-run.t)[:, None, None] * errors[0], axis=(1, 2)).max()
    whole = run.end.t == NATURAL_END
    return [
        NO_STEPS(len(run.plateaus()), of=case),
        STRAIGHT(off / np.linalg.norm(MODES) if whole else np.nan, of=case),
    ]


def growth(one: fl.Trajectory, several: fl.Trajectory) -> list[kit.Claim]:
    t = np.geomspace(1e-2, LOGISTIC_END, 200)
    w, log_end = one.at(t)[:, 0], np.log(LOGISTIC_END)
    halfway, last = several.at([LOGISTIC_END**0.5, LOGISTIC_END])
    return [
        LAMBERT(abs((w + np.exp(w)) / (t + 1) - 1).max()),
        DIRECTION(np.linalg.norm((last - halfway) / (log_end / 2) - HARD_MARGIN)),
        REMAINDER(np.linalg.norm(last - HARD_MARGIN * log_end - OFFSET)),
        LAST_LOSS(several.loss[-1] * LOGISTIC_END),
    ]


def degrees_off(w: np.ndarray) -> np.ndarray:
    """The angle between w and ŵ."""
    return np.degrees(abs(np.arctan2(w[..., 1], w[..., 0]) - np.arctan2(*HARD_MARGIN[::-1])))


def draw_staircase(plain: fl.Trajectory, natural: fl.Trajectory) -> kit.Plate:
    figure, (losses, slow, fast) = kit.panels(1, 3, height=3.1)
    for name, run in (("plain", plain), ("natural", natural)):
        t = np.union1d(np.geomspace(1e-2, run.end.t, 100), run.t[run.t > 1e-2])
        losses.semilogx(t, run.model.loss(run.at(t)), lw=2.4, label=name)
    for n in range(len(MODES)):
        losses.axhline(sum(MODES[n:] ** 2) / 2, **kit.THEORY, label="plateaus" * (n == 0))
    losses.set(xlabel="time $t$", ylabel="loss $L$", xlim=(1e-2, PLAIN_END))
    losses.legend(loc="center", bbox_to_anchor=(0.57, 0.7))

    t = np.linspace(0, NATURAL_END, 100)
    for mode, s in enumerate(MODES):
        slow.plot(
            plain.t, product(plain.y)[:, mode, mode], lw=2.4, c=kit.COLOURS[2 + mode], label=f"$s = {s:g}$"
        )
        fast.plot(t, product(natural.at(t))[:, mode, mode], lw=2.4, c=kit.COLOURS[2 + mode])
        a = np.geomspace(A0, np.cbrt(s) * (1 - 1e-9), 400)
        slow.plot(
            [*time_to_reach(a, s), PLAIN_END], [*a**3, s], **kit.THEORY, label="Saxe et al." * (mode == 2)
        )
        fast.plot(t, s * (1 - np.exp(-t)), **kit.THEORY, label="$s(1 - e^{-t})$" * (mode == 0))
    for axes, flow in ((slow, "plain"), (fast, "natural")):
        axes.set(xlabel="time $t$", ylabel=f"modes of $W$, {flow} flow")
        axes.legend(loc="center right", bbox_to_anchor=(1, 0.73))
    caption = (
        "(a) The plain flow's loss falls in three steps, and the natural flow's in one. (b) The plain flow "
        "learns the modes in turn, the largest first. (c) The natural flow learns them together."
    )
    return kit.Plate("staircase", figure, caption)


def draw_growth(one: fl.Trajectory, several: fl.Trajectory) -> kit.Plate:
    figure, (weights, angle) = kit.panels(1, 2, height=3.1)
    t = np.geomspace(10, LOGISTIC_END, 300)
    decades, law = np.log10(t), np.outer(np.log(t), HARD_MARGIN) + OFFSET
    weights.plot(decades, one.at(t), lw=2.4, label="one weight")
    weights.plot(decades, several.at(t), lw=2.4, label=["separable data, $w_1$", "separable data, $w_2$"])
    weights.plot(decades, np.log(t), **kit.THEORY, label=r"$\ln t$, and $\hat w\,\ln t + \tilde w$")
    weights.plot(decades, law, **kit.THEORY)
    weights.set(xlabel=r"$\log_{10} t$", ylabel="weight")
    angle.loglog(decades, degrees_off(several.at(t)), lw=2.4, c=kit.COLOURS[3], label="separable data")
    angle.plot(decades, degrees_off(law), **kit.THEORY, label=r"$\hat w\,\ln t + \tilde w$")
    angle.set(xlabel=r"$\log_{10} t$", ylabel=r"angle to $\hat w$, in degrees")
    weights.legend()
    angle.legend()
    caption = "(a) The weights grow as ln t. (b) Their direction nears the hard margin's only as 1/ln t."
    return kit.Plate("growth", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    plain, one, several = (fl.load(stored.path(name)) for name in ("plain", "one_weight", "separable"))
    natural = [fl.load(stored.path(f"natural_{n}")) for n in range(len(stored.load("starts")["weights"]))]
    steps = staircase(plain)
    of_natural = []
    for n, run in enumerate(natural):
        of_natural += straight_line(run, f"random layers {n}" if n else "the same start")

    levels = ", ".join(f"{float(claim.measured):.4g}" for claim in steps[1 : -len(MODES)])
    times = ", ".join(f"{float(claim.measured):.3f}" for claim in steps[-len(MODES) :])
    together = [half_time(natural[0], mode) for mode in range(len(MODES))]
    early, late = degrees_off(several.at([1e10, LOGISTIC_END]))
    return kit.Findings(
        answer="Small layers hold each other back, so the plain gradient learns one mode at a time, with a "
        "plateau before each. The natural gradient learns them all at once. On separable data the weights "
        "grow only as the logarithm of the time.\n\n"
        f"The plain flow rests at L = {levels}, and the modes are half learnt at t = {times}. The natural "
        f"flow has all of them half learnt by t = {np.max(together):.4f}, against ln 2 = 0.6931. At "
        f"t = 10¹⁰⁰ the single weight is {one.y[-1, 0]:.4f}. On five points in the plane, the weights are "
        f"{early:.2f}° from the hard margin's direction at t = 10¹⁰, and still {late:.3f}° at t = 10¹⁰⁰.",
        figures=[
            draw_staircase(plain, natural[0]).with_claims(ab=steps, c=of_natural),
            draw_growth(one, several).with_claims(growth(one, several)),
        ],
        terms=TERMS,
    )


if __name__ == "__main__":
    kit.run_script(__file__)
