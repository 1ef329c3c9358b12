r"""Three or more merging units.

Do the laws of two merging units hold for more? And does a third unit help the natural gradient to
leave a plateau that traps the plain one?

Let k erf units lie within the distance u of a centre, with the offsets $y_i$ and the output weights $v_i$.
The network is a power series whose coefficients are the moments $M_n = \Sigma\, v_iy_i^n$, and the 2k weights
set the first 2k of them. The output weights move $M_0, \ldots, M_{k-1}$ at the rates $1, u, \ldots, u^{k-1}$.
The input weights move $M_1$ at the rate 1, and what is left of them moves the rest at $u^{k+1}, \ldots,
u^{2k-1}$. G's eigenvalues should go as the squares of those rates. On a teacher of one unit, the natural flow
should take every moment about it to the teacher's as exp(−t).

Near a plateau, L − L₁ is −2K times the variance of the offsets, weighted by the units' shares of the output
weight. That is positive for all offsets only if K < 0 and every share is positive, or if K > 0 and just one
is. The survey starts there, with two units and with three, and the plain flow is its control. An escape is a
fall of the loss below L₁ before the flow ends. The teachers are pos and neg, and at the full size also
“three” and “halving”. Those two were chosen because two units escape from their plateaus, so the counts are
not frequencies.
"""

from __future__ import annotations

from collections import Counter
from math import comb

import numpy as np

import flowlab as fl
from studies import _kit as kit
from studies._escape.cases import END_COLOURS, LEAVES, TEACHER_TERMS, TEACHERS, in_words, teacher_label

ORDER = 10  # the coefficient allowed to a neglected term

OFFSETS, DISTANCES = np.array([-1, 0.2, 0.9, -0.45, 0.6]), 10.0 ** -np.arange(1, 8)
POWERS = {k: sorted([0, *range(0, 2 * k, 2), *range(2 * k + 2, 4 * k, 2)]) for k in (2, 3, 4, 5)}
SPECTRUM = kit.expect.at_most("the largest error in the powers of u in G's spectrum", ORDER * DISTANCES[-2])

# The projection of the teacher differs from it by terms of order u⁶, against the u⁵ of the last moment.
SHARES, MOMENTS_U, MOMENTS_END = np.array([0.3, 0.45, 0.25]), 1e-3, 4
RELAXES = kit.expect.close(
    f"its value at t = {MOMENTS_END} over its first", np.exp(-MOMENTS_END), rtol=ORDER * MOMENTS_U
)

# The law neglects terms of relative size u, which is about 1/√t. The powers are fitted over five decades.
PLAIN_END = 1e16
PREFACTOR, FITTED = 9 * np.sqrt(3) * np.pi / 32, ORDER * (PLAIN_END / 1e5) ** -0.5
MERGE = kit.expect.equal("fixed outputs: all three units merge", True)
SLOW = kit.expect.close("fixed outputs: the power of t in L", -2, rtol=FITTED)
LAST_LOSS = kit.expect.close("fixed outputs: L·t², against 9√3π/32", PREFACTOR, rtol=ORDER * PLAIN_END**-0.5)
LOJASIEWICZ = kit.expect.close("fixed outputs: the Łojasiewicz exponent θ", 3 / 4, rtol=FITTED)

SURVEYED, U, SURVEY_DIGITS = ("pos", "neg", "three", "halving"), 0.01, 5
NATURAL_END, TRAPPED_END = 5, 4  # the plain flow's is in units of 1/|K|, its time scale
# The second unit lies on the left, in the middle and on the right. If K > 0 it has the positive share.
ARRANGEMENTS = {2: np.array([[1, 0], [0, 1]]), 3: np.array([[0.3, -1, 0.9], [-1, 0.2, 0.9], [-0.3, 1, -0.9]])}
STABLE_SHARES = {(2, -1): (0.35, 0.65), (2, 1): (-0.25, 1.25), (3, -1): SHARES, (3, 1): (-0.3, 1.7, -0.4)}
ABOVE = kit.expect.at_most("the starts' L − L₁: the largest relative error of −2K·variance", ORDER * U)
TRAPPED = kit.expect.equal("plain runs that do not stay above the plateau", 0)
DECIDED = kit.expect.equal("natural runs that neither escape nor come to a named end", 0)
AS_THE_CURVE = kit.expect.equal("two units: outcomes other than the escape curve's", 0)
# On this teacher L ≥ L₁ wherever all shares are positive (docs/escape.md), and no share can change its sign.
BARRED = kit.expect.equal("neg: escapes with any number of units", 0)
# M₂ₖ₋₂ changes at a rate of order 1. Once it has changed by its first size, one unit is faint and far away.
END_TIMES = {
    k: kit.expect.close(f"pos, {k} units: the power of u in the time of the end", 2 * k - 2, atol=ORDER * U)
    for k in ARRANGEMENTS
}

