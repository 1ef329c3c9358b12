"""The likelihood ratio of an unidentified neuron.

What law does the likelihood ratio follow when the truth is singular, and what makes it grow with the sample?

The data are N standard normal inputs x with pure unit noise y. The model is y = v g(x) + noise, with g chosen
from a family, so the truth v = 0 leaves g unidentified. Twice the log likelihood ratio is the largest (Σ y
g)² / Σ g² in the family. For one erf neuron, g = erf(wx/√2), its limit is the largest square of a Gaussian
process with the arcsine kernel, which is simulated separately.

The other families are a ReLU without a bias; exp(wx); a step at any place, which is the limit of one 0–1
sigmoid with a bias; and a window, the difference of two steps. Weights lie on a grid and a window holds 1, 2,
4, … points, so the statistics of erf, exp and the window are lower bounds. Each set of inputs serves 25 draws
of the noise, and standard errors are taken over the sets.
"""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure
from scipy.special import erf, softmax
from scipy.stats import chi2

from studies import _kit as kit

WEIGHTS = np.geomspace(0.05, 1e4, 31)
EXPONENTS = np.sinh(np.linspace(-4, 4, 61))
DRAWS = 25
LEVEL = chi2.isf(0.05, 1)
FAMILIES = ("one erf neuron", "ReLU", "exp(wx)", "step", "window")

TERMS = (
    *kit.terms.GENERAL,
    kit.Term(
        "Likelihood ratio LR",
        "The likelihood of the best fit over that of the true model. The statistic of the usual test is 2 "
        "log LR.",
        ["likelihood ratio", "LR"],
    ),
    kit.Term(
        r"$\chi^2_k$",
        "The law of a sum of $k$ squared standard normal numbers. In a regular model with $k$ free "
        "parameters, 2 log LR follows it.",
        ["χ"],
    ),
    kit.Term(
        "Unidentified", "Said of a parameter that has no effect on the output, so that no data can fix it."
    ),
    kit.Term(
        "Arcsine kernel",
        "The mean product of two erf neurons with the weights $a$ and $b$, which is "
        r"$(2/\pi)\arcsin(ab/\sqrt{(1 + a^2)(1 + b^2)})$.",
    ),
    kit.Term("ReLU", r"The activation function $\max(a, 0)$."),
)


def best_fit(y: np.ndarray, functions: np.ndarray) -> np.ndarray:
    norms = np.sum(functions**2, axis=0)
    return np.max((y @ functions[:, norms > 0]) ** 2 / norms[norms > 0], axis=1)


