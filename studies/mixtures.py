"""Mixtures of normals.

A mixture is singular where two components meet, as a network is where two units do. Does it slow the plain
gradient in the same way, and how does its natural flow end?

The components are unit normals on a line. Let s be the mean of the components' means, and $m_n$ their central
moments. Near the standard normal density N(x), the mixture's density is N(x)(1 + s·He₁ + m₂He₂/2 + m₃He₃/6 +
…), where He are Hermite's polynomials. So the Fisher matrix in those moments tends to a diagonal one with the
entries 1/n!, and if the truth is the standard normal, the loss starts with s²/2 + m₂²/4.

Two components with the shares a and b, a distance u apart, have m₂ = abu². The plain flow holds s near 0, and
there a change du moves the means by √(a² + b²) du. Hence du/dt = −(ab)²u³/(a² + b²), and L·t² tends to
(a² + b²)²/(4ab)². The shares change only by order u², and the law is taken at those where the run ends.

On data of variance 1 − d, the loss near the best single normal is L₁ + s²/2 + d·m₂/2, where L₁ is that
normal's loss. Shares are positive, so if d > 0 the whole plateau attracts the plain flow. Two such samples
are tried. The compact one lies within 1 of its mean, so by Hoeffding's lemma and Jensen's inequality no
mixture fits it better than one normal. The other has an outlier, which a second component can fit.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.optimize import brentq

import flowlab as fl
from studies import _kit as kit

ACCURACY = 1e-9  # ten times that of a run, for a quantity that is made of several weights
ORDER = 10  # the coefficient allowed to a neglected term

OFFSETS, DISTANCES = np.array([-1, 0.2, 0.9, -0.45]), 10.0 ** -np.arange(1, 8)
POWERS = {2: (0, 2, 6), 3: (0, 2, 4, 8, 10), 4: (0, 2, 4, 6, 10, 12, 14)}
SPECTRUM = kit.expect.at_most("the largest error in the powers of u in G's spectrum", ORDER * DISTANCES[-2])
REGULAR = kit.expect.at_most("how far G in the moments is from the diagonal of 1/n!", ORDER * DISTANCES[-1])

# The law neglects u² and (u/u₀)², which are below 1e-7 in the last five decades if ab ≥ 0.1.
# A share that starts below about u₀/√2 is driven towards 0 instead, so none does.
U0, PLAIN_END, NEGLECTED = 0.15, 1e16, 1e-6
SLOW = kit.expect.close("the plain flow's power of t in L", -2, rtol=NEGLECTED)
PREFACTOR = kit.expect.close("L·t² over (a² + b²)²/(4ab)²", 1, rtol=NEGLECTED)
MERGE = kit.expect.equal("the components merge", True)

# The rate is read over the last unit of time, and neglects terms of relative size exp(−t).
TRUTHS: dict[str, list[tuple[float, float]]] = {"one": [(1, 0)], "two": [(0.3, -1), (0.7, 1)]}
NATURAL_END = 12
FAST = kit.expect.close("the natural flow's rate of decay of L", 2, rtol=ORDER * math.exp(1 - NATURAL_END))
# The projection of the truth differs from it by terms of order u⁴, against the u³ of the last moment.
U, FAR, SHARE = 0.01, 0.5, 0.3
RELAXES = kit.expect.close("a truth of one: m₃/m₂ at the end over that at the start", 1, rtol=ORDER * U)
FINDS = kit.expect.at_most("a truth of two: the weights' distance from it", ORDER * math.exp(-NATURAL_END))

SAMPLES = {
    "compact": np.array([-0.9, -0.3, 0, 0.3, 0.9]),
    "outlier": np.array([-0.3, -0.1, 0.1, 0.3] * 5 + [4]),
}
DATA_END, TRAPPED_END = 25, 300
SETTLED = ACCURACY + ORDER * math.exp(-DATA_END)
# From two thirds of the run on, u is below 1e-8, and the neglected terms are of that relative size.
TRAPPED = kit.expect.close(
    "outlier: the plain flow's rate of merging, over the Hessian's", 1, rtol=ORDER * 1e-8
)
# The sample is symmetric, so dm₂/dt = −d − m₂ up to terms in u².
HALVES = kit.expect.close(
    "compact: the natural flow's time to halve m₂",
    -math.log1p(-0.5 / (1 + (1 - SAMPLES["compact"].var()) / (SHARE * (1 - SHARE) * U**2))),
    rtol=ORDER * U**2,
)
EXPELS = kit.expect.at_most("compact: the natural flow's smaller share at the end", SETTLED)
ONE_NORMAL = kit.expect.close("compact: the natural flow's last L − L₁", 0, atol=SETTLED)
ESCAPES = kit.expect.close("outlier: the natural flow's last L, less that which EM finds", 0, atol=SETTLED)

TERMS = (
    *kit.terms.GENERAL,
    kit.Term(
        "Share",
        "The probability of one component of a mixture. The shares add up to 1, and $a_0$ is the first "
        "one's at the start.",
    ),
    kit.Term(
        "Truth",
        "The distribution that is to be learnt: one normal, or a mixture of two. The loss $L$ is the "
        "Kullback–Leibler divergence from it. On a sample, $L$ is the mean negative log likelihood.",
    ),
    kit.Term("Plateau", "The mixtures whose components all coincide with the best single normal."),
    kit.Term(
        "EM",
        "Expectation–maximisation, the usual algorithm for fitting a mixture. It serves as an independent "
        "check.",
    ),
)


def split(model: fl.Mixture, u: float, a: float) -> fl.Point:
    """Two components u apart, with the mean of the best single normal."""
    return model.near_cluster([-(1 - a) * u, a * u], [a, 1 - a])


def compute(out: kit.Output) -> None:
    sizes = out.choose(quick=[3], full=[2, 3, 4])
    for k in sizes:
        model, shares = fl.Mixture(TRUTHS["one"], k), np.arange(2, k + 2) / sum(range(2, k + 2))
        points = [model.near_cluster(u * OFFSETS[:k], shares) for u in DISTANCES]
        out.save(
            f"spectrum_{k}",
            eigenvalues=[model.spectrum(point) for point in points],
            in_moments=model.fisher(points[-1], model.blowdown_chart(range(k))),
        )

    one, two = (fl.Mixture(truth) for truth in TRUTHS.values())
    first_shares = out.choose(quick=[SHARE], full=[SHARE, 0.16, 0.22, 0.4, 0.5, 0.65, 0.8])
    out.save("grids", sizes=sizes, shares=first_shares)
    for a in first_shares:
        fl.integrate(one, "plain", split(one, U0, a), PLAIN_END).save(out.path(f"plain_{a:g}"))
    last_losses = {}
    for name, model, u in (("one", one, U), ("two", two, FAR)):
        run = fl.integrate(model, "natural", split(model, u, SHARE), NATURAL_END)
        run.save(out.path(f"natural_{name}"))
        last_losses[name] = run.loss_at([NATURAL_END - 1, NATURAL_END])
    out.save("last_losses", **last_losses)

    for name, x in SAMPLES.items():
        model = fl.Mixture(data=x)
        fl.integrate(model, "natural", split(model, U, SHARE), DATA_END).save(out.path(f"natural_{name}"))
    model = fl.Mixture(data=SAMPLES["outlier"])
    fl.integrate(model, "plain", split(model, U, SHARE), TRAPPED_END).save(out.path("plain_outlier"))


def prefactor(a: kit.Numbers) -> kit.Numbers:
    return ((a**2 + (1 - a) ** 2) / (4 * a * (1 - a))) ** 2


def single_loss(x: np.ndarray) -> float:
    return (math.log(2 * math.pi) + x.var()) / 2


def best_loss(x: np.ndarray) -> float:
    """The least loss of two components, by expectation–maximisation from the ends of the sample."""
    means, shares = np.array([x.min(), x.max()]), np.array([0.5, 0.5])
    for _ in range(200):
        joint = shares * np.exp(-((x[:, None] - means) ** 2) / 2) / math.sqrt(2 * math.pi)
        parts = joint / joint.sum(axis=1, keepdims=True)
        means, shares = x @ parts / parts.sum(axis=0), parts.mean(axis=0)
    return -np.log(joint.sum(axis=1)).mean()


def moments(run: fl.Trajectory, t: float | list[float] | np.ndarray) -> np.ndarray:
    """The moments m₂ and m₃ and the mean s at the times t."""
    return run.at(t, run.model.blowdown_chart((0, 1))).T


def spectra(stored: kit.Stored) -> list[kit.Claim]:
    claims = []
    for k in stored.load("grids")["sizes"]:
        table, case = stored.load(f"spectrum_{k}"), f"{k} components"
        powers = [kit.last_slope(DISTANCES, column) for column in table["eigenvalues"].T[::-1]]
        limit = np.diag([1 / math.factorial(n) for n in (*range(2, 2 * k), 1)])
        claims += [
            SPECTRUM(abs(np.array(powers) - POWERS[k]).max(), of=case),
            REGULAR(abs(table["in_moments"] - limit).max(), of=case),
        ]
    return claims


def slowdown(run: fl.Trajectory, case: str) -> list[kit.Claim]:
    return [
        SLOW(run.decay().exponent or np.nan, of=case),
        PREFACTOR(run.loss[-1] * PLAIN_END**2 / prefactor(run.y[-1, 2]), of=case),
        MERGE(run.clusters() == [(0, 1)], of=case),
    ]


def on_a_truth(one: fl.Trajectory, two: fl.Trajectory, last_losses: kit.Table) -> list[kit.Claim]:
    claims = [FAST(-np.diff(np.log(last_losses[name]))[0], of=f"a truth of {name}") for name in TRUTHS]
    m2, m3, _ = moments(one, [0, one.end.t])
    (share, first), (_, second) = TRUTHS["two"]
    return [
        *claims,
        RELAXES(m3[1] / m2[1] / (m3[0] / m2[0])),
        FINDS(np.linalg.norm(two.y[-1] - [first, second, share])),
    ]


def time_to_halve(run: fl.Trajectory) -> float:
    """The time at which m₂ has halved, or NaN if it never does."""
    m2 = moments(run, run.t)[0]
    later = run.t[m2 < m2[0] / 2]
    return brentq(lambda t: moments(run, t)[0] - m2[0] / 2, 0, later[0], xtol=1e-18) if len(later) else np.nan


def on_compact_sample(run: fl.Trajectory) -> list[kit.Claim]:
    return [
        HALVES(time_to_halve(run)),
        EXPELS(min(run.y[-1, 2], 1 - run.y[-1, 2])),
        ONE_NORMAL(run.loss[-1] - single_loss(SAMPLES["compact"])),
    ]


def on_outlier_sample(outlier: fl.Trajectory, plain: fl.Trajectory) -> list[kit.Claim]:
    shares, d = np.array([plain.y[-1, 2], 1 - plain.y[-1, 2]]), 1 - SAMPLES["outlier"].var()
    hessian = (1 - d) * np.outer(shares, shares) + d * np.diag(shares)
    t = np.linspace(2 / 3, 1, 5) * plain.end.t
    rate = -kit.fit_line(t, np.log(moments(plain, t)[0]) / 2).slope
    return [
        TRAPPED(rate / np.linalg.eigvalsh(hessian)[0]),
        ESCAPES(outlier.loss[-1] - best_loss(SAMPLES["outlier"])),
    ]


def draw_singularity(
    stored: kit.Stored, plain: dict[float, fl.Trajectory], natural: dict[str, fl.Trajectory]
) -> kit.Plate:
    figure, (spectrum, losses, law) = kit.panels(1, 3, height=3.1)
    for column, power in zip(stored.load("spectrum_3")["eigenvalues"].T[::-1], POWERS[3], strict=True):
        spectrum.loglog(DISTANCES, column, "o", label=f"$u^{{{power}}}$")
        spectrum.plot(DISTANCES, column[-1] * (DISTANCES / DISTANCES[-1]) ** power, **kit.THEORY)
    spectrum.set(xlabel="distance $u$", ylabel="eigenvalues of $G$, three components")

    run, t = plain[SHARE], np.geomspace(10, PLAIN_END)
    losses.loglog(run.t, run.loss, lw=2.4, label="plain, truth of one")
    for name in TRUTHS:
        losses.plot(natural[name].t[1:], natural[name].loss[1:], label=f"natural, truth of {name}")
    losses.plot(t, prefactor(run.y[-1, 2]) / t**2, **kit.THEORY, label="the plain law")
    losses.set(xlabel="time $t$", ylabel="loss $L$", xlim=(0.1, PLAIN_END))

    ends, a = (
        [(run.y[-1, 2], run.loss[-1] * run.end.t**2) for run in plain.values()],
        np.linspace(0.04, 0.96, 99),
    )
    law.semilogy(*np.transpose(ends), "o", ms=5, label="measured")
    law.plot(a, prefactor(a), **kit.THEORY, label="$(a^2 + b^2)^2/(4ab)^2$")
    law.set(xlabel="share $a$ at the end", ylabel="$L\\,t^2$ under the plain flow")
    spectrum.legend(loc="lower right", ncols=2)
    losses.legend(loc="upper right")
    law.legend(loc="upper center")
    caption = (
        "(a) Fisher's eigenvalues as three components meet. (b) With two, the plain flow's loss falls as "
        "t⁻², and the natural flow's as exp(−2t). (c) The plain flow is fastest with equal shares."
    )
    return kit.Plate("singularity", figure, caption)


def draw_ends(natural: dict[str, fl.Trajectory], trapped: fl.Trajectory) -> kit.Plate:
    figure, (compact, outlier, losses) = kit.panels(1, 3, height=3.1)
    for axes, name in zip((compact, outlier), SAMPLES, strict=True):
        run, x = natural[name], np.unique(SAMPLES[name])
        axes.semilogx(run.t, run.y[:, :2], label=["first component", "second component"])
        axes.plot([1.6 * DATA_END] * len(x), x, "_", c="black", ms=7, label="data")
        axes.set(xlabel="time $t$", ylabel=f"means, {name} sample", xlim=(1e-7, 3 * DATA_END))
    compact.legend(loc="lower left")
    x = SAMPLES["outlier"]
    for name, run, colour in (("plain", trapped, 2), ("natural", natural["outlier"], 3)):
        losses.semilogx(run.t, run.loss - single_loss(x), c=kit.COLOURS[colour], label=name)
    losses.axhline(best_loss(x) - single_loss(x), **kit.THEORY, label="EM's fit")
    losses.set(xlabel="time $t$", ylabel="$L - L_1$, outlier sample", xlim=(1e-7, TRAPPED_END))
    losses.legend(loc="center left")
    caption = (
        "Two samples of variance below 1. (a) The natural flow sends one component away from the compact "
        "one. (b) It moves that component to the outlier of the other. (c) The plain flow stays trapped."
    )
    return kit.Plate("ends", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    plain = {a: fl.load(stored.path(f"plain_{a:g}")) for a in stored.load("grids")["shares"]}
    natural = {name: fl.load(stored.path(f"natural_{name}")) for name in (*TRUTHS, *SAMPLES)}
    trapped, compact, outlier = fl.load(stored.path("plain_outlier")), natural["compact"], natural["outlier"]
    slow = [claim for a, run in plain.items() for claim in slowdown(run, f"a₀ = {a:g}")]
    fast = on_a_truth(natural["one"], natural["two"], stored.load("last_losses"))
    worst = max(abs(float(claim.measured) - 1) for claim in slow if claim.name.endswith(PREFACTOR.name))
    x, (spare, _, share) = SAMPLES["outlier"], compact.y[-1]
    gain = single_loss(x) - outlier.loss[-1]
    question = kit.OpenQuestion(
        "Does a mixture's natural flow escape from a plateau that traps the plain flow?",
        f"It can. On {len(x)} points of variance {x.var():.2f}, one of them an outlier, it takes the loss "
        f"{gain:.4f} below the plateau's, while the plain flow merges the components. On the compact sample "
        "there is nothing better to find.",
        "Whether it finds a better mixture whenever there is one. Two samples were tried, each from one "
        "start with two components.",
    )
    return kit.Findings(
        answer="Yes: with a component to spare, the plain gradient's loss falls only as 1/t². The natural "
        "gradient's falls exponentially, and it lets the spare component fade, or finds a use for it.\n\n"
        "Fisher's eigenvalues go as u to the powers 0, 2, 4, 8, 10 for three components. With two, the plain "
        "flow's L·t² is "
        f"within {kit.rounded_up(worst)} of (a² + b²)²/(4ab)². "
        "On a truth of one normal the natural flow does not merge "
        f"the components: at t = {NATURAL_END} they are still {np.ptp(natural['one'].y[-1, :2]):.4f} apart, "
        f"and one share is {natural['one'].y[-1, 2]:.0e}. On a truth of two it finds the truth. On the "
        f"compact sample it sends one component to ${spare:.1f}$ by t = {compact.end.t:g}, with a share of "
        f"{share:.0e}. On the sample with an outlier it leaves the plateau, which holds the plain flow.",
        figures=[
            draw_singularity(stored, plain, natural).with_claims(a=spectra(stored), b=fast, bc=slow),
            draw_ends(natural, trapped).with_claims(
                a=on_compact_sample(compact), bc=on_outlier_sample(outlier, trapped)
            ),
        ],
        terms=TERMS,
        open_questions=[question],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
