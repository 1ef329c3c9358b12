"""The pages on the chapter, by the last part of their addresses."""

from __future__ import annotations

from flowlab.explore.controls import Field, Menu, Slider, read_teacher
from flowlab.explore.page import Page
from flowlab.explore.terms import FISHER, FLOWS, LOSS, OTHER_FLOWS, OVERLAP, TEACHERS
from flowlab.explore.views import covariance, flows, gain, relaxation, saturation, spectrum, steepest

_STEEPEST = Page(
    "Steepest descent",
    "Which step of a given length lowers the loss most?",
    "The loss of two weights has the gradient (−1, −½), and lengths are measured in a metric G. The last "
    "figure follows whole flows, for a coin whose loss is −0.9 ln p − 0.1 ln(1 − p).",
    steepest.steepest_descent,
    {
        "ratio": Slider("Ratio of G's eigenvalues", "6", 1, 30, 0.5),
        "tilt": Slider("Tilt of G, in degrees", "60", -90, 90, 5),
        "stretch": Slider("Stretch of the other chart", "2", 0.2, 5, 0.1),
        "chance": Slider("The coin's first chance p", "0.02", 0.01, 0.5, 0.01),
    },
    {
        **LOSS,
        "G": "The metric: a step a has the length √(a·Ga). For the coin it is the Fisher information.",
        **FLOWS,
        "chart": "A choice of coordinates. The stretched chart multiplies the first weight by the stretch.",
        "p, logit": "The coin's chance of heads, and the coordinate ln(p/(1 − p)).",
    },
)

_COVARIANCE = Page(
    "Error covariance",
    "Is on-line learning as accurate as any estimator can be?",
    "The Gaussian linear model y = ξ·x + ε learns from one example a step, with the gain c/t. The learners "
    f"begin at t = {covariance.FIRST}, with errors that are exactly at the Cramér–Rao bound.",
    covariance.error_covariance,
    {
        "c": Slider("Gain constant c", "1", 0.25, 3, 0.05),
        "ratio": Slider("Ratio of G's eigenvalues", "9", 1, 16, 1),
    },
    {
        "ξ, x, y, ε": "The two weights, the Gaussian input, the label, and noise of variance 1.",
        "G": "The Fisher matrix, which here is the input's covariance. Its eigenvalues have the product 1.",
        "flat, steep": "The directions of G's smaller and larger eigenvalue.",
        "t, c": "The number of examples so far, and the constant in the gain (or learning rate) c/t.",
        "plain, natural": "A step against one example's gradient, or against G⁻¹ times that gradient.",
        "bound": "The Cramér–Rao bound G⁻¹/t: the least covariance of an unbiased estimator from t examples.",
        "exact": "From the recursion that the covariance obeys in this model.",
        "±": "Two standard errors of the simulation.",
    },
)

_RELAXATION = Page(
    "Stochastic relaxation",
    "How long does each flow stay at the worst of three outcomes?",
    "The best outcome costs 0 and the worst 1. A distribution starts almost sure of the worst, and "
    "lowers its "
    "expected cost. It has left that outcome once its chance is below ½.",
    relaxation.stochastic_relaxation,
    {
        "middle_cost": Slider("Cost of the middle outcome", "0.5", 0.05, 0.95, 0.05),
        "exponent": Slider("log₁₀ of the other two chances", "-3", -6, -1, 0.5),
    },
    {
        "p": "The chances of the three outcomes.",
        "log-odds": "The weights that learn: the logarithms of the middle and the worst chance over "
        "the best.",
        "L": "The expected cost. ∇L is its gradient by the log-odds.",
        **FISHER,
        **FLOWS,
    },
)

_SATURATION = Page(
    "Saturation",
    "Does a large weight slow the natural gradient too?",
    "One unit φ(wx) learns the teacher φ(x). With a large w it is almost always at its floor or "
    "ceiling, where "
    "it has no slope. The on-line learners see labels with noise of variance 1.",
    saturation.saturation,
    {
        "start": Slider("First weight w", "16", 3, 64, 1),
        "gain": Slider("On-line gain", "0.02", 0.005, 0.3, 0.005),
    },
    {
        "w, x, φ": "The unit's weight, its input x ~ N(0, 1), and its activation erf(a/√2).",
        **LOSS,
        **FISHER,
        "Ḡ": "The mean square of one example's gradient. It equals G at the teacher, and is larger "
        "elsewhere.",
        **FLOWS,
        "gain": "The factor of each on-line step, or learning rate.",
        "back": "With a loss as low as that at w = 2.",
    },
)

