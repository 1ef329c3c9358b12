"""The error of on-line learning in the Gaussian linear model, against the Cramér–Rao bound.

The weights are taken along G's eigenvectors, so G and the error's covariance are diagonal. `rates` is the
diagonal of cPG, where P is G⁻¹ for the natural gradient and I for the plain one. Errors are measured in
units of G^(−½).
"""

import numpy as np

from flowlab.explore.views.drawing import BLUE, GREEN, GREY, ORANGE, PINK, View, axes, curve, dashed, points

FIRST, LAST, LEARNERS = 50, 2000, 400


def exact_ratios(rates: np.ndarray) -> np.ndarray:
    """The variances over their bound, for t from FIRST to LAST. The last axis is the direction."""
    variance, rows = np.full(rates.shape, 1 / FIRST), [np.ones(rates.shape)]
    for t in range(FIRST + 1, LAST + 1):
        # Isserlis' theorem gives the fourth moments of the input.
        gain, total = rates / t, variance.sum(axis=-1, keepdims=True)
        variance = (1 - 2 * gain) * variance + gain**2 * (2 * variance + total + 1)
        rows.append(t * variance)
    return np.array(rows)


def sampled_ratios(rates: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those ratios at `times` among learners on random examples, and their standard errors."""
    random = np.random.default_rng(0)
    error, squares = random.standard_normal((2, LEARNERS)) / np.sqrt(FIRST), []
    for t in range(FIRST + 1, LAST + 1):
        *x, noise = random.standard_normal((3, LEARNERS))
        error -= rates[:, None] / t * x * (np.sum(error * x, axis=0) - noise)
        if t in times:
            squares.append(t * error**2)
    return np.mean(squares, axis=-1), np.std(squares, axis=-1, ddof=1) / np.sqrt(LEARNERS)


def error_covariance(c: float, ratio: float) -> View:
    curvatures, t = np.array([ratio**-0.5, ratio**0.5]), np.arange(FIRST, LAST + 1)
    times, constants = np.geomspace(1.3 * FIRST, LAST, 9).round(), np.linspace(0.25, 3, 56)
    rows = np.geomspace(FIRST, LAST, 100).round().astype(int) - FIRST
    height = "variance over the bound"
    overview = axes(f"The worse direction after {LAST:,} examples", "gain constant c", height, log="y")
    figures, ends = [overview], {}
    for rule, scales, colour in (("natural", np.ones(2), BLUE), ("plain", curvatures, ORANGE)):
        exact, (sampled, errors) = exact_ratios(c * scales), sampled_ratios(c * scales, times)
        ends[rule] = exact[-1], sampled[-1], errors[-1]
        plot = axes(f"The {rule} gradient at c = {c:g}", "examples t", height, log="xy")
        for k, (direction, shade) in enumerate((("flat", PINK), ("steep", GREEN))):
            curve(plot, f"{direction} direction: exact", t[rows], exact[rows, k], shade)
            label, y, error = f"{direction}: sampled, ± 2 standard errors", sampled[:, k], errors[:, k]
            marks = points(plot, label, times, y, shade, low=y - 2 * error, high=y + 2 * error)
            bars = plot.segment("x", "low", "x", "high", source=marks.data_source, color=shade)
            bars.name = f"{direction}: error bars"
        dashed(plot, "Cramér–Rao bound", [FIRST, LAST], 1, GREY)
        figures.append(plot)
        curve(overview, rule, constants, exact_ratios(np.outer(constants, scales))[-1].max(axis=1), colour)
        points(overview, rule, c, exact[-1].max(), colour)
    converging = constants[constants > 0.52]
    dashed(overview, "natural, as t → ∞: c²/(2c − 1)", converging, converging**2 / (2 * converging - 1))
    dashed(overview, "Cramér–Rao bound", [0.25, 3], 1, GREY)

    (natural, sampled, errors), (plain, _, _) = ends.values()
    verdict = "Yes, with the natural gradient" if c == 1 else f"Not with c = {c:g}, but only with c = 1"
    limit = f"tends to c²/(2c − 1) = {c * c / (2 * c - 1):.4f}" if c > 0.5 else "grows for ever, since c ≤ ½"
    paragraphs = [
        f"{verdict}: after {LAST:,} examples the natural gradient's variance is {natural[0]:.4f} times the "
        f"bound in both directions.",
        f"That factor {limit}. Among {LEARNERS} simulated learners it is "
        f"{sampled[0]:.2f} ± {2 * errors[0]:.2f} in the flat direction, and {sampled[1]:.2f} ± "
        f"{2 * errors[1]:.2f} in the steep one.",
        f"The plain gradient's factors are {plain[0]:.4f} and {plain[1]:.4f}. "
        + ("Here G = I, so the two rules are the same." if ratio == 1 else "No c brings both to 1."),
    ]
    return View(paragraphs, figures)
