"""Views of natural gradient learning away from the singular set.

Each draws on its axes, and returns a sentence and a table. Its source is shown for users to copy, so it may
use nothing but `np`, `fl` and its own arguments.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import flowlab as fl


def steepest_descent(left: Any, right: Any, ratio: float, tilt: float, stretch: float) -> tuple[str, Any]:
    c, s = np.cos(np.radians(tilt)), np.sin(np.radians(tilt))
    rotation = np.array([[c, -s], [s, c]])
    G, point = rotation @ np.diag([ratio, 1]) @ rotation.T, [0, 0]
    model = fl.Model(loss=lambda x: -x[0] - x[1] / 2, metric=lambda x: G)
    chart = fl.Chart(
        "stretched", ["a", "b"], lambda y: [y[0] / stretch, y[1]], lambda x: [x[0] * stretch, x[1]]
    )
    flows = {
        "natural": fl.Natural(defined_in=chart),
        "plain": fl.Plain(),
        "plain, stretched": fl.Plain(defined_in=chart),
    }

    angle, slope = np.linspace(-np.pi, np.pi, 361), model.gradient(point)
    steps = np.array([np.cos(angle), np.sin(angle)])
    steps /= np.sqrt(np.sum(steps * (G @ steps), axis=0))
    best, gains = np.sqrt(slope @ np.linalg.solve(G, slope)), {}
    left.plot(*steps, "0.5", label="steps of length 1")
    right.plot(np.degrees(angle), -slope @ steps, "0.5")
    right.axhline(best, color="k", linestyle="--", linewidth=1, label="theory: √(∇L·G⁻¹∇L)")
    for (name, flow), colour in zip(flows.items(), ("C0", "C1", "C2"), strict=True):
        v = fl.velocity(model, flow, point)
        v /= np.sqrt(v @ G @ v)
        gains[name] = -slope @ v
        left.plot([0, v[0]], [0, v[1]], "o-", color=colour, markevery=[1], label=name)
        right.plot(np.degrees(np.arctan2(v[1], v[0])), gains[name], "o", color=colour)
    left.set(xlabel="first weight", ylabel="second weight", xlim=(-1.6, 1.6), ylim=(-1.2, 1.2))
    right.set(xlabel="direction of the step, in degrees", ylabel="fall of the loss")
    sentence = (
        f"The natural step lowers the loss by {gains['natural']:.4f}, the most that any step of its length "
        f"can, whatever the chart. The plain step gains {gains['plain'] / best:.1%} of that, and "
        f"{gains['plain, stretched'] / best:.1%} if it is taken in the stretched chart."
    )
    return sentence, {"angle": angle, "first": steps[0], "second": steps[1], "fall": -slope @ steps}


def error_covariance(left: Any, right: Any, c: float, w: float) -> tuple[str, Any]:
    model, truth, noise, delay = fl.Perceptron([(1, w)], units=1), np.array([w, 1]), 0.002, 200
    curvatures, directions = np.linalg.eigh(model.fisher(truth))
    middle, rows, table = np.sqrt(curvatures.prod()), np.geomspace(20, 3000, 15), dict[str, Any]()
    for axes, rule, constant, rates in (
        (left, "natural", c, [c, c]),
        (right, "sgd", c / middle, c * curvatures / middle),
    ):
        run = fl.train(
            model,
            rule,
            truth,
            gain=lambda n, k=constant: k / (n + delay),
            steps=3000,
            chains=200,
            noise=noise,
            rows=rows,
        )
        t, errors = run.step[1:] + delay, (run.in_chart("weights")[1:] - truth) @ directions
        ratios = t[:, None] * curvatures * np.mean(errors**2, axis=1) / noise**2
        variance = fl.solve(
            lambda t, V, r: (r * r / t - 2 * r * V) / t,
            (delay, t[-1]),
            [0, 0],
            args=(np.array(rates),),
            rtol=1e-6,
            atol=1e-12,
        )
        theory = t[:, None] * variance.at(t)
        for k, name in enumerate(("flat", "steep")):
            axes.loglog(t - delay, ratios[:, k], "os"[k], label=f"{name} direction")
            axes.loglog(t - delay, theory[:, k], "k--", linewidth=1, label="linear theory" * k)
            table |= {
                "examples": t - delay,
                f"{rule}, {name}": ratios[:, k],
                f"{rule}, {name}, theory": theory[:, k],
            }
        axes.axhline(1, color="0.7", linewidth=1, zorder=0)
        axes.set(
            xlabel="examples",
            ylabel="variance over the Cramér–Rao bound",
            title="plain" if rule == "sgd" else rule,
        )
    sentence = (
        f"G has the condition number {curvatures[1] / curvatures[0]:.1f}. After 3,000 examples the natural "
        f"gradient's variance is {table['natural, flat'][-1]:.2f} and {table['natural, steep'][-1]:.2f} "
        f"times the bound in the two directions, and the plain gradient's {table['sgd, flat'][-1]:.2f} and "
        f"{table['sgd, steep'][-1]:.2f}. All 200 learners start at the teacher, so one that hardly moves "
        "stays below the bound."
    )
    return sentence, table


def stochastic_relaxation(left: Any, right: Any, middle_cost: float, exponent: float) -> tuple[str, Any]:
    costs, start = np.array([0, middle_cost, 1]), [0, np.log(10.0**-exponent - 2)]

    def chances(theta: Any) -> Any:
        odds = np.array([1 + 0 * theta[0], *np.exp(theta)])
        return odds / odds.sum(axis=0)

    model = fl.Model(
        loss=lambda theta: costs @ chances(theta),
        metric=lambda theta: np.diag(p := chances(theta)[1:]) - np.outer(p, p),
    )
    leaves, table, times = (
        fl.Event(lambda t, theta: chances(theta)[2] - 0.5, stop=False),
        dict[str, Any](),
        {},
    )
    for flow, t_end in (("natural", 25), ("plain", 100 * 10.0**-exponent)):
        run = fl.integrate(model, flow, start, t_end, rtol=1e-6, dense=True, events=leaves)
        t = np.union1d(np.geomspace(0.1, t_end, 150).clip(0, t_end), run.t[run.t > 0.1])
        p, times[flow] = chances(run.at(t).T), run.events[0].t
        left.plot(p[0], p[1], linewidth=2.5, label=flow)
        right.semilogx(t, costs @ p, linewidth=2.5, label=flow)
        table |= {f"{flow}: t": t, f"{flow}: p0": p[0], f"{flow}: p1": p[1]}
    t = table["natural: t"]
    theory = chances((start - np.outer(t, costs[1:])).T)
    left.plot(theory[0], theory[1], "k--", linewidth=1, label="theory: p ∝ p(0) exp(−t cost)")
    right.semilogx(t, costs @ theory, "k--", linewidth=1)
    left.plot([0, 1, 0, 0], [0, 0, 1, 0], "0.7", linewidth=1, zorder=0)
    left.set(xlabel="chance of the best outcome", ylabel="chance of the middle one")
    right.set(xlabel="time", ylabel="expected cost")
    a, b = fl.velocity(model, "natural", start)
    sentence = (
        f"The natural flow moves the log-odds at the constant velocity ({a:.2f}, {b:.2f}), which is minus "
        f"the costs. It leaves the worst outcome at t = {times['natural']:.4g}, and the plain flow at t = "
        f"{times['plain']:.4g}."
    )
    return sentence, table


def saturation(left: Any, right: Any, start: float, gain: float) -> tuple[str, Any]:
    unit, w = fl.Perceptron("in", fixed_outputs=[1]), np.geomspace(2, 100, 16)
    slope, G = np.array([[unit.gradient([x])[0], unit.fisher([x])[0, 0]] for x in w]).T
    sizes = {
        "plain": (slope, -2),
        "natural, measured in G": (slope / np.sqrt(G), -0.5),
        "natural, in w": (slope / G, 1),
    }
    for name, (size, power) in sizes.items():
        left.loglog(w, size, "o", label=name)
        left.loglog(
            w, size[-1] * (w / w[-1]) ** power, "k--", linewidth=1, label="powers −2, −½ and 1" * (power == 1)
        )
    left.set(xlabel="weight w", ylabel="size of the mean gradient")

    home = fl.loss_below(unit.loss([2]))
    natural, plain = (fl.integrate(unit, flow, [start], 1e9, events=home) for flow in ("natural", "plain"))
    t, steps = np.linspace(0, natural.end.t, 50), int(4 * natural.end.t / gain) + 1
    online = fl.train(
        unit,
        "natural",
        [start],
        gain=gain,
        steps=steps,
        chains=40,
        noise=1,
        events=[home],
        check_every=1,
        rows=100,
    )
    right.semilogy(
        online.t[:, :10],
        abs(online.in_chart("weights")[:, :10, 0]),
        "C1",
        linewidth=0.6,
        label=["on line", *[""] * 9],
    )
    right.semilogy(t, natural.at(t), "C0", linewidth=2.5, label="natural flow")
    right.semilogy(
        t, 2**0.5 + (start - 2**0.5) * np.exp(-2 * t), "k--", linewidth=1, label="theory for large w"
    )
    right.set(xlabel="time", ylabel="weight |w|", xlim=(0, 2 * t[-1]), ylim=(1, 30 * start))
    sentence = (
        f"From w = {start:g} the natural flow is back at w = 2 at t = {natural.end.t:.4g}, and the plain "
        f"flow at t = {plain.end.t:.4g}. On line, with unit noise, {np.sum(online.end.reason == 'event')} "
        "of 40 natural learners are back within four times as long."
    )
    return sentence, {"w": w} | {name: size for name, (size, _) in sizes.items()}


def adaptive_gain(left: Any, right: Any, alpha: float, noise: float) -> tuple[str, Any]:
    unit, start, first, steps = fl.Perceptron("in", fixed_outputs=[1]), [1.3], 0.02, 10_000

    def averaged(t: Any, y: Any, alpha: Any, floor: Any) -> Any:
        loss, gain = y
        return [gain * (gain * floor - 2 * loss), alpha * gain * (loss + floor - gain)]

    rule = fl.AdaptiveGain(first, alpha=alpha, beta=1)
    run = fl.train(
        unit,
        "natural",
        start,
        gain=rule,
        steps=steps,
        noise=noise,
        chains=40,
        rows=np.geomspace(1, steps, 25),
    )
    step, loss, gain = run.step[1:], run.loss[1:].mean(axis=1), run.gain[1:].mean(axis=1)
    theory = fl.solve(
        averaged, (0, steps), [unit.loss(start), first], args=(alpha, noise**2 / 2), digits=6
    ).at(step)
    for axes, name, sampled, k in ((left, "gain", gain, 1), (right, "loss", loss, 0)):
        axes.loglog(step, sampled, "o", label="mean of 40 learners")
        axes.loglog(step, theory[:, k], "k--", linewidth=1, label="averaged equations")
        axes.set(xlabel="examples", ylabel=name)
    limit = (
        f"Noise makes it stall near σ²/2 = {noise**2 / 2:.3g}"
        if noise
        else f"It tends to {max(1 / 2, 1 / alpha):.3g}/t"
    )
    sentence = (
        f"After {steps:,} examples the gain is {gain[-1]:.3g}, and the averaged equations give "
        f"{theory[-1, 1]:.3g}. {limit}."
    )
    return sentence, {
        "examples": step,
        "gain": gain,
        "loss": loss,
        "averaged gain": theory[:, 1],
        "averaged loss": theory[:, 0],
    }