_SPECTRUM = Page(
    "Fisher spectrum",
    "How does the Fisher matrix degenerate as two units come to overlap?",
    "A network of two erf units has four weights. Their distance u shrinks, while z, s and r stay as chosen.",
    spectrum.fisher_spectrum,
    {
        "z": Slider("Asymmetry z", "0.3", -3, 3, 0.1),
        "s": Slider("Mean input weight s", "1", 0.5, 4, 0.1),
        "r": Slider("Total output weight r", "1", 0.5, 10, 0.5),
    },
    {**FISHER, **OVERLAP, "share": "The squared length of a weight's axis, projected on those directions."},
)

_FLOWS = Page(
    "Flows near the overlap",
    "Does the flow escape from the plateau, and how does it end?",
    "The units start almost alike, so that together they act as the best single unit. Its loss is "
    "the plateau. "
    "A flow has escaped once its loss is below that, by however little.",
    flows.flows_near_overlap,
    {
        "model": Menu(
            "Model",
            "two units",
            ["two units", "three units", "mixture"],
            {
                "two units": {"teacher": "pos"},
                "three units": {"teacher": "pos"},
                "mixture": {"teacher": "(0.3, -1), (0.7, 1)", "activation": "erf", "z": "0.3"},
            },
        ),
        "teacher": Field("Teacher", "pos", read_teacher, width=20),
        "activation": Menu(
            "Activation", "erf", ["erf", "tanh", "logistic", "softplus", "gelu", "silu", "relu"]
        ),
        # absh settles by t = 10, and later needs very many steps.
        "flow": Menu("Flow", "natural", ["plain", "natural", "pinv", "absh"], {"absh": {"t_end": "10"}}),
        "damping": Field("Damping", "0"),
        "u": Field("Distance u", "0.01"),
        "z": Field("Asymmetry z", "1.5"),
        "t_end": Field("End time", "1000"),
    },
    {
        "teacher": "What is learnt: in, pos, neg, or units (v, w) such as (10, 0.4), (5, 4). For a "
        "mixture it is "
        "components (share, mean).",
        **TEACHERS,
        **OVERLAP,
        "three units": "u and z are those of the first two. The third starts at s, with a third of "
        "the output.",
        "mixture": "Two normal densities of variance 1 as the units, with means for w and shares for "
        "v. Its loss "
        "is the Kullback–Leibler divergence from the teacher.",
        "L, L₁": "The loss, for a network half the mean squared error, and its value on the plateau.",
        **FISHER,
        **FLOWS,
        **OTHER_FLOWS,
        "damping": "A number that is added to the diagonal of G or of absh's matrix, so that it has "
        "an inverse.",
        "E, p": "Where the plateau attracts the plain flow, the natural flow soon leaves one erf "
        "unit faint. Its "
        "steepness p = w²/(1 + w²) then moves downhill on |E|, which measures how much such a unit "
        "could change "
        "the loss. It escapes at a zero of E, dies at a minimum, and is a step at p = 1 and linear at p = 0. "
        "This is shown for a small u, and a first loss within 1 % of the plateau's.",
    },
)

_GAIN = Page(
    "Adaptive gain",
    "Does a gain that follows the loss fall as 1/t?",
    "The model y = ξx learns from one example a step. After each, its gain η becomes η exp(α(l − "
    "η)), so that "
    "a large loss raises it.",
    gain.adaptive_gain,
    {"alpha": Slider("Rate α", "4", 0.5, 8, 0.5), "noise": Slider("Noise σ", "0.05", 0, 0.3, 0.01)},
    {
        "ξ, x, y": "The weight, which starts at 1.3 and should be 1; the input x ~ N(0, 1); and the label.",
        "t": "The number of examples so far.",
        "η": f"The gain, or learning rate. It starts at {gain.FIRST_GAIN}.",
        "l": "The loss of the latest example: half its squared error.",
        "α": "How quickly the gain adapts. The chapter's second constant, β, is 1 here.",
        "σ": "The standard deviation of the noise on the labels. Even the true weight has the mean "
        "loss σ²/2.",
        "e": "The error ½(ξ − 1)², which is the mean loss less that of the noise.",
        "averaged equations": "de/dt = η(ησ²/2 − 2e) and dη/dt = αη(e + σ²/2 − η).",
    },
)

PAGES = {
    "steepest": _STEEPEST,
    "covariance": _COVARIANCE,
    "relaxation": _RELAXATION,
    "saturation": _SATURATION,
    "spectrum": _SPECTRUM,
    "flows": _FLOWS,
    "gain": _GAIN,
}
