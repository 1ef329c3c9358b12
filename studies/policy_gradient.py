r"""The natural policy gradient.

Is the natural gradient of the reward the weight vector of a compatible critic, and does the printed recursion
find it?

A random decision process has five states x, three actions u and the discount γ = 0.8. The policy π is a
softmax of three random features, or of a table. The gradient ∇J of the expected reward comes from
differentiating the solved Bellman equation, so it does not rest on the policy gradient theorem. The critic w
is the least-squares fit of the action values Q on the scores a = ∇ log π.

The recursions draw independent states, each as often as the policy visits it, with discounting. They take the
temporal difference δ from the exact values, and use the gain α = c/(t + t₀). Here 1/c is the least eigenvalue
of $\langle aa^T\rangle$, and the delay t₀ keeps the first steps from overshooting.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_continuous_lyapunov

from studies import _kit as kit

STATES, ACTIONS, FEATURES, DISCOUNT = 5, 3, 3, 0.8
ROUNDING = 1e-11  # float64, through linear systems whose condition numbers stay below 10⁴

TERMS = (
    *kit.terms.GENERAL,
    kit.Term(
        "Compatible critic",
        r"A linear estimate $w \cdot a$ of how good an action is. Its features $a$ are the policy's scores: "
        "the gradients of the action's log probability.",
        ["critic"],
    ),
    kit.Term(
        "Action value $Q(x, u)$",
        "The expected discounted reward after the action $u$ is taken in the state $x$.",
        ["action value", "Q"],
    ),
    kit.Term(
        r"Temporal difference $\delta$",
        "One step's reward, plus the discounted value of the next state, less the value of this one.",
        ["temporal difference", "δ"],
    ),
    kit.Term(
        "Softmax",
        "A policy whose probabilities are proportional to the exponentials of the actions' preferences. In "
        "a table, or tabular policy, each preference is a weight.",
    ),
)


@dataclass(frozen=True)
class Process:
    """A decision process under one policy. Tables are indexed by state, action, and next state or feature."""

    start: np.ndarray
    transition: np.ndarray
    reward: np.ndarray
    features: np.ndarray
    theta: np.ndarray

    def policy(self) -> np.ndarray:
        weights = np.exp(self.features @ self.theta)
        return weights / weights.sum(axis=1, keepdims=True)

    def resolvent(self) -> np.ndarray:
        moves = np.einsum("xu,xuy->xy", self.policy(), self.transition)
        return np.linalg.inv(np.eye(STATES) - DISCOUNT * moves)

    def values(self) -> np.ndarray:
        return self.resolvent() @ (self.policy() * self.reward).sum(axis=1)

    def action_values(self) -> np.ndarray:
        return self.reward + DISCOUNT * self.transition @ self.values()

    def visits(self) -> np.ndarray:
        """The discounted weight of each state and action. It sums to 1/(1 − γ)."""
        return (self.start @ self.resolvent())[:, None] * self.policy()

    def scores(self) -> np.ndarray:
        return self.features - np.einsum("xu,xuk->xk", self.policy(), self.features)[:, None]

    def gradient(self) -> np.ndarray:
        nudged = (replace(self, theta=self.theta + 1e-30j * unit) for unit in np.eye(len(self.theta)))
        return np.array([(self.start @ process.values()).imag / 1e-30 for process in nudged])

    def fisher(self) -> np.ndarray:
        return np.einsum("xu,xuk,xul->kl", self.visits(), self.scores(), self.scores())

    def critic(self) -> np.ndarray:
        root = np.sqrt(self.visits())
        design = (root[..., None] * self.scores()).reshape(root.size, -1)
        return np.linalg.lstsq(design, (root * self.action_values()).ravel())[0]


def learn(process: Process, runs: int, steps: int, rng: np.random.Generator) -> dict[str, np.ndarray | float]:
    """Both recursions on the same samples, and the limit of (t + t₀) E|w − G⁻¹∇J|² for the corrected one."""
    chance = ((1 - DISCOUNT) * process.visits()[..., None] * process.transition).ravel()
    x, u, following = np.indices((STATES, ACTIONS, STATES)).reshape(3, -1)
    delta = process.reward[x, u] + DISCOUNT * process.values()[following] - process.values()[x]
    score = process.scores()[x, u]
    mean_score = np.einsum("xu,xuk->xk", process.policy(), process.scores())[x]

    curvature = (1 - DISCOUNT) * process.fisher()
    gain = 1 / np.linalg.eigvalsh(curvature)[0]
    delay = gain * np.max(np.sum(score**2, axis=1))  # so that no step overshoots
    noise = (delta - score @ process.critic())[:, None] * score
    drift = gain * curvature - np.eye(FEATURES) / 2
    spread = np.trace(solve_continuous_lyapunov(drift, gain**2 * (chance * noise.T) @ noise))

    times = np.unique(np.geomspace(1, steps, 60).round().astype(int))
    printed, corrected, undamped = np.zeros((3, runs, FEATURES))
    history = []
    for t in range(1, steps + 1):
        i, rate = rng.choice(len(chance), runs, p=chance), gain / (t + delay)
        printed += rate * delta[i, None] * mean_score[i]
        corrected += rate * (delta[i] - np.vecdot(score[i], corrected))[:, None] * score[i]
        undamped += delta[i, None] * score[i] / steps
        if t in times:
            history.append([printed.copy(), corrected.copy()])
    printed, corrected = np.swapaxes(history, 0, 1)
    results = {"printed": printed, "corrected": corrected, "undamped": undamped / (1 - DISCOUNT)}
    return {"t": times, "delay": delay, "spread": spread, **results}


def compute(out: kit.Output) -> None:
    rng = out.rng("process")
    process = Process(
        start=np.full(STATES, 1 / STATES),
        transition=rng.dirichlet(np.ones(STATES), (STATES, ACTIONS)),
        reward=rng.standard_normal((STATES, ACTIONS)),
        features=rng.standard_normal((STATES, ACTIONS, FEATURES)),
        theta=0.3 * rng.standard_normal(FEATURES),
    )
    out.save("features", gradient=process.gradient(), fisher=process.fisher(), critic=process.critic())

    # One logit for each state and action, but for action 0, whose logit is zero.
    table = np.eye(STATES * ACTIONS).reshape(STATES, ACTIONS, STATES, ACTIONS)[..., 1:]
    table = table.reshape(STATES, ACTIONS, -1)
    spread_start = replace(process, features=table, theta=0.5 * rng.standard_normal(table.shape[-1]))
    starts = spread_start, replace(spread_start, start=np.eye(STATES)[0])
    q = spread_start.action_values()
    out.save(
        "table",
        advantage=(q[:, 1:] - q[:, :1]).ravel(),
        plain=[case.gradient() for case in starts],
        natural=[np.linalg.solve(case.fisher(), case.gradient()) for case in starts],
    )
    runs, steps = out.choose(quick=(800, 20_000), full=(1600, 50_000))
    out.save("learning", **learn(process, runs, steps, out.rng("samples")))


def draw(table: kit.Table, learning: kit.Table, squares: dict[str, np.ndarray]) -> kit.Plate:
    clock, spread = learning["t"] + learning["delay"], learning["spread"]
    figure, (tabular, errors) = kit.panels(1, 2, height=3.1)
    for i, (start, marker) in enumerate((("uniform start", "o"), ("one starting state", "x"))):
        for kind, colour in (("natural", kit.COLOURS[0]), ("plain", kit.COLOURS[1])):
            label = f"{kind}, {start}"
            tabular.plot(table["advantage"], table[kind][i], marker, c=colour, mfc="none", ms=6, label=label)
    tabular.axline((0, 0), slope=1, **kit.THEORY)
    tabular.set(xlabel="$Q(x, u) - Q(x, 0)$", ylabel="component of the gradient")
    for rule in ("corrected", "printed"):
        errors.loglog(learning["t"], squares[rule].mean(axis=1), label=rule)
    errors.loglog(learning["t"], spread / clock, **kit.THEORY, label="linear theory, late times")
    errors.set(xlabel="samples $t$", ylabel=r"mean of $|w - G^{-1}\nabla J|^2$")
    tabular.legend()
    errors.legend()
    caption = (
        "(a) For a tabular softmax the natural gradient is a difference of action values, wherever the "
        "process starts. (b) The critic's error under the two recursions."
    )
    return kit.Plate("critic", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    exact, table, learning = (stored.load(name) for name in ("features", "table", "learning"))
    gradient = exact["gradient"]
    natural = np.linalg.solve(exact["fisher"], gradient)
    mismatch = np.linalg.norm(exact["fisher"] @ exact["critic"] - gradient) / np.linalg.norm(gradient)
    table_gaps = np.abs(table["natural"] - table["advantage"]).max(axis=1)

    clock, delay, spread = learning["t"] + learning["delay"], learning["delay"], learning["spread"]
    squares = {rule: np.sum((learning[rule] - natural) ** 2, axis=2) for rule in ("printed", "corrected")}
    memory = delay / clock[-1]  # at most this share of the starting error is left in the mean

    def progress(rule: str) -> kit.Estimate:
        return kit.sample_mean(learning[rule][-1] @ natural / (natural @ natural))

    name = "the learned w along G⁻¹∇J, as a share of it"
    misprint = kit.Misprint(
        "(12.55)–(12.56)",
        r"$w \leftarrow w + \alpha\delta\,a(x)$, with $a(x)$ the mean score, which is zero",
        r"$w \leftarrow w + \alpha(\delta - a\cdot w)\,a$, with $a$ the sampled action's score",
        kit.within_errors(f"{name}, as printed", 1, progress("printed"), bias=memory, expected=False),
        kit.within_errors(name, 1, progress("corrected"), bias=memory, rival=0, resolution=0.1),
    )
    moved = np.abs(learning["printed"]).max()
    of_features = kit.at_most("random features: the relative error of Gw = ∇J", ROUNDING, mismatch)
    of_table = [
        kit.at_most("table, uniform start: G⁻¹∇J against Q(x, u) − Q(x, 0)", ROUNDING, table_gaps[0]),
        kit.at_most("table, one starting state: G⁻¹∇J against Q(x, u) − Q(x, 0)", ROUNDING, table_gaps[1]),
    ]
    of_learning = [
        *misprint.claims,
        kit.at_most("printed recursion: the farthest that w moves", ROUNDING, moved),
        kit.within_errors(
            "corrected recursion: (t + t₀) × mean square error",
            spread,
            kit.sample_mean(clock[-1] * squares["corrected"][-1]),
            bias=memory * (spread + delay * natural @ natural),
            resolution=spread / 3,
        ),
        kit.within_errors(
            "without the term −a·w: mean update along (1 − γ)∇J, as a share of it",
            1,
            kit.sample_mean(learning["undamped"] @ gradient / (gradient @ gradient)),
            resolution=0.1,
        ),
    ]

    left = np.sqrt(squares["corrected"][-1].mean() / (natural @ natural))
    return kit.Findings(
        answer="Yes: the weights of the best linear critic are the natural gradient of the reward. The "
        "recursion as printed never moves, and a small correction makes it converge to them.\n\n"
        f"∇J = Gw holds to {kit.rounded_up(mismatch)}, "
        "and for a tabular policy w is Q(x, u) − Q(x, 0). The "
        f"printed recursion multiplies by the mean score, which is zero: in {learning['t'][-1]:,} samples w "
        f"moves by {moved:.0e}. The corrected one comes within {kit.rounded_up(left, '.1%')} "
        "of the natural gradient, and its "
        "square error falls as 1/t.",
        figures=[
            draw(table, learning, squares).with_claims(a=of_table, b=of_learning, not_drawn=[of_features])
        ],
        terms=TERMS,
        misprints=[misprint],
    )


if __name__ == "__main__":
    kit.run_script(__file__)
