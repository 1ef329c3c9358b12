r"""Cheap stand-ins for the inverse Fisher matrix.

What does the book's recursion for G⁻¹ compute, and when does it fail? Do the block-diagonal and Kronecker
(K-FAC) metrics keep the singular structure, and with it the escape from the plateau?

The book's recursion keeps an estimate P of G⁻¹. With each example it sets $P \leftarrow (1 + \varepsilon)P -
\varepsilon Pgg^TP$, where g = ∇f is the gradient of the student's output and ε is a small rate. We call it
the first-order form. It runs on the same examples as the exact form, which inverts the running average $G
\leftarrow (1 - \varepsilon)G + \varepsilon gg^T$ by the Sherman–Morrison formula. The first-order form ceases
to be positive definite exactly when $\varepsilon g^TPg \geq 1 + \varepsilon$.

The block-diagonal metric drops the part of G between input and output weights. K-FAC also replaces ⟨φ′φ′x²⟩
in the input block by ⟨φ′φ′⟩⟨x²⟩. Near the overlap set, either metric's entry for u is (r(1 − z²)u/4)² m, so
that u² changes at the constant rate 32K/(r²(1 − z²)m). With σ² = 1/(1 + 2s²), the number m is 12s²σ⁷/π for
the blocks and 4s²σ⁵/π for K-FAC.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from scipy.special import erf
from scipy.stats import norm

import flowlab as fl
from studies import _kit as kit

POS, NEURON = fl.Perceptron("pos"), fl.Perceptron("in", units=1)
TEACHER, ASIDE = [0.4, 4, 10, 5], [0.5, 3, 8, 6]
SMALL_RATES, RATES = np.geomspace(1e-4, 1e-6, 5), np.geomspace(2e-4, 0.2, 7)
TOO_LARGE, HORIZON = 10, 300
NOISE, DELAY = 0.02, 100
DISTANCES, STABLE, UNSTABLE = (0.01, 0.001), 1.5, 0.3
LAYERS = np.kron(np.eye(2, dtype=int), np.ones((2, 2), dtype=int))

TERMS = (
    *kit.terms.PERCEPTRON,
    kit.Term(
        "Block-diagonal metric and K-FAC",
        "Two approximations of $G$ that are cheaper to invert. The first keeps one block for each layer of "
        "weights. K-FAC further writes each block as a Kronecker product.",
        ["block-diagonal", "K-FAC"],
    ),
    kit.Term(
        "Indefinite",
        "Having an eigenvalue that is not positive. A step with such an estimate of $G^{-1}$ can go uphill.",
    ),
    kit.Term(
        "Right and wrong start",
        "The estimate starts at the true $G^{-1}$, or at ten times that.",
        ["right start", "wrong start"],
    ),
    kit.Term("Cramér–Rao bound", "The least error that an unbiased estimate from $t$ examples can have."),
)


def blocks(weights: np.ndarray) -> np.ndarray:
    return POS.fisher(weights) * LAYERS


def kronecker(weights: np.ndarray) -> np.ndarray:
    metric, w, v = blocks(weights), weights[:2], weights[2:]
    metric[:2, :2] = np.outer(v, v) * (2 / np.pi) / np.sqrt(1 + np.add.outer(w * w, w * w))
    return metric


METRICS = {"blocks": blocks, "K-FAC": kronecker}
ALL_METRICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"Fisher": POS.fisher, **METRICS}


def falling(step: np.ndarray) -> np.ndarray:
    return 1 / (step + DELAY)


def one_step(rate: float, seed: int) -> np.ndarray:
    """How far one step of the recursion lies from the running average's inverse, and from the new G⁻¹."""
    inverse = np.linalg.inv(POS.fisher(ASIDE))
    exact, truncated = (
        fl.train(
            POS,
            "adaptive",
            ASIDE,
            gain=rate,
            rate=rate,
            steps=1,
            seed=seed,
            inverse=inverse,
            first_order=first_order,
        ).end
        for first_order in (False, True)
    )
    targets = np.array([exact.inverse, np.linalg.inv(POS.fisher(truncated.weights))])
    return np.linalg.norm(targets - truncated.inverse, axis=(1, 2)) / np.linalg.norm(targets, axis=(1, 2))