def statistics(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """2 log LR of each of the FAMILIES, for each row of y. The inputs x are a sorted column."""
    sums, counts = np.pad(y.cumsum(axis=1), ((0, 0), (1, 0))), np.arange(1, len(x) + 1)
    below, above = sums[:, 1:] ** 2 / counts, (sums[:, -1:] - sums[:, :-1]) ** 2 / counts[::-1]
    widths = 2 ** np.arange(len(x).bit_length())
    return [
        best_fit(y, erf(x * WEIGHTS / np.sqrt(2))),
        best_fit(y, np.maximum(x * [1, -1], 0)),
        best_fit(y, softmax(x * EXPONENTS, axis=0)),
        np.maximum(below, above).max(axis=1),
        np.max([np.max((sums[:, n:] - sums[:, :-n]) ** 2, axis=1) / n for n in widths], axis=0),
    ]


def correlation(w: np.ndarray, other: np.ndarray) -> np.ndarray:
    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.arcsin(a * b / np.sqrt((1 + a * a) * (1 + b * b)))

    return kernel(w, other) / np.sqrt(kernel(w, w) * kernel(other, other))


def compute(out: kit.Output) -> None:
    rng, sizes = out.rng("data"), 4 ** np.arange(2, out.choose(quick=7, full=8))
    sets = out.choose(quick=160, full=300)
    drawn = [
        [
            statistics(np.sort(rng.standard_normal(n))[:, None], rng.standard_normal((DRAWS, n)))
            for _ in range(sets)
        ]
        for n in sizes
    ]
    out.save("samples", size=sizes, statistic=np.moveaxis(np.array(drawn), 2, 0))  # family, size, set, draw

    paths = out.rng("limit").multivariate_normal(
        np.zeros(len(WEIGHTS)), correlation(WEIGHTS[:, None], WEIGHTS), out.choose(quick=50_000, full=400_000)
    )
    running = np.maximum.accumulate(paths**2, axis=1)
    out.save("limit", weight=WEIGHTS, statistic=running[:, -1], mean_up_to=running.mean(axis=0))


def mean_bounds() -> tuple[float, float]:
    """Bounds on the limit's mean over all w > 0. The normalised neurons trace a curve on the unit sphere.

    Its two ends alone give the lower bound. Rice's count of level crossings gives 1 + 2 length / π.
    """
    w = np.geomspace(0.02, 1e6, 400)
    length = np.arccos(np.minimum(correlation(w[:-1], w[1:]), 1)).sum()
    return 1 + 2 / np.pi * np.sqrt(1 - 2 / np.pi), 1 + 2 * length / np.pi


def slowing_down() -> kit.Claim:
    """The claim that the normalised neurons trace a curve of finite length, so the statistic is finite."""
    w = np.array([1e3, 1e4])
    power = kit.last_slope(w, np.arccos(correlation(w, 2 * w)))
    name = "erf neuron: the power of w in the angle to the neuron at 2w, whose sum is finite if it is below 0"
    return kit.close(name, -1 / 2, power, atol=1 / w[0])  # the next term is smaller by 1/w


def draw(sizes: np.ndarray, statistic: np.ndarray, limit: dict[str, np.ndarray]) -> Figure:
    figure, (tails, reach, growth) = kit.panels(1, 3, height=3.1)
    levels = np.linspace(0, 9, 46)
    sample = (statistic[0, -1].reshape(-1, 1) > levels).mean(axis=0)
    tails.semilogy(levels, sample, "o", markersize=3, label=f"$N$ = {sizes[-1]:,}")
    tails.semilogy(levels, (limit["statistic"][:, None] > levels).mean(axis=0), **kit.THEORY, label="limit")
    for degrees in (1, 2):
        tails.semilogy(levels, chi2.sf(levels, degrees), linewidth=1.1, label=rf"$\chi^2_{degrees}$")
    tails.set(xlabel="2 log LR", ylabel="chance of a larger value")
    reach.semilogx(limit["weight"], limit["mean_up_to"], label="simulated limit")
    reach.hlines(mean_bounds(), *limit["weight"][[0, -1]], **kit.THEORY, label="bounds for all $w$")
    reach.set(xlabel="largest weight $w$ allowed", ylabel="mean of 2 log LR")
    for family, values, marker in zip(FAMILIES, statistic, kit.MARKERS, strict=False):
        growth.loglog(sizes, values.mean(axis=(1, 2)), marker + "-", label=family)
    growth.loglog(sizes, 2 * np.log(sizes), **kit.THEORY, label=r"$2\,\log N$")
    growth.set(xlabel="sample size $N$", ylabel="mean of 2 log LR", ylim=(1, 70))
    growth.set_yticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
    tails.legend()
    reach.legend(loc="lower right")
    growth.legend(ncols=2, loc="upper left")
    return figure


def analyse(stored: kit.Stored) -> kit.Findings:
    samples, limit = stored.load("samples"), stored.load("limit")
    sizes, statistic = samples["size"], samples["statistic"]
    neuron, relu, exponential, step, window = (
        [kit.sample_mean(sets) for sets in family.mean(axis=2)] for family in statistic
    )
    rejected = kit.sample_mean((statistic[0, -1] > LEVEL).mean(axis=1))
    limit_mean, limit_rejected = (
        kit.sample_mean(limit["statistic"]),
        kit.sample_mean(limit["statistic"] > LEVEL),
    )

    def growth(means: list[kit.Estimate], first: int = 0) -> kit.Estimate:
        return means[-1].minus(means[first]).times(1 / np.log(sizes[-1] / sizes[first]))

    tail = f"chance of passing {LEVEL:.2f}"
    of_law = []
    for degrees, law in ((1, "χ²₁"), (2, "χ²₂")):
        of_law += [
            kit.within_errors(f"erf neuron: the mean is that of {law}", degrees, neuron[-1], expected=False),
            kit.within_errors(
                f"its limit: the {tail} is that of {law}",
                chi2.sf(LEVEL, degrees),
                limit_rejected,
                expected=False,
            ),
        ]
    per_log = "growth of the mean per unit of log N"
    of_law += [
        # Each rival is the nearer χ² law.
        kit.within_errors(
            "erf neuron less its limit: the mean", 0, neuron[-1].minus(limit_mean), rival=2 - limit_mean.value
        ),
        kit.within_errors(
            f"erf neuron less its limit: the {tail}",
            0,
            rejected.minus(limit_rejected),
            rival=chi2.sf(LEVEL, 1) - limit_rejected.value,
        ),
    ]
    of_growth = [
        kit.within_errors(
            "ReLU: the mean is 1 + 2/π, that of the larger of two χ²₁", 1 + 2 / np.pi, relu[-1], rival=2
        ),
        kit.between(f"exp(wx): {per_log} is positive but small", 0, 1, growth(exponential)),
        kit.between(f"step: {per_log} is positive but small", 0, 1, growth(step)),
        # The next term of a largest square is of order log log N.
        kit.within_errors(f"window: {per_log}", 2, growth(window, 1), bias=1 / np.log(sizes[1]), rival=1),
    ]
    caption = (
        "(a) One erf neuron follows its Gaussian-process limit, and neither χ² law. (b) That limit's mean, "
        "as the range of w grows. (c) The mean against the sample size; the errors are smaller than "
        "the markers."
    )
    question = kit.OpenQuestion(
        "What does the log N growth of the likelihood ratio need?",
        "A family that holds ever more nearly uncorrelated functions as N grows. An unbounded activation "
        f"is neither enough (ReLU: {growth(relu)} per unit of log N; exp(wx): "
        f"{growth(exponential)}) nor needed. Two bounded units with biases and unlimited weights can "
        f"isolate single points, and give {growth(window, 1)}. This agrees with the abstract of "
        "Fukumizu (Annals of Statistics 31, 2003), whose log N bound asks for two redundant hidden units.",
        "Whether the slow growth of exp(wx) and of one step is log log N: these sizes cannot tell.",
    )
    return kit.Findings(
        answer="The usual χ² test does not apply when the true network has no need of the neuron, and it "
        "finds an effect too often. The statistic grows with the sample if the model can fit ever "
        "more unrelated patterns in the noise.\n\n"
        f"For one erf neuron the statistic is neither χ²₁ nor χ²₂. Its mean is {neuron[-1]}, "
        f"against {limit_mean.value:.2f} for the Gaussian-process limit, which is finite. A 5% "
        f"test by χ²₁ rejects the truth {limit_rejected.value:.1%} of the time. Between N = {sizes[0]} and "
        f"{sizes[-1]:,} the mean rises from {exponential[0].value:.1f} to {exponential[-1].value:.1f} for "
        f"the unbounded exp(wx), and from {window[0].value:.1f} to {window[-1].value:.1f}, as 2 log N, for "
        "a window made of two sigmoids.",
        figures=[
            kit.Plate("statistic", draw(sizes, statistic, limit), caption).with_claims(
                a=of_law, b=[slowing_down()], c=of_growth
            )
        ],
        terms=TERMS,
        open_questions=[question],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
