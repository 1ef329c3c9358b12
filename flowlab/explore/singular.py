"""Views of the perceptron near its overlap set, and of a user's file. They keep the rules of `learning`."""

from __future__ import annotations

from typing import Any

import numpy as np

import flowlab as fl


def fisher_spectrum(left: Any, right: Any, z: float, s: float) -> tuple[str, Any]:
    model, u = fl.Perceptron("in"), np.geomspace(1e-4, 1, 9)
    if abs(z) == 1:
        raise fl.InputError(
            f"z is {z:g}, where one unit has no output and G is singular at every u; expected another z"
        )
    spectra = np.array([model.spectrum(model.near_overlap(x, z, s, 1)) for x in u])
    powers = np.diff(np.log(spectra), axis=0) / np.diff(np.log(u))[:, None]
    left.loglog(u, spectra, "o")
    for k, power in enumerate((6, 2, 0, 0)):
        left.loglog(
            u,
            spectra[0, k] * (u / u[0]) ** power,
            "k--",
            linewidth=1,
            label="theory: u⁶, u², 1 and 1" * (k == 0),
        )
    left.set(xlabel="distance u between the units", ylabel="eigenvalues of G")

    _, vectors = np.linalg.eigh(model.fisher(model.near_overlap(0, z, s, 1)))
    null = np.array([[1 - z, -1 - z, 0, 0], [0, 0, 1, -1]])
    names = ["w₁", "w₂", "v₁", "v₂"]
    right.bar(names, np.sum(vectors[:, :2] ** 2, axis=1), label="from G at u = 0")
    right.plot(
        names,
        np.sum(null.T**2 / np.sum(null**2, axis=1), axis=1),
        "k_",
        markersize=30,
        label="theory: s and r stay fixed",
    )
    right.set(ylabel="share of each weight in the null space", ylim=(0, 1.3))
    sentence = (
        f"As the units merge, two eigenvalues vanish, as u to the powers {powers[0, 0]:.2f} and "
        f"{powers[0, 1]:.2f}. At u = 0.01 the condition number is {spectra[4, -1] / spectra[4, 0]:.2e}, and "
        "float64 can solve with G only up to about 1e16."
    )
    return sentence, {"u": u} | {f"eigenvalue {k + 1}": column for k, column in enumerate(spectra.T)}


def flows_near_overlap(
    plane: Any, losses: Any, curves: Any, teacher: Any, activation: str, flow: str, u: str, z: str, t_end: str
) -> tuple[str, Any]:
    model = fl.Perceptron(teacher, activation=activation)
    run = fl.integrate(model, flow, model.near_overlap(u, z), t_end, max_steps=1000)
    rows, plateau = run.in_chart("overlap"), model.plateau()
    K, edge = plateau.K.item(), np.linspace(-3, 3, 601)
    plane.plot(
        edge, np.where((1 - edge**2) * K < 0, 0, np.nan), "k", linewidth=3, label="stable segment" * bool(K)
    )
    plane.plot(rows[:, 1], rows[:, 0], "C0.-", label=f"{flow} flow")
    plane.plot(rows[0, 1], rows[0, 0], "C1o", label="start")
    plane.set_yscale("symlog", linthresh=1e-3)
    plane.set(
        xlabel="asymmetry z",
        ylabel="distance u",
        xlim=(-3, 3),
        ylim=(-10, 10),
        title="click to choose a start",
    )
    losses.semilogx(run.t[1:], run.excess_loss[1:], ".-")
    losses.axhline(0, color="k", linestyle="--", linewidth=1, label="plateau")
    if not np.ptp(run.excess_loss) < 100 * abs(run.excess_loss[0]):
        losses.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(abs(run.excess_loss[0]) + 1e-300)))
    losses.set(xlabel="time", ylabel="loss above the plateau")
    side = "above" if run.excess_loss[-1] > 0 else "below"
    sentence = (
        f"{run.end.message.split('. ')[0].removesuffix('.')}. That end is named {run.end.reason}, and "
        f"the loss there is {abs(run.excess_loss[-1]):.3g} {side} the plateau's."
    )

    if activation == "erf" and K and float(u) and abs(float(z)) != 1:
        curve, p = model.escape_curve(), np.sin(np.linspace(0, np.pi / 2, 50)) ** 2
        outcome = curve.outcome(u, z)
        curves.plot(p, curve(p), "k--", linewidth=1)
        curves.plot(curve.node, curve(curve.node), "C1o", label="the faint unit starts")
        curves.plot(outcome.node, curve(outcome.node), "C0X", label=f"predicted: {outcome.reason}")
        curves.set(xlabel="node p = w²/(1 + w²)", ylabel="E(p)", title="the natural flow, for small u")
        sentence += (
            f" For the natural flow from a small u, E predicts {outcome.reason} at t = {outcome.t:.3g}."
        )
    else:
        curves.set_axis_off()
        curves.text(
            0.5,
            0.5,
            "The curve E needs erf units, a teacher of\nseveral, and a start off the singular set.",
            ha="center",
        )
    return sentence, run.to_xarray("overlap").to_dataframe().reset_index()


def stored_run(left: Any, right: Any, path: str, chart: str | None, compare: bool) -> tuple[str, Any]:
    run = fl.load(path)
    run.plot(chart, ax=left)
    met = [(passage.t, f"passes a {passage.reason}") for passage in run.passages]
    met += [(event.t, f"meets event {event.index}") for event in run.events]
    sentence = "".join(f"At t = {t:.10g} the run {what}. " for t, what in sorted(met)[:20])
    sentence += f"It ends as {run.end.reason}. {run.end.message}"
    if compare:
        comparison = fl.compare(run)
        comparison.plot(ax=right)
        sentence += f"\n\n{comparison}"
    elif chart:
        right.semilogx(abs(run.t[1:]), run.loss[1:], ".-")
        right.set(xlabel="time elapsed", ylabel="loss")
    else:
        right.set_axis_off()
    return sentence, run.to_xarray(chart).to_dataframe().reset_index()


def stored_sweep(left: Any, right: Any, path: str, start: int) -> tuple[str, Any]:
    sweep = fl.load(path)
    sweep.plot(ax=left)
    left.set_title("click to choose a start")
    sentence = "The starts end as " + ", ".join(
        f"{reason} ({count:,})" for reason, count in sweep.counts.items()
    )
    try:
        run = sweep[start]
        run.plot(ax=right)
        sentence += f". Start {start} ends as {run.end.reason} at t = {run.end.t:.6g}. {run.end.message}"
    except (fl.InputError, fl.AccuracyError) as error:
        right.set_axis_off()
        sentence += f". Start {start} cannot be run again: {error}"
    return sentence, sweep.to_xarray().to_dataframe().reset_index()


def stored_training(left: Any, path: str) -> tuple[str, Any]:
    run = fl.load(path)
    run.plot(ax=left)
    loss = run.loss.reshape(len(run.step), -1)
    return run.end.message, {"step": run.step} | {
        f"loss of chain {k}": column for k, column in enumerate(loss.T)
    }
