"""Other activations, biases and data.

The chapter treats erf units without biases on Gaussian inputs. Which of its results hold for other networks?

Four results are measured again for other networks. The least eigenvalue of the Fisher matrix G is taken at
two small distances u between the units. The plain flow is started beside the plateau at two asymmetries z,
along the direction that the matrix K makes least stable. It is also followed to t = 10¹² on a teacher of one
unit. The natural flow is started on the stable segment, if there is one.

The last network has tanh units on samples of the teacher. A control adds noise to the labels.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import flowlab as fl
from studies import _kit as kit

# Each network's activation.
NETWORKS = {
    "tanh": "tanh",
    "softplus": "softplus",
    "GELU": "gelu",
    "tanh with biases": "tanh",
    "tanh on samples": "tanh",
}
# Units as (v, w, bias).
TWO_UNITS, ONE_UNIT = [(2, 0.5, 0.2), (1, 2, -0.3)], [(1, 1, 0.2)]
DISTANCES, ASYMMETRIES = np.geomspace(1e-1, 1e-7, 7), (0.5, 1.5)
LATE, NOISE = 1e12, 0.01

TERMS = (
    *kit.terms.PERCEPTRON,
    kit.Term(
        "tanh, softplus and GELU",
        r"Other activation functions in place of $\varphi$. Softplus is $\ln(1 + e^a)$. GELU is $a$ times "
        "the standard normal distribution function of $a$.",
        ["tanh", "softplus", "GELU"],
    ),
    kit.Term(
        "Bias",
        "A constant that is added to a unit's input $wx$. With biases $u$ is a vector and $K$ a matrix, "
        "which is indefinite if its eigenvalues differ in sign.",
        ["bias", "biases"],
    ),
)


def model_of(
    name: str, units: Sequence[tuple[float, float, float]], x: np.ndarray, noise: float | np.ndarray = 0
) -> fl.Perceptron:
    if name.endswith("samples"):
        return fl.Perceptron(
            data=(x, sum(v * np.tanh(w * x) for v, w, _ in units) + noise), activation=NETWORKS[name]
        )
    has_bias = name.endswith("biases")
    return fl.Perceptron(
        [(v, [w, b] if has_bias else w) for v, w, b in units], activation=NETWORKS[name], bias=has_bias
    )


def distance(run: fl.Trajectory, t: float | np.ndarray) -> np.ndarray:
    """The length of u at the times t."""
    coordinates = run.at(t, "overlap")
    return np.linalg.norm(coordinates[..., : coordinates.shape[-1] // 2 - 1], axis=-1)


def compute(out: kit.Output) -> None:
    x = out.rng("inputs").normal(size=out.choose(quick=20, full=200))
    names = out.choose(quick=["tanh", "tanh on samples"], full=[*NETWORKS])
    out.save("networks", index=[[*NETWORKS].index(name) for name in names])
    for name in names:
        model, label = model_of(name, TWO_UNITS, x), name.replace(" ", "_")
        sizes, directions = np.linalg.eigh(model.plateau().K)
        along = np.squeeze(np.ones(model.inputs))
        least = [model.spectrum(model.near_overlap(u * along, 0.5))[0] for u in DISTANCES]
        growth, predicted = [], []
        for z in ASYMMETRIES:
            k = np.argmax((1 - z * z) * sizes)
            start = model.near_overlap(np.squeeze(1e-6 * directions[:, k]), z)
            run = fl.integrate(model, "plain", start, 0.5 / abs(sizes[k]), rtol=1e-8)
            growth.append(np.log(distance(run, run.t[-1]) / distance(run, 0)))
            predicted.append((1 - z * z) * sizes[k])
            if predicted[-1] < 0:
                start = model.near_overlap(np.squeeze(0.05 * directions[:, k]), z)
                fl.integrate(model, "natural", start, 10, rtol=1e-6).save(out.path(f"{label}_natural"))
        out.save(label, least=least, growth=growth, predicted=predicted, K=sizes)
        slow = model_of(name, ONE_UNIT, x)
        fl.integrate(slow, "plain", slow.near_overlap(0.1 * along, 0.3), LATE, rtol=1e-8).save(
            out.path(f"{label}_slow")
        )
    noisy = model_of("tanh on samples", ONE_UNIT, x, NOISE * out.rng("noise").normal(size=len(x)))
    z = 1.5 if noisy.plateau().K[0, 0] > 0 else 0.3
    merged = fl.Event(lambda t, y: y[0] - 1e-12, chart="overlap")
    fl.integrate(noisy, "plain", noisy.near_overlap(0.01, z), LATE, rtol=1e-8, events=merged).save(
        out.path("noisy")
    )


def exponent(run: fl.Trajectory) -> float:
    t = run.t[-1] * np.array([0.1, 1])
    return float(kit.last_slope(t, distance(run, t)))


def analyse(stored: kit.Stored) -> kit.Findings:
    names = [[*NETWORKS][k] for k in stored.load("networks")["index"]]
    tables = {name: stored.load(name.replace(" ", "_")) for name in names}
    slow = {name: fl.load(stored.path(f"{name.replace(' ', '_')}_slow")) for name in names}
    natural = {
        name: fl.load(stored.path(f"{name.replace(' ', '_')}_natural"))
        for name in names
        if min(tables[name]["predicted"]) < 0
    }
    noisy = fl.load(stored.path("noisy"))
    of_fisher, of_merging, of_stability = [], [], []
    for name, table in tables.items():
        # The next terms are of relative size u, and of size t^(−1/2) over a rate of order 10⁻⁴.
        power = kit.last_slope(DISTANCES, table["least"])
        of_fisher.append(kit.close(f"{name}: the power of u in G's least eigenvalue", 6, power, rtol=1e-4))
        of_merging.append(kit.close(f"{name}: the power of t in u", -0.5, exponent(slow[name]), rtol=1e-3))
        for z, predicted, growth in zip(ASYMMETRIES, table["predicted"], table["growth"], strict=True):
            of_stability.append(
                kit.equal(f"{name}: under the plain flow u grows at z = {z}", predicted > 0, growth > 0)
            )
    of_merging.append(
        kit.close("noisy labels: the power of t in u", -0.5, exponent(noisy), rtol=0.1, expected=False)
    )

    ends = "; ".join(f"{name}, {outcome(run)}" for name, run in natural.items())
    unstable = " and ".join(name for name in names if name not in natural)
    return kit.Findings(
        answer="Most of them. How the Fisher matrix degenerates, which starts are stable and how slowly a "
        "spare unit merges are the same for every smooth network tried. How the natural flow ends "
        "is not.\n\n"
        "The results that rest only on smoothness carry over. G degenerates as u⁶, the sign of "
        "(1 − z²)K decides stability, and a spare unit merges as $t^{-1/2}$. Noise in the labels ends that "
        "slow law, because it makes K differ from zero. How the natural flow ends depends on the network. "
        f"From the stable segment: {ends}."
        + f" For {unstable}, K is indefinite and no segment is stable."
        * bool(unstable),
        figures=[
            draw(tables, slow, noisy, natural).with_claims(a=of_fisher, b=of_merging, not_drawn=of_stability)
        ],
        terms=TERMS,
    )


def outcome(run: fl.Trajectory) -> str:
    side = "below" if run.excess_loss.min() < 0 else "above"
    end = "no end" if run.end.reason == "reached" else f"a {run.end.reason.replace('_', ' ')}"
    return f"{end}, {side} the plateau"


def draw(
    tables: dict[str, kit.Table],
    slow: dict[str, fl.Trajectory],
    noisy: fl.Trajectory,
    natural: dict[str, fl.Trajectory],
) -> kit.Plate:
    figure, (fisher, merging, losses) = kit.panels(1, 3, height=3.1)
    for (name, table), colour in zip(tables.items(), kit.COLOURS, strict=False):
        fisher.loglog(DISTANCES, table["least"], "o-", c=colour, label=name)
        t = np.geomspace(1, LATE, 100)
        merging.loglog(t, distance(slow[name], t), c=colour)
        if run := natural.get(name):
            losses.plot(run.t / run.t[-1], run.excess_loss / run.excess_loss[0], c=colour)
    t = np.geomspace(1, noisy.t[-1], 200)
    merging.loglog(t, distance(noisy, t), c="0.5", label="noisy labels")
    merging.plot([1e6, LATE], [1, 1e-3], **kit.THEORY, label="$t^{-1/2}$")
    fisher.plot(DISTANCES, DISTANCES**6, **kit.THEORY, label="$u^6$")
    fisher.set(xlabel="distance $u$", ylabel="least eigenvalue of $G$")
    merging.set(xlabel="time $t$", ylabel="distance $u$", ylim=(1e-7, 2))
    losses.set(xlabel="time, as a part of the run", ylabel="$L - L_1$, over its first value")
    losses.set(ylim=(-0.2, 1.05))
    fisher.legend()
    merging.legend()
    caption = (
        "(a) The Fisher matrix near the overlap set. (b) The plain flow on a teacher of one unit. "
        "(c) The natural flow from the stable segment. The plateau is at zero."
    )
    return kit.Plate("activations", figure, caption)


if __name__ == "__main__":
    kit.run_script(__file__)
