r"""Stochastic relaxation.

Is the natural gradient of an expected cost a constant, and how long does each flow stay at a wrong vertex?

Three outcomes cost f = (0, ½, 1), and have the probabilities p = (p₀, p₁, p₂). The weights are $\theta_j =
\ln(p_j/p_0)$, the loss is the expected cost, and the metric is the outcomes' covariance. A run starts at p =
(ε, ε, 1 − 2ε), and has left the worst vertex when p₂ = ½.

The natural flow is p ∝ p(0) exp(−tf), so that time solves a quadratic. Near the vertex the plain flow is
dp₀/dt = p₀(p₀ + p₁/2), dp₁/dt = p₁(p₀ + p₁), which is solved in p₁/p₀ and blows up at (1 + e⁻²)/(2ε).
"""

from __future__ import annotations

import numpy as np
from scipy.special import softmax

import flowlab as fl
from studies import _kit as kit

DIGITS = 10
ROUNDING = 1e-14  # a few float64 operations on numbers of order one
COSTS, SHOWN = np.array([0, 0.5, 1]), 1e-3
FLOWS, DURATIONS = ("plain", "natural"), (1e6, 40)

TERMS = (
    *kit.terms.GENERAL,
    kit.Term(
        "Stochastic relaxation",
        "Minimising a cost over a few outcomes by minimising its expected value over their probabilities.",
    ),
    kit.Term(
        "Vertex",
        "A distribution that is certain of one outcome. It is a corner of the simplex, the triangle of all "
        "distributions.",
    ),
    kit.Term(
        "Log loss",
        "The expected negative log likelihood, here of data with the frequencies 0.2, 0.3 and 0.5.",
    ),
)


def chances(theta: np.ndarray) -> np.ndarray:
    odds = np.array([1, *np.exp(theta)])
    return odds / odds.sum()


def covariance(theta: np.ndarray) -> np.ndarray:
    p = chances(theta)[1:]
    return np.diag(p) - np.outer(p, p)


RELAXED = fl.Model(lambda theta: chances(theta) @ COSTS, covariance, name="expected cost")
LIKELIHOOD = fl.Model(lambda theta: -np.log(chances(theta)) @ [0.2, 0.3, 0.5], covariance, name="log loss")


def near_worst(epsilon: float) -> list[float]:
    return [0, np.log(1 / epsilon - 2)]


def compute(out: kit.Output) -> None:
    # The odds run to exp(±60), far past the point where float64 finds G singular.
    points = out.rng("points").uniform(-60, 60, (out.choose(quick=10, full=100), 2))
    out.save("velocity", theta=points, natural=[fl.velocity(RELAXED, "natural", theta) for theta in points])

    epsilon = 10.0 ** -np.array(out.choose(quick=[2, 4, 6], full=[1, 2, 3, 4, 5, 6, 7, 8, 9]))
    out.save("starts", epsilon=epsilon)
    left = fl.Event(lambda t, theta: chances(theta)[2] - 0.5)
    for flow, duration in zip(FLOWS, DURATIONS, strict=True):
        fl.integrate(RELAXED, flow, near_worst(SHOWN), duration, digits=DIGITS).save(out.path(flow))
        for k, size in enumerate(epsilon):
            run = fl.integrate(RELAXED, flow, near_worst(size), 10 / size, digits=DIGITS, events=left)
            run.save(out.path(f"{flow}_{k}"))

    def curvatures(model: fl.Model, theta: list[float]) -> np.ndarray:
        return np.sort(np.linalg.eigvals(np.linalg.solve(model.fisher(theta), model.hessian(theta))).real)

    near_best = [-20.0, -21.0]
    out.save(
        "curvatures",
        distance=np.exp(near_best).sum(),
        best=curvatures(RELAXED, near_best),
        worst=curvatures(RELAXED, near_worst(SHOWN)),
        likelihood=[curvatures(LIKELIHOOD, theta) for theta in points / 60],
    )


def natural_time(epsilon: np.ndarray) -> np.ndarray:
    return 2 * np.log((np.sqrt(4 / epsilon - 7) - 1) / 2)


def plain_time(epsilon: np.ndarray) -> np.ndarray:
    return (1 + np.exp(-2)) / (2 * epsilon)


def gauss_newton(stored: kit.Stored) -> tuple[list[kit.Claim], kit.OpenQuestion]:
    found = stored.load("curvatures")
    best, worst, gap = found["best"], found["worst"], abs(found["likelihood"] - 1).max()
    name = "expected cost, near the best vertex: eigenvalue of G⁻¹H"
    claims = [
        kit.at_most("log loss: farthest eigenvalue of G⁻¹H from 1", ROUNDING, gap),
        kit.close(f"{name}, against f₁ − f₀", COSTS[1], best[0], atol=2 * found["distance"]),
        kit.close(f"{name}, against f₂ − f₀", COSTS[2], best[1], atol=2 * found["distance"]),
        kit.at_most("expected cost, near the worst vertex: largest eigenvalue of G⁻¹H", 0, worst[1]),
    ]
    return claims, kit.OpenQuestion(
        "Is the natural gradient a Gauss–Newton method for a general loss?",
        f"No. On one family and one metric, the log loss has H = G at every θ (to {kit.rounded_up(gap)}), "
        "but the expected cost does not, even at its optimum: there the eigenvalues of G⁻¹H are "
        "the cost gaps, "
        f"{best[0]:.3f} and {best[1]:.3f}. Near the worst vertex they are {worst[0]:.2f} and {worst[1]:.2f}, "
        "so Newton's method would climb where the natural flow descends.",
        "Independent component analysis, the book's other example, was not tried.",
    )


