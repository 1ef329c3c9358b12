"""Channels to infinity.

The plain flow, too, can merge two units while their output weights run to opposite infinities. How fast does
that go, what is the limit, and how often does it happen?

Martinelli and others (arXiv:2506.14951) found these channels, and argued that the distance u between the
units falls as $t^{-1/4}$. Here two erf units learn the teacher 5φ(x/2) − 12φ(x) + 9φ(2x), and one run is
followed to t = 10²⁰. Its limit is compared with the best fit of a unit plus its derivative, which SciPy finds
by quadrature.

Then random starts are followed to t = 10¹², on that teacher and on random teachers of three units. A run
counts as a channel if both its output weights still grow as a power of the time.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import least_squares
from scipy.special import erf

import flowlab as fl
from studies import _kit as kit

TEACHER, START = [(5, 0.5), (-12, 1), (9, 2)], [1, 1.6, 3, -3]
LATE, SAMPLED_TO = 1e20, 1e12

TERMS = (
    *kit.terms.PERCEPTRON,
    kit.Term(
        "Channel",
        "A path of the plain flow on which two units merge for ever while their output weights run to "
        "opposite infinities.",
    ),
    kit.Term(
        "The limit's $c$, $w$ and $a$",
        r"The numbers in the function $c\,\varphi(wx) + a\,x\,\varphi'(wx)$, a unit plus its derivative, to "
        "which the student tends.",
        ["limit's", "plus derivative"],
    ),
)


def compute(out: kit.Output) -> None:
    fl.integrate(fl.Perceptron(TEACHER), "plain", START, LATE).save(out.path("channel"))
    rng, count = out.rng("starts"), out.choose(quick=8, full=100)
    teachers = [np.c_[5 * rng.normal(size=3), np.exp(rng.normal(size=3))].round(3) for _ in range(count)]
    growth = [
        [growth_of(fl.Perceptron(teacher), rng.normal(size=4).round(3)) for teacher in listed]
        for listed in ([TEACHER] * count, teachers)
    ]
    out.save("starts", growth=growth)


def growth_of(model: fl.Perceptron, start: np.ndarray) -> float:
    """The power of t in the smaller output weight, over the last decade."""
    t = np.array([SAMPLED_TO / 10, SAMPLED_TO])
    run = fl.integrate(model, "plain", start, SAMPLED_TO, rtol=1e-6, atol=1e-9)
    return float(kit.last_slope(t, abs(run.at(t)[:, 2:]).min(axis=1)))


def best_fit(guess: np.ndarray) -> tuple[np.ndarray, float]:
    """c, w and a in c φ(wx) + a x φ′(wx), and the loss."""
    x = np.linspace(-10, 10, 401)
    density = np.exp(-x * x / 2)
    y = sum(v * erf(w * x / np.sqrt(2)) for v, w in TEACHER)

    def residuals(p: np.ndarray) -> np.ndarray:
        c, w, a = p
        f = c * erf(w * x / np.sqrt(2)) + a * x * np.sqrt(2 / np.pi) * np.exp(-((w * x) ** 2) / 2)
        return (f - y) * np.sqrt(density / density.sum())

    found = least_squares(residuals, guess, jac="cs", xtol=1e-15, ftol=None, gtol=1e-15)
    return found.x, found.cost


def draw(
    t: np.ndarray,
    u: np.ndarray,
    v1: np.ndarray,
    merged: tuple[np.ndarray, ...],
    limit: np.ndarray,
    growth: np.ndarray,
) -> kit.Plate:
    figure, (merging, limits, counts) = kit.panels(1, 3, height=3.1)
    merging.loglog(t, abs(u), label="distance $|u|$")
    merging.loglog(t, abs(v1.astype(float)), label="output weight $|v_1|$")
    for power in (-1 / 4, 1 / 4):
        last = abs(u[-1] if power < 0 else float(v1[-1]))
        merging.plot(
            t[60:], last * (t[60:] / LATE) ** power, **kit.THEORY, label="$t^{\\pm 1/4}$" * (power > 0)
        )
    for name, known, found in zip("cwa", limit, merged, strict=True):
        limits.loglog(t, abs(found - known), label=f"${name}$")
    counts.hist(
        growth.T, np.linspace(-0.0125, 0.3125, 14).tolist(), label=["this teacher", "random teachers"]
    )
    merging.set(xlabel="time $t$", ylabel="size")
    limits.set(xlabel="time $t$", ylabel="distance from the best fit")
    counts.set(xlabel="power of $t$ in $|v|$", ylabel="random starts")
    for axes in (merging, limits, counts):
        axes.legend()
    caption = (
        "(a) The units merge while their output weights diverge. (b) Together they tend to the best unit "
        "plus derivative, cφ(wx) + axφ′(wx). (c) A random start either comes to rest or enters a channel."
    )
    return kit.Plate("channels", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    run, growth = fl.load(stored.path("channel")), stored.load("starts")["growth"]
    t = np.geomspace(1, LATE, 201)
    w1, w2, v1, v2 = run.exact.at(t).T
    u, c, w, a = (x.astype(float) for x in (w2 - w1, v1 + v2, (w1 + w2) / 2, (v2 - v1) * (w2 - w1) / 2))
    limit, loss = best_fit(np.array([1, 1.5, 5]))
    exponent = kit.last_slope(t, abs(u))
    # The limit is approached as u², which is 10⁻⁸ at the end, with coefficients of order ten.
    of_merging = kit.close("the power of t in u", -1 / 4, exponent, rtol=1e-6)
    of_limit = [
        *(
            kit.close(f"the limit's {name}", known, found[-1], rtol=1e-6)
            for name, known, found in zip("cwa", limit, (c, w, a), strict=True)
        ),
        kit.close("the limit's loss", loss, run.loss[-1], rtol=1e-6),
    ]
    shares = [kit.sample_mean(row > 0.1) for row in growth]

    return kit.Findings(
        answer="Two units can merge while their output weights grow without end, so that learning never "
        "comes to rest. This is very slow, and some random starts do it.\n\n"
        "In a channel two units turn into one unit and its derivative, which no finite weights can "
        f"represent. The distance between them falls as t to the power {exponent:.4f}, and the limit is the "
        f"best fit of that form. Of {growth.shape[1]} random starts on this teacher, a share of {shares[0]} "
        f"ends in a channel. On random teachers of three units the share is {shares[1]}.",
        figures=[draw(t, u, v1, (c, w, a), limit, growth).with_claims(a=[of_merging], b=of_limit)],
        terms=TERMS,
    )


if __name__ == "__main__":
    kit.run_script(__file__)
