"""The Fisher matrix of a wide random network.

Does mean-field theory predict the Fisher matrix's eigenvalues, and the rate at which training fails?

The formulas are a reconstruction of Karakida, Akaho and Amari (AISTATS 2019) from the prose of its proofs.
Unless a case says otherwise, a network has three layers of one width M and one output, and is measured on 32
samples. The variances of weights and biases are 3 and 0.64 for erf and tanh, 2 and 0.1 for ReLU, and 1
and 0.1 for linear units. The averages of tanh come from quadrature.

Each case is measured on fresh networks at several widths. The theory is a limit with corrections in 1/M, so
the means at the largest width and at a quarter of it are extrapolated to 1/M = 0. Where one claim stands for
several comparisons, it shows the worst and allows five standard errors, which must come to less than a
quarter of the theory. For the learning rate, a network is trained on its own outputs after a small change of
its weights.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from flowlab import meanfield
from studies import _kit as kit

VARIANCES = {"erf": (3, 0.64), "relu": (2, 0.1), "linear": (1, 0.1), "tanh": (3, 0.64)}
LABELS = {activation: activation for activation in VARIANCES} | {"relu": "ReLU"}
SPECTRUM = {"mean": "mean eigenvalue", "second_moment": "second moment", "largest": "largest eigenvalue"}
LAYERS = ("forward_variance", "forward_covariance", "backward_variance", "backward_covariance")
RECORDED = (*SPECTRUM, *LAYERS, "fisher_rao", "fisher_rao_diagonal", "eigenvalues")
TRAINED = [(activation, momentum) for activation in ("erf", "relu", "linear") for momentum in (0, 0.9)]

TERMS = (
    *kit.terms.GENERAL,
    kit.Term(
        "Mean-field theory",
        "Formulas for a network with random weights in the limit of very wide layers. Four recurrences "
        "carry the variance and the covariance of the signals forward through the layers, and those of the "
        "gradients backward.",
    ),
    kit.Term("ReLU", r"The activation function $\max(a, 0)$."),
    kit.Term("Second moment", "The mean square of the Fisher matrix's eigenvalues."),
    kit.Term(
        "Fisher–Rao norm",
        "The number $w^TGw$, where $w$ holds all the network's weights. With independent weights, $w$ is "
        "drawn afresh and $G$ is kept.",
    ),
    kit.Term(
        "Critical rate",
        r"The learning rate $2(1 + \mu)/\lambda$ above which gradient descent leaves a minimum. Here "
        r"$\lambda$ is the largest eigenvalue, and the momentum $\mu$ is the share of each step that is "
        "carried into the next.",
        ["critical rate", "momentum", "μ"],
    ),
    kit.Term("Markov's bound", "The number of eigenvalues of at least $k$ is at most their sum over $k$."),
    kit.Term(
        "Theorem 5",
        "The formula of Karakida, Akaho and Amari for the Fisher–Rao norm, as reconstructed here.",
    ),
)


class Case(NamedTuple):
    activation: str = "erf"
    depth: int = 3
    samples: int = 32
    outputs: int = 1
    biases: bool = True

    def shape(self, width: int) -> meanfield.Architecture:
        weights, biases = VARIANCES[self.activation]
        widths = [width] * self.depth + [self.outputs]
        return meanfield.Architecture(
            widths, self.activation, weight_variance=weights, bias_variance=biases * self.biases
        )

    def predict(self, width: int, wide_output: bool = False) -> meanfield.Prediction:
        return meanfield.predict(self.shape(width), self.samples, wide_output=wide_output)

    @property
    def file(self) -> str:
        name = f"{self.activation}_L{self.depth}_T{self.samples}_C{self.outputs}"
        return name if self.biases else f"{name}_no_biases"


SWEEPS = {
    "activation": [Case(activation) for activation in VARIANCES],
    "depth": [Case(depth=depth) for depth in (2, 3, 5)],
    "samples": [Case(samples=samples) for samples in (2, 8, 32, 64)],
}
NO_BIASES, FOUR_OUTPUTS, WIDE_OUTPUT = Case(biases=False), Case(outputs=4), Case(outputs=48, samples=4)
CASES = sorted({NO_BIASES, FOUR_OUTPUTS, WIDE_OUTPUT}.union(*SWEEPS.values()))


def sample(out: kit.Output, case: Case, widths: list[int], networks: int) -> None:
    rng = out.rng(case.file)
    drawn = [
        [meanfield.measure(case.shape(m), case.samples, seed=rng) for _ in range(networks)] for m in widths
    ]
    tables = {name: [[getattr(one, name) for one in row] for row in drawn] for name in RECORDED}
    out.save(case.file, width=widths, **tables)


def train(
    case: Case, width: int, momentum: float, factors: list[float], rng: np.random.Generator
) -> list[float]:
    """By what factor the loss changes, at multiples of the network's own critical rate."""
    teacher = meanfield.Network.sample(case.shape(width), rng)
    inputs = rng.standard_normal((case.samples, width))
    critical = meanfield.measure(teacher, inputs).learning_rate(momentum)
    layers = [layer + 1e-11 * rng.standard_normal(layer.shape) for layer in teacher.layers]
    student, changes = meanfield.Network(teacher.architecture, layers), []
    for factor in factors:
        _, losses = student.train(
            inputs, teacher(inputs), rate=factor * critical, steps=250, momentum=momentum, stop_above=1e-8
        )
        changes.append(losses[-1] / losses[0])
    return changes