def distribution(theta: np.ndarray) -> np.ndarray:
    return softmax(np.pad(theta, ((0, 0), (1, 0))), axis=1)


def reweighted(t: np.ndarray) -> np.ndarray:
    return softmax(np.log([SHOWN, SHOWN, 1 - 2 * SHOWN]) - np.outer(t, COSTS), axis=1)


def draw(runs: dict[str, fl.Trajectory], epsilon: np.ndarray, times: dict[str, np.ndarray]) -> kit.Plate:
    figure, (simplex, losses, waits) = kit.panels(1, 3)
    corners = np.array([[0, 0], [0.5, np.sqrt(0.75)], [1, 0]])
    simplex.fill(*corners.T, color="0.95", edgecolor="0.7", linewidth=0.7)
    for flow, run in runs.items():
        t = np.union1d(np.geomspace(0.1, run.t[-1], 300), run.t[run.t > 0.1])
        p = distribution(run.at(t))
        simplex.plot(*(p @ corners).T, linewidth=2.2, label=flow)
        losses.semilogx(t, p @ COSTS, linewidth=2.2, label=flow)
        waits.loglog(epsilon, times[flow], "o", label=flow)
    t = np.geomspace(0.1, runs["natural"].t[-1], 300)
    simplex.plot(*(reweighted(t) @ corners).T, **kit.THEORY, label="$p(0)\\,e^{-tf}$")
    labels = "best, $f_0 = 0$", "$f_1 = 1/2$", "start, $f_2 = 1$"
    for corner, label, lift in zip(corners, labels, (-0.08, 0.03, -0.08), strict=True):
        simplex.text(corner[0], corner[1] + lift, label, ha="center")
    simplex.set(aspect="equal", xlim=(-0.2, 1.2), ylim=(-0.12, 1))
    simplex.set_axis_off()
    losses.plot(t, reweighted(t) @ COSTS, **kit.THEORY, label="$p(0)\\,e^{-tf}$")
    losses.set(xlabel="time $t$", ylabel="expected cost")
    sizes = np.geomspace(epsilon[0], epsilon[-1])
    waits.plot(sizes, plain_time(sizes), **kit.THEORY, label="theory")
    waits.plot(sizes, natural_time(sizes), **kit.THEORY)
    waits.set(xlabel=r"chance $\varepsilon$ of each better outcome", ylabel="time to leave the worst vertex")
    for axes in figure.axes:
        axes.legend(loc="upper right")
    caption = (
        f"(a) The two flows on the simplex of distributions, from ε = {SHOWN:g}. (b) Their expected costs. "
        "(c) The time to leave goes as 1/ε for the plain flow, and as ln(1/ε) for the natural one."
    )
    return kit.Plate("relaxation", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    velocity, epsilon = stored.load("velocity")["natural"], stored.load("starts")["epsilon"]
    runs = {flow: fl.load(stored.path(flow)) for flow in FLOWS}
    times = {
        flow: np.array([fl.load(stored.path(f"{flow}_{k}")).end.t for k in range(len(epsilon))])
        for flow in FLOWS
    }

    natural, drift = runs["natural"], abs(velocity + COSTS[1:]).max()
    farthest = abs(near_worst(SHOWN) - DURATIONS[1] * COSTS[1:]).max()  # of the weights, by the closed form
    curvature_claims, question = gauss_newton(stored)
    of_velocity = kit.at_most(
        "farthest G⁻¹∇L from (f₁ − f₀, f₂ − f₀), at random θ from −60 to 60", ROUNDING, drift
    )
    of_path = [
        kit.at_most(
            "natural flow: largest relative error of p against p(0) exp(−tf)",
            2 * 10**-DIGITS * farthest,  # ln p is a difference of two weights
            abs(distribution(natural.y) / reweighted(natural.t) - 1).max(),
        ),
    ]
    of_times = [
        kit.at_most(
            "natural flow: largest relative error of the times to leave",
            10**-DIGITS,
            abs(times["natural"] / natural_time(epsilon) - 1).max(),
        ),
        # Each of the two rates is off by a share of about 2(1 − p₂), and ∫(1 − p₂) dt is about ln(1/ε).
        kit.close(
            f"plain flow: time to leave, from ε = {epsilon[-1]:.0e}",
            plain_time(epsilon[-1]),
            times["plain"][-1],
            atol=4 * np.log(1 / epsilon[-1]),
        ),
    ]

    return kit.Findings(
        answer="Yes: the natural gradient is the same everywhere, so it soon gives up a bad outcome of "
        "which it was nearly certain. The plain gradient stays there exponentially longer.\n\n"
        f"The natural gradient is the constant vector of cost gaps, even at odds of exp(±60), so its "
        f"flow is exponential reweighting. From ε = {epsilon[-1]:.0e} it leaves the worst vertex at t = "
        f"{times['natural'][-1]:.1f}, about ln(1/ε). The plain flow takes {times['plain'][-1]:.3g}, which is "
        f"{times['plain'][-1] * epsilon[-1]:.4f}/ε.",
        figures=[
            draw(runs, epsilon, times).with_claims(
                ab=of_path, c=of_times, not_drawn=[of_velocity, *curvature_claims]
            )
        ],
        terms=TERMS,
        open_questions=[question],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