TERMS = (
    *kit.terms.PERCEPTRON,
    *TEACHER_TERMS,
    kit.Term(
        "Fixed outputs", "A student whose output weights are held at 1, so that only its input weights learn."
    ),
    kit.Term(
        r"Łojasiewicz exponent $\theta$",
        r"The power in $|\nabla L| \propto L^\theta$ near a minimum. It is 1/2 at an ordinary minimum, and "
        "larger at a flatter one.",
        ["Łojasiewicz", "θ"],
    ),
    kit.Term(
        "Escape curve",
        "The curve $E$ of the study “Escape from the stable segment”, which predicts what the natural flow "
        "of two units meets first.",
    ),
)


def student(teacher: str, units: int) -> fl.Perceptron:
    return fl.Perceptron(TEACHERS.get(teacher, teacher), units=units)


def stable_start(model: fl.Perceptron, offsets: np.ndarray) -> tuple[fl.Point, np.ndarray, float]:
    """The point, its shares, and the predicted L − L₁ there. Its weighted mean is the plateau's unit."""
    K = model.plateau().K.item()
    shares = np.array(STABLE_SHARES[len(offsets), np.sign(K)])
    centred = (offsets - shares @ offsets).round(12)
    return model.near_cluster(centred, shares), shares, -2 * K * shares @ centred**2


def follow(model: fl.Perceptron, start: fl.Point) -> fl.Trajectory:
    return fl.integrate(model, "natural", start, NATURAL_END, events=LEAVES, digits=SURVEY_DIGITS)


def trial(teacher: str, offsets: np.ndarray) -> kit.Table:
    model = student(teacher, len(offsets))
    start, shares, height = stable_start(model, offsets)
    plain = fl.integrate(model, "plain", start, TRAPPED_END / abs(model.plateau().K.item()))
    natural, curve = follow(model, start), ""
    if len(offsets) == 2:
        curve = model.escape_curve().outcome(u=offsets[1] - offsets[0], z=shares[0] - shares[1]).reason
    return {
        "teacher": teacher,
        "units": len(offsets),
        "predicted_height": height,
        "height": natural.excess_loss[0],
        "last_height": natural.excess_loss[-1],
        "outcome": "escape" if natural.end.reason == "event" else str(natural.end.reason),
        "t": natural.end.t,
        "curve": str(curve),
        "plain_height": plain.excess_loss[-1],
    }


def compute(out: kit.Output) -> None:
    for k in POWERS:
        model, shares = student("in", k), np.arange(2, k + 2) / sum(range(2, k + 2))
        points = [model.near_cluster(u * OFFSETS[:k], shares) for u in DISTANCES]
        out.save(f"spectrum_{k}", eigenvalues=[model.spectrum(point) for point in points])

    model = student("in", 3)
    start = model.near_cluster(MOMENTS_U * OFFSETS[:3], SHARES)
    fl.integrate(model, "natural", start, MOMENTS_END).save(out.path("moments"))
    model = fl.Perceptron([(3, 1)], fixed_outputs=[1, 1, 1])
    fl.integrate(model, "plain", [0.9, 1.03, 1.2], PLAIN_END).save(out.path("fixed_outputs"))

    rows = [
        trial(teacher, U * offsets)
        for teacher in out.choose(quick=SURVEYED[:1], full=SURVEYED)
        for offsets in out.choose(quick=[ARRANGEMENTS[3][0]], full=[*ARRANGEMENTS[2], *ARRANGEMENTS[3]])
    ]
    out.save("survey", **{key: [row[key] for row in rows] for key in rows[0]})

    sizes, times = out.choose(quick=[], full=[2, 3]), []
    for k in sizes:
        model = student("pos", k)
        start, _, _ = stable_start(model, U / 2 * ARRANGEMENTS[k][0])
        times.append(follow(model, start).end.t)
    out.save("nearer", units=sizes, t=times)