def compute(out: kit.Output) -> None:
    widths, networks = out.choose(quick=([48, 192], 120), full=([64, 128, 256, 512], 64))
    for case in CASES:
        sample(out, case, [case.outputs] if case == WIDE_OUTPUT else widths, networks)
    width, factors = out.choose(quick=(48, [0.98, 1.02]), full=(200, [0.96, 0.98, 0.995, 1.005, 1.02, 1.04]))
    rng = out.rng("training")
    changes = [train(Case(activation), width, momentum, factors, rng) for activation, momentum in TRAINED]
    out.save("training", factor=factors, change=changes)


class Comparison:
    """One case's networks, beside the theory."""

    def __init__(self, stored: kit.Stored, case: Case) -> None:
        self.case, self.measured = case, stored.load(case.file)
        self.widths = self.measured["width"].tolist()
        self.theory = [case.predict(width) for width in self.widths]

    def ratios(self, name: str, layer: int | tuple[()] = ()) -> list[kit.Estimate]:
        """Measured over predicted, at each width."""
        return [
            kit.sample_mean(values.T[layer] / np.asarray(getattr(theory, name))[layer])
            for values, theory in zip(self.measured[name], self.theory, strict=True)
        ]

    def limit(self, name: str, layer: int | tuple[()] = ()) -> kit.Estimate:
        ratios = self.ratios(name, layer)
        wide, narrow = ratios[-1], ratios[self.widths.index(self.widths[-1] // 4)]
        return wide.times(4 / 3).minus(narrow.times(1 / 3))

    def counts(self, thresholds: np.ndarray) -> np.ndarray:
        """The most eigenvalues that any of the widest networks has above each threshold."""
        return (self.measured["eigenvalues"][-1, ..., None] >= thresholds).sum(axis=1).max(axis=0)


def worst(name: str, ratios: list[kit.Estimate]) -> kit.Claim:
    """One claim that all the ratios are 1. It shows a ratio that fails, or else the one farthest from 1."""
    ratios = sorted(ratios, key=lambda ratio: -abs(ratio.value - 1) / ratio.error)
    claims = [kit.within_errors(f"{name} / theory", 1, ratio, k=5, resolution=0.25) for ratio in ratios]
    return min(claims, key=lambda claim: claim.holds)


def largest_where_theory_is_poor(runs: dict[Case, Comparison]) -> list[kit.Claim]:
    def excess(case: Case) -> kit.Estimate:
        """How far the case's ratio to the theory exceeds the standard case's, at the least width."""
        return runs[case].ratios("largest")[0].minus(runs[Case()].ratios("largest")[0])

    return [
        kit.at_least("no biases: the rise in largest eigenvalue / theory", 0, excess(NO_BIASES)),
        kit.at_least("four outputs: the rise in largest eigenvalue / theory", 0, excess(FOUR_OUTPUTS)),
    ]


def mean_with_many_outputs(runs: dict[Case, Comparison]) -> list[kit.Claim]:
    outputs = WIDE_OUTPUT.outputs
    few, many = (WIDE_OUTPUT.predict(outputs, wide_output) for wide_output in (False, True))
    mean = kit.sample_mean(runs[WIDE_OUTPUT].measured["mean"][0])
    biases = 2 * many.mean / outputs  # their share of the parameters and of the gradient
    return [
        kit.within_errors(
            "as many outputs as the width: the mean eigenvalue, as for few outputs",
            few.mean,
            mean,
            bias=biases,
            expected=False,
        ),
        kit.within_errors(
            "as many outputs as the width: the mean eigenvalue, counting the last layer's weights",
            many.mean,
            mean,
            bias=biases,
            rival=few.mean,
        ),
    ]


def draw_statistics(sweeps: dict[str, list[Comparison]]) -> Figure:
    figure, axes = kit.panels(3, 3, height=2.3)
    for column, (name, label) in enumerate(SPECTRUM.items()):
        by_width, by_depth, by_samples = axes[column::3]
        for run, colour, marker in zip(sweeps["activation"], kit.COLOURS, kit.MARKERS, strict=False):
            theory = np.array([getattr(theory, name) for theory in run.theory])
            values, errors = np.transpose(run.ratios(name)) * theory
            by_width.errorbar(run.widths, values, errors, fmt=marker, label=LABELS[run.case.activation])
            by_width.loglog(run.widths, theory, **{**kit.THEORY, "color": colour})
        by_width.set(xlabel="width $M$", ylabel=label)
        by_width.set_xticks(run.widths, run.widths)
        by_width.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
        by_width.minorticks_off()
        for panel, sweep, symbol in ((by_depth, "depth", "L"), (by_samples, "samples", "T")):
            x = [getattr(run.case, sweep) for run in sweeps[sweep]]
            theory = np.array([getattr(run.theory[-1], name) for run in sweeps[sweep]])
            values, errors = np.transpose([run.ratios(name)[-1] for run in sweeps[sweep]]) * theory
            panel.errorbar(x, values, errors, fmt="o")
            every = np.arange(x[0], x[-1] + 1)
            curve = [getattr(Case(**{sweep: n}).predict(run.widths[-1]), name) for n in every]
            panel.plot(every, curve, **kit.THEORY)
            panel.set(xlabel=f"{sweep} ${symbol}$", ylabel=label, xticks=x, ylim=(0, 1.25 * max(curve)))
    axes[0].legend(ncols=2)
    return figure


def draw_limits(runs: dict[Case, Comparison], thresholds: np.ndarray, training: kit.Table) -> Figure:
    figure, (count, norm, rate, poor) = kit.panels(2, 2)
    count.semilogx(thresholds, runs[Case()].counts(thresholds), label="most in any network")
    bounds = [runs[Case()].theory[-1].count_bound(threshold) for threshold in thresholds]
    count.plot(thresholds, bounds, **kit.THEORY, label="bound")
    count.set(xlabel="threshold $k$", ylabel="eigenvalues of at least $k$")
    activations = [runs[case] for case in SWEEPS["activation"]]
    values, errors = np.transpose([kit.sample_mean(run.measured["fisher_rao"][-1]) for run in activations])
    norm.errorbar([*LABELS.values()], values, errors, fmt="o", label="measured")
    for name, label, mark in (("fisher_rao", "corrected", "k_"), ("fisher_rao_diagonal", "Theorem 5", "kx")):
        theory = [getattr(run.theory[-1], name) for run in activations]
        norm.plot([*LABELS.values()], theory, mark, markersize=9, label=label)
    norm.set(ylabel="Fisher–Rao norm", ylim=(0, None))
    for (activation, mu), change, marker in zip(TRAINED, training["change"], kit.MARKERS, strict=True):
        rate.semilogy(training["factor"], change, marker, label=rf"{LABELS[activation]}, $\mu$ = {mu}")
    rate.axvline(1, **kit.THEORY)
    rate.set(xlabel=r"rate / $[2(1 + \mu)/\lambda_{\max}]$", ylabel="last loss / first loss")
    for case, label in ((Case(), "erf"), (FOUR_OUTPUTS, "four outputs"), (NO_BIASES, "no biases")):
        values, errors = np.transpose(runs[case].ratios("largest"))
        poor.errorbar(runs[case].widths, values, errors, fmt="o-", label=label)
    poor.axhline(1, **kit.THEORY)
    poor.set(xlabel="width $M$", ylabel="largest eigenvalue / theory")
    for axes in figure.axes:
        axes.legend()
    return figure


def analyse(stored: kit.Stored) -> kit.Findings:
    runs = {case: Comparison(stored, case) for case in CASES}
    sweeps = {name: [runs[case] for case in sweep] for name, sweep in SWEEPS.items()}
    activations, recurrences = sweeps["activation"], []
    for run in activations:
        ends = [run.limit(name, 0 if name.startswith("backward") else -1) for name in LAYERS]
        recurrences.append(
            worst(f"{LABELS[run.case.activation]}: the last values of the four recurrences", ends)
        )
    by_width, by_depth, by_samples = (
        [
            worst(f"over {over}: {label}", [run.limit(name) for run in sweeps[over]])
            for name, label in SPECTRUM.items()
        ]
        for over in SWEEPS
    )
    independent = [run.limit("fisher_rao_diagonal") for run in activations]
    # For ReLU and linear units the norm of the own weights varies too much between networks for a claim.
    tanh = runs[Case("tanh")]
    rival = tanh.theory[-1].fisher_rao_diagonal / tanh.theory[-1].fisher_rao
    of_norm = [
        worst("Fisher–Rao norm of independent weights", independent),
        kit.within_errors("tanh: Fisher–Rao norm / theory", 1, tanh.limit("fisher_rao"), rival=rival),
    ]
    erf, training = runs[Case()], stored.load("training")
    eigenvalues = erf.measured["eigenvalues"][-1]
    thresholds = np.geomspace(eigenvalues.min() / 2, 2 * eigenvalues.max(), 100)
    change = dict(zip(training["factor"], training["change"].T, strict=True))
    of_training = [
        kit.at_most("training at 0.98 of the critical rate: last loss / first", 1, change[0.98].max()),
        kit.at_least("training at 1.02 of the critical rate: last loss / first", 1e3, change[1.02].min()),
    ]

    theory, name = erf.theory[-1], "erf: Fisher–Rao norm"
    norm = erf.limit("fisher_rao").times(theory.fisher_rao)
    misprint = kit.Misprint(
        "Karakida et al., Theorem 5, as reconstructed",
        "$w^TGw$ without the products of different weights",
        r"$w\cdot\nabla f$ carried through the layers, since $G$ depends on $w$",
        kit.within_errors(f"{name}, by Theorem 5", theory.fisher_rao_diagonal, norm, expected=False),
        kit.within_errors(name, theory.fisher_rao, norm, rival=theory.fisher_rao_diagonal),
    )
    off = {name: max(abs(run.ratios(name)[-1].value - 1) for run in activations) for name in SPECTRUM}
    captions = (
        "Means over networks with their standard errors; dashes are theory. (a–c) Against width. (d–i) For "
        f"erf at width {erf.widths[-1]}, against depth and the number of samples.",
        "(a) Markov's bound on the count, for erf. (b) The Fisher–Rao norm of a network's own weights. "
        "(c) Training for 250 steps, or until the loss reaches 10⁻⁸, with momentum μ. (d) Where the "
        "largest eigenvalue is badly predicted.",
    )
    return kit.Findings(
        answer="Yes, on average over wide networks: a few recurrences give the size of the eigenvalues, "
        "and the largest one sets the rate at which training fails. The theory is poor for a "
        "network without biases.\n\n"
        f"At width {erf.widths[-1]} and for four activations, the "
        f"mean eigenvalue is within {kit.rounded_up(off['mean'], '.1%')} of the theory, the second "
        f"moment within {kit.rounded_up(off['second_moment'], '.0%')} and the largest eigenvalue λ within "
        f"{kit.rounded_up(off['largest'], '.0%')}; the gaps close with width. "
        "Training turns unstable within 2% of 2(1 + μ)/λ, for the network's own λ. "
        f"Without biases, erf's λ is {runs[NO_BIASES].ratios('largest')[-1].value:.1f} times the theory, so "
        f"the predicted rate is unsafe. The Fisher–Rao norm needs a correction: erf's is {norm}, and "
        f"not {theory.fisher_rao_diagonal:.2f}.",
        terms=TERMS,
        figures=[
            kit.Plate("statistics", draw_statistics(sweeps), captions[0]).with_claims(
                abc=by_width,
                defghi=by_depth + by_samples,
                not_drawn=[*recurrences, *mean_with_many_outputs(runs)],
            ),
            kit.Plate("limits", draw_limits(runs, thresholds, training), captions[1]).with_claims(
                b=[*of_norm, *misprint.claims], c=of_training, d=largest_where_theory_is_poor(runs)
            ),
        ],
        misprints=[misprint],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