def compute_recursion(out: kit.Output) -> None:
    seed = int(out.rng("one step").integers(2**63))
    out.save("one_step", errors=[one_step(rate, seed) for rate in SMALL_RATES])

    def seed_of(name: str) -> int:
        return int(out.rng(name).integers(2**63))

    # At the teacher the weights stand still, and only the estimate moves.
    inverse, chains, ends = np.linalg.inv(POS.fisher(TEACHER)), out.choose(quick=150, full=3000), {}
    cases = {"right": (1, True), "wrong": (TOO_LARGE, True), "exact": (TOO_LARGE, False)}
    with warnings.catch_warnings(action="ignore", category=fl.FlowWarning):  # failures are counted
        for name, (factor, first_order) in cases.items():
            runs = [
                fl.train(
                    POS,
                    "adaptive",
                    TEACHER,
                    gain=1e-9,
                    rate=rate,
                    steps=HORIZON,
                    chains=chains,
                    rows=1,
                    inverse=factor * inverse,
                    first_order=first_order,
                    seed=seed_of(f"{rate}"),
                )
                for rate in RATES
            ]
            ends[name] = np.array([run.end.step for run in runs])
    out.save("definiteness", **ends)

    steps, chains = out.choose(quick=(1000, 1500), full=(20_000, 3000))
    rows = np.geomspace(1, steps, 40)
    right = np.linalg.inv(NEURON.fisher([1, 1]))
    for k, (first, first_order) in enumerate([(right, False), (right, True), (np.eye(2), False)]):
        fl.train(
            NEURON,
            "adaptive",
            [1, 1],
            gain=falling,
            rate=falling,
            steps=steps,
            chains=chains,
            noise=NOISE,
            rows=rows,
            inverse=first,
            first_order=first_order,
            seed=seed_of("efficiency"),
        ).save(out.path(f"efficiency_{k}"))


def compute(out: kit.Output) -> None:
    compute_recursion(out)
    # A model gives each eigenvalue of its metric to full relative accuracy, however small it is.
    u, spectra = np.geomspace(1e-4, 1, 9), {}
    for name, metric in ALL_METRICS.items():
        model = fl.Model(lambda weights: weights[0], metric)
        points = [POS.near_overlap(u=each, z=UNSTABLE) for each in u]
        spectra[name] = [model.spectrum(point) for point in points]
    out.save("spectra", u=u, **spectra)

    halved = fl.loss_below(0.5, of="plateau")
    rtol, digits = out.choose(quick=(1e-6, None), full=(None, 8))
    flows = {"Fisher": "natural"} | {name: fl.MetricFlow(metric, name) for name, metric in METRICS.items()}
    for name, flow in flows.items():
        for z in (UNSTABLE,) if name == "Fisher" else (UNSTABLE, STABLE):
            for distance in DISTANCES:
                start = POS.near_overlap(u=distance, z=z)
                run = fl.integrate(POS, flow, start, t_end=100, events=[halved], rtol=rtol, digits=digits)
                run.save(out.path(f"{name}_{z}_{distance}"))


def truncation(stored: kit.Stored) -> kit.Misprint:
    average, moved = stored.load("one_step")["errors"].T
    of_average, of_moved = (kit.fit_power_law(SMALL_RATES, errors).slope for errors in (average, moved))
    # The next term is smaller by εgᵀPg, and gᵀPg is rarely above 100.
    name, neglected = "the power of ε in one step's error", 100 * SMALL_RATES.max()
    return kit.Misprint(
        "(12.84)–(12.85)",
        "the recursion is the Taylor expansion of $G^{-1}$ at the new weights",
        "it is the expansion of the inverse of a running average of $gg^T$",
        kit.close(f"{name}, against the new G⁻¹", 2, of_moved, atol=neglected, expected=False),
        kit.close(name, 2, of_average, atol=neglected),
    )