def spectra(stored: kit.Stored) -> list[kit.Claim]:
    claims = []
    for k, predicted in POWERS.items():
        columns = stored.load(f"spectrum_{k}")["eigenvalues"].T[::-1]
        powers = [kit.last_slope(DISTANCES, column) for column in columns]
        claims.append(SPECTRUM(abs(np.array(powers) - predicted).max(), of=f"{k} units"))
    return claims


def moments(run: fl.Trajectory, t: list[float] | np.ndarray) -> np.ndarray:
    """M₁ to M₅ about the teacher's unit, which has w = 1. A row for each."""
    *central, s, r = run.at(t, run.model.blowdown_chart((0, 1, 2))).T
    central = [1, 0, *central]
    return r * np.array(
        [sum(comb(n, j) * central[j] * (s - 1) ** (n - j) for j in range(n + 1)) for n in range(1, 6)]
    )


def relaxation(run: fl.Trajectory) -> list[kit.Claim]:
    rows = moments(run, [0, run.end.t])
    return [RELAXES(last / first, of=f"M{n}") for n, (first, last) in zip("₁₂₃₄₅", rows, strict=True)]


def slowdown(run: fl.Trajectory) -> list[kit.Claim]:
    law = run.decay()
    return [
        MERGE(run.clusters() == [(0, 1, 2)]),
        SLOW(law.exponent or np.nan),
        LAST_LOSS(run.loss[-1] * PLAIN_END**2),
        LOJASIEWICZ(law.lojasiewicz or np.nan),
    ]


def survey(stored: kit.Stored) -> list[kit.Claim]:
    rows, nearer = stored.load("survey"), stored.load("nearer")
    outcome, teacher, units = rows["outcome"], rows["teacher"], rows["units"]
    claims = [
        ABOVE(abs(rows["height"] / rows["predicted_height"] - 1).max()),
        TRAPPED(np.count_nonzero(~(rows["plain_height"] > 0))),
        DECIDED(sum(each not in END_COLOURS for each in outcome)),
    ]
    if 2 in units:
        claims.append(AS_THE_CURVE(np.count_nonzero((outcome != rows["curve"])[units == 2])))
    if "neg" in teacher:
        claims.append(BARRED(np.count_nonzero(outcome[teacher == "neg"] == "escape")))
    for k, t in zip(nearer["units"], nearer["t"], strict=True):
        claims.append(END_TIMES[k](np.log2(rows["t"][(teacher == "pos") & (units == k)][0] / t)))
    return claims


def tally(rows: kit.Table, units: int) -> str:
    outcomes = Counter(rows["outcome"][rows["units"] == units])
    ends = ", ".join(f"{n} as a {in_words(name)}" for name, n in outcomes.most_common() if name != "escape")
    escapes = f"{outcomes['escape']} of {outcomes.total()} runs escape"
    return f"With {units} units, {escapes}." + f" The rest end: {ends}." * bool(ends)


def draw_laws(stored: kit.Stored, natural: fl.Trajectory, plain: fl.Trajectory) -> kit.Plate:
    figure, (spectrum, relaxing, losses) = kit.panels(1, 3, height=3.1)
    for n, column in enumerate(stored.load("spectrum_3")["eigenvalues"].T[::-1]):
        spectrum.loglog(DISTANCES, column, kit.MARKERS[n], label=f"$u^{{{POWERS[3][n]}}}$")
        spectrum.plot(DISTANCES, column[-1] * (DISTANCES / DISTANCES[-1]) ** POWERS[3][n], **kit.THEORY)
    spectrum.set(xlabel="distance $u$", ylabel="eigenvalues of $G$")
    spectrum.legend(loc="lower right", ncols=2)

    t = np.linspace(0, natural.end.t, 21)
    for n, row in enumerate(moments(natural, t)):
        relaxing.semilogy(t[n::5], row[n::5] / row[0], kit.MARKERS[n], ms=5, label=f"$M_{n + 1}$")
    relaxing.plot(t, np.exp(-t), **kit.THEORY, label="$e^{-t}$")
    relaxing.set(xlabel="time $t$", ylabel="moment over its first value")
    relaxing.legend(ncols=2)

    t = np.geomspace(1, PLAIN_END)
    losses.loglog(plain.t, plain.loss, lw=2.4, label="plain flow")
    losses.plot(t, PREFACTOR / t**2, **kit.THEORY, label=r"$(9\sqrt{3}\pi/32)\,t^{-2}$")
    losses.set(xlabel="time $t$", ylabel="loss $L$", xlim=(0.1, PLAIN_END))
    losses.legend()
    caption = (
        "Three units on a teacher of one. (a) G's six eigenvalues as they meet. (b) The natural flow shrinks "
        "all moments alike. (c) The plain flow's slowdown, with the output weights fixed."
    )
    return kit.Plate("laws", figure, caption)