def definiteness(stored: kit.Stored) -> tuple[list[kit.Claim], str]:
    ends = stored.load("definiteness")
    x, (w, v) = np.linspace(-8, 8, 16_001), np.reshape(TEACHER, (2, 2, 1))
    g = np.vstack([2 * v * x * norm.pdf(w * x), erf(w * x / np.sqrt(2))])
    lengths = TOO_LARGE * np.sum(g * np.linalg.solve(POS.fisher(TEACHER), g), axis=0)
    at_once = np.mean([norm.pdf(x) @ (rate * lengths >= 1 + rate) * (x[1] - x[0]) for rate in RATES])
    lost = {name: 1.0 * (steps[len(RATES) // 2] < HORIZON) for name, steps in ends.items()}
    harm = kit.sample_mean(lost["wrong"] - lost["right"])
    middle = f"ε = {RATES[len(RATES) // 2]:.2g}"
    claims = [
        kit.within_errors(
            "first order, wrong start: share indefinite at the first step, over all rates",
            at_once,
            kit.sample_mean(np.mean(ends["wrong"] == 0, axis=0)),
            resolution=at_once / 5,
        ),
        kit.at_least(
            f"first order, {middle}: share indefinite from the wrong start, less the right", 0, harm
        ),
        kit.at_most(
            f"first order, right start: share indefinite at ε = {RATES[0]:g}",
            0.1,
            kit.sample_mean(ends["right"][0] < HORIZON),
        ),
        kit.equal("exact form: chains indefinite at any rate", 0, np.sum(ends["exact"] < HORIZON)),
    ]
    return claims, (
        f"At {middle} it loses positive definiteness within {HORIZON} steps in {lost['wrong'].mean():.0%} "
        f"of chains that start from {TOO_LARGE}G⁻¹, and in {lost['right'].mean():.0%} of those that start "
        f"from G⁻¹. The exact form costs the same, and lost it in {np.sum(ends['exact'] < HORIZON)} of "
        f"{ends['exact'].size:,} chains."
    )


def over_the_bound(stored: kit.Stored, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The steps, and each chain's loss over the Cramér–Rao bound, where each weight adds σ²/2t."""
    run = fl.load(stored.path(f"efficiency_{k}"))
    return run.step[1:], run.loss[1:] * (run.step[1:, None] + DELAY) / NOISE**2


def efficiency(stored: kit.Stored) -> list[kit.Claim]:
    claims = []
    for k, form in enumerate(["exact", "first order", "exact"]):
        steps, ratios = over_the_bound(stored, k)
        # The start at the teacher counts as DELAY examples without noise, which shows while it is recent.
        row = np.argmin(abs(steps - 3 * DELAY))
        step, ratio = steps[row], kit.sample_mean(ratios[row])
        name, share = (
            f"{form}: loss over the Cramér–Rao bound at step {step}",
            step / (step + DELAY),
        )
        if k < 2:
            # The theory leaves out the mean of (gᵀG⁻¹g)² over t + t₀. That mean is 8 for a Gaussian g.
            claims.append(
                kit.within_errors(
                    f"{name}, against t/(t + {DELAY})", share, ratio, bias=8 * share / (step + DELAY), rival=1
                )
            )
        else:
            claims.append(kit.at_most(f"{name}, when the estimate starts from I", share, ratio))
    return claims


def singular_structure(stored: kit.Stored) -> list[kit.Claim]:
    spectra, claims = stored.load("spectra"), []
    u, overlap = spectra["u"], POS.near_overlap(u=0, z=UNSTABLE).in_chart("weights")
    null = np.array([[0, 0, 1, -1], [overlap[3], -overlap[2], 0, 0]])
    for name, metric in ALL_METRICS.items():
        for k, power in enumerate((6, 2) if name == "Fisher" else (2, 2)):
            slope = kit.fit_power_law(u[:3], spectra[name][:3, k]).slope
            claims.append(
                kit.close(
                    f"{name}: power of u in the {('least', 'second least')[k]} eigenvalue",
                    power,
                    slope,
                    atol=u[2],
                )
            )
        if name in METRICS:
            left = abs(null @ metric(overlap)).max()
            claims.append(
                kit.at_most(f"{name}: the metric times G's two null vectors on the overlap set", 1e-12, left)
            )
    return claims


def falling_time(name: str) -> float:
    """The predicted time from the stable segment to u = 0, over u₀²."""
    plateau = POS.plateau()
    s, r, variance = plateau.s, plateau.r, 1 / (1 + 2 * plateau.s**2)
    masses = {"blocks": 12 * s**2 * variance**3.5 / np.pi, "K-FAC": 4 * s**2 * variance**2.5 / np.pi}
    return r**2 * (STABLE**2 - 1) * masses[name] / (32 * plateau.K[0, 0])


def flows(stored: kit.Stored) -> tuple[list[kit.Claim], list[kit.Claim], str]:
    """The claims on the unstable segment, those on the stable one, and a summary."""
    unstable, stable, times = [], [], {}
    for name in ALL_METRICS:
        runs = [fl.load(stored.path(f"{name}_{UNSTABLE}_{u}")) for u in DISTANCES]
        times[name] = runs[-1].end.t
        if name not in METRICS:
            continue
        falls = [fl.load(stored.path(f"{name}_{STABLE}_{u}")) for u in DISTANCES]
        last, nearest = falls[-1], DISTANCES[-1]
        unstable += [
            kit.equal(
                f"{name}, unstable segment: runs that halve the loss",
                len(runs),
                sum(run.end.reason == "event" for run in runs),
            ),
            kit.close(
                f"{name}, unstable segment: that time, from u = {nearest} against {DISTANCES[0]}",
                runs[0].end.t,
                times[name],
                rtol=DISTANCES[0],
            ),
        ]
        stable += [
            kit.equal(
                f"{name}, stable segment: runs that halve the loss",
                0,
                sum(run.end.reason == "event" for run in falls),
            ),
            kit.close(
                f"{name}, stable segment: the time to reach u = 0, over u₀²",
                falling_time(name),
                last.end.t / nearest**2,
                rtol=2 * nearest,
            ),
        ]
    return (
        unstable,
        stable,
        (
            f"From the unstable segment their flows halve the loss at t = {times['blocks']:.2f} and "
            f"{times['K-FAC']:.2f}, however near the start, against {times['Fisher']:.2f} for the natural "
            "flow. From the stable segment neither escapes: each falls into the overlap set in a time "
            "proportional to u₀²."
        ),
    )


def draw_truncation(stored: kit.Stored, axes: Axes) -> None:
    average, moved = stored.load("one_step")["errors"].T
    axes.loglog(SMALL_RATES, moved, "s-", label=r"from the new $G^{-1}$")
    axes.loglog(SMALL_RATES, average, "o-", label="from the average's inverse")
    axes.set(xlabel=r"rate $\varepsilon$, equal to the gain", ylabel="relative distance after one step")


def draw_definiteness(stored: kit.Stored, axes: Axes) -> None:
    ends = stored.load("definiteness")
    labels = {
        "wrong": f"first order, from {TOO_LARGE}$G^{{-1}}$",
        "right": "first order, from $G^{-1}$",
        "exact": "exact",
    }
    for (name, label), marker in zip(labels.items(), kit.MARKERS, strict=False):
        values, errors = np.transpose([kit.sample_mean(steps < HORIZON) for steps in ends[name]])
        axes.errorbar(RATES, values, errors, marker=marker, label=label)
    axes.set(xscale="log", xlabel=r"rate $\varepsilon$", ylabel=f"share indefinite within {HORIZON} steps")


def draw_efficiency(stored: kit.Stored, axes: Axes) -> None:
    for k, label in enumerate(["exact, from $G^{-1}$", "first order, from $G^{-1}$", "exact, from $I$"]):
        steps, ratios = over_the_bound(stored, k)
        axes.semilogx(steps, ratios.mean(axis=1), ":" if k == 1 else "-", label=label)
    axes.axhline(1, **kit.THEORY)
    axes.set(xlabel="steps", ylabel="loss over the Cramér–Rao bound", ylim=(0, 1.45))


def draw_spectra(stored: kit.Stored, axes: Axes) -> None:
    spectra = stored.load("spectra")
    for name, colour in zip(ALL_METRICS, kit.COLOURS, strict=False):
        lines = axes.loglog(
            spectra["u"], spectra[name][:, :2], color=colour, ls=":" if name == "K-FAC" else "-"
        )
        lines[0].set_label(name)
    axes.set(xlabel="$u$", ylabel="the two least eigenvalues")


def draw_flows(stored: kit.Stored, leaving: Axes, sinking: Axes) -> None:
    for name, colour in zip(ALL_METRICS, kit.COLOURS, strict=False):
        run = fl.load(stored.path(f"{name}_{UNSTABLE}_{DISTANCES[-1]}"))
        t = np.linspace(0, run.end.t, 60)
        leaving.plot(t, [POS.loss(weights) for weights in run.at(t)], color=colour, label=name)
        if name not in METRICS:
            continue
        for k, u in enumerate(DISTANCES):
            run = fl.load(stored.path(f"{name}_{STABLE}_{u}"))
            squares = (run.in_chart("overlap")[:, 0] / u) ** 2
            sinking.plot(run.t / u**2, squares, color=colour, lw=1, label=None if k else name)
        sinking.plot(
            [0, falling_time(name)], [1, 0], **kit.THEORY, label="theory" if name == "K-FAC" else None
        )
    leaving.set(xlabel="$t$", ylabel="loss")
    sinking.set(xlabel="$t/u_0^2$", ylabel="$u^2/u_0^2$")


def draw(stored: kit.Stored) -> list[kit.Plate]:
    (recursion, first), (metrics, second) = kit.panels(1, 3, height=3), kit.panels(1, 3, height=3)
    draw_truncation(stored, first[0])
    draw_definiteness(stored, first[1])
    draw_efficiency(stored, first[2])
    draw_spectra(stored, second[0])
    draw_flows(stored, *second[1:])
    for axes in first + second:
        axes.legend()
    recursion_caption = (
        "(a) The error of one first-order step from G⁻¹. (b) How often the estimate becomes indefinite, "
        "with the weights held at the teacher pos. (c) One neuron with the gain and the rate 1/(t + "
        f"{DELAY}), started at the teacher. An estimate that starts too small hardly lets the weights move."
    )
    metrics_caption = (
        f"On pos. (a) The two least eigenvalues of each metric at z = {UNSTABLE}. (b) Their flows from "
        f"there, with u₀ = {DISTANCES[-1]}, until the loss has halved. (c) From z = {STABLE}, with u₀ = "
        f"{', '.join(map(str, DISTANCES))}."
    )
    return [
        kit.Plate("recursion", recursion, recursion_caption),
        kit.Plate("metrics", metrics, metrics_caption),
    ]


def analyse(stored: kit.Stored) -> kit.Findings:
    misprint, (of_failures, lost) = truncation(stored), definiteness(stored)
    unstable, stable, escapes = flows(stored)
    recursion, metrics = draw(stored)
    inverse = f"The recursion is the inverse of a running average, to first order in ε. {lost}"
    structure = (
        "The block-diagonal and K-FAC metrics keep both null directions of G, but their least eigenvalue "
        f"goes as u² where G's goes as u⁶. {escapes}"
    )
    question = kit.OpenQuestion(
        "Do the adaptive inverse and K-FAC work on a network with hidden units?",
        f"{inverse} {structure}",
        "Networks with more than one hidden layer, where K-FAC also approximates between layers, were not "
        "tried.",
    )
    return kit.Findings(
        answer="The recursion keeps the inverse of a running average, and breaks down if its step is too "
        "large for its first guess. The cheaper metrics leave the unstable part of the plateau "
        "quickly, as the natural gradient does, but neither leaves the stable part.\n\n"
        f"{inverse} {structure}",
        figures=[
            recursion.with_claims(a=misprint.claims, b=of_failures, c=efficiency(stored)),
            metrics.with_claims(a=singular_structure(stored), b=unstable, c=stable),
        ],
        terms=TERMS,
        misprints=[misprint],
        open_questions=[question],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