def draw_survey(rows: kit.Table) -> kit.Plate:
    teachers, sizes = list(dict.fromkeys(rows["teacher"])), np.unique(rows["units"])
    figure, panels = kit.panels(1, len(sizes), height=3.1)
    for axes, k in zip(panels, sizes, strict=True):
        runs = np.flatnonzero(rows["units"] == k)
        each = len(runs) // len(teachers)
        place = np.add.outer(range(len(teachers)), 0.2 * (np.arange(each) - (each - 1) / 2)).ravel()
        for (outcome, colour), marker in zip(END_COLOURS.items(), kit.MARKERS, strict=False):
            chosen = rows["outcome"][runs] == outcome
            label = in_words(outcome) * bool(k == sizes[0] and outcome in rows["outcome"])
            axes.semilogy(place[chosen], rows["t"][runs][chosen], marker, c=colour, ms=6, label=label)
        axes.set_xticks(range(len(teachers)), [*map(teacher_label, teachers)])
        axes.set(xlabel=f"teacher, for a student of {k} units", xlim=(-0.5, len(teachers) - 0.5))
        axes.set(ylabel="time of the outcome", ylim=(rows["t"].min() / 10, rows["t"].max() * 10))
    figure.legend(loc="outside upper center", ncols=len(END_COLOURS))
    caption = (
        f"What the natural flow does first, and when, from u = {U} on the stable part of the plateau. "
        "Each mark is one arrangement of the units."
    )
    return kit.Plate("survey", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    natural, plain = fl.load(stored.path("moments")), fl.load(stored.path("fixed_outputs"))
    rows, relaxing, slow = stored.load("survey"), relaxation(natural), slowdown(plain)
    worst = max(abs(float(claim.measured) / float(claim.predicted) - 1) for claim in relaxing)
    _, exponent, prefactor, theta = (float(claim.measured) for claim in slow)

    three = rows["units"] == 3
    escapes = np.count_nonzero(rows["outcome"][three] == "escape")
    lost = 1 - rows["last_height"][three] / rows["height"][three]
    found = (
        f"{' '.join(tally(rows, k) for k in np.unique(rows['units']))} The median run of three ends at "
        f"t = {np.median(rows['t'][three]):.0e}, and {np.count_nonzero(lost < 0.01)} of them end before they "
        "have lost 1 % of their height above the plateau."
    )
    question = kit.OpenQuestion(
        "Does the natural flow of three units escape from a stable plateau more often than that of two?",
        f"Teachers tried: {', '.join(map(teacher_label, dict.fromkeys(rows['teacher'])))}, at u = "
        f"{U}. {found}",
        "How often three units escape on other teachers, from other shares and distances, or when the flow "
        "is damped or continued through its end. The teachers were chosen, and the runs are few.",
    )
    return kit.Findings(
        answer="The laws carry over: the more units merge, the flatter the model is, and the natural "
        f"gradient still learns at one rate. With three units it left the plateau in {escapes or 'none'} of "
        "the few runs tried.\n\n"
        f"G's eigenvalues go as u to the powers {', '.join(map(str, POWERS[3]))} for three units, and the "
        f"least as u to the power {POWERS[5][-1]} for five. Under the natural flow five moments of three "
        f"units fall as exp(−t), to within {kit.rounded_up(worst)}. "
        "With fixed outputs the plain flow's loss is "
        f"{prefactor:.6f} times t to the power {exponent:.6f}, and its Łojasiewicz exponent is {theta:.6f}. "
        f"The survey starts on the stable part of a plateau. {found}",
        figures=[
            draw_laws(stored, natural, plain).with_claims(a=spectra(stored), b=relaxing, c=slow),
            draw_survey(rows).with_claims(survey(stored)),
        ],
        terms=TERMS,
        open_questions=[question],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
