"""A run from a file."""

import dataclasses
import re
from collections.abc import Collection

import numpy as np
from bokeh.plotting import figure

import flowlab as fl
from flowlab.explore.views.drawing import (
    BLACK,
    BLUE,
    GREEN,
    View,
    axes,
    bands,
    curve,
    curves,
    dashed,
    is_wide,
    points,
    warn,
)
from flowlab.explore.views.runs import decay_in_words, end_in_words, losses_at, smooth_times

MOST_CURVES, MOST_LISTED = 12, 10


def stored_run(path: str, chart: str | None, compare: bool) -> View:
    """`chart` is None for a run of `fl.solve`, which has no model."""
    run = fl.load(path)
    # A flow's loss is costly at each time, while an equation may oscillate.
    most = 1000 if chart else 5000
    t = smooth_times(run, lambda t: np.arcsinh(run.at(t, chart)[:, :MOST_CURVES]), most)
    accuracy = (
        f"to {run.digits} digits" if run.digits else "made with a tolerance, so its digits are unchecked"
    )
    if chart is None:
        what = f"a solution of an equation, from y = {in_brackets(run.y[0])} at t = {run.t[0]:g}"
    else:
        what = f"a run of {flow_in_words(run.flow)} on {model_in_words(run.model)}, from {run.start!r}"
    paragraphs = [f"It holds {what}, {accuracy}.", history(run)]
    figures, table = [coordinates(run, t, chart)], ""
    if chart is not None:
        paragraphs.append(readings(run))
        figures += losses(run, t)
    if compare:
        comparison = fl.compare(run)
        plot, table = axes("G's condition number in each chart", "time t", "condition", "y"), str(comparison)
        curves(plot, comparison.t, {name: entry.condition for name, entry in comparison.items()})
        figures.append(plot)
    return View(paragraphs, figures, table)


def in_brackets(row: np.ndarray) -> str:
    return "(" + ", ".join(f"{x:.6g}" for x in row[:MOST_CURVES]) + ", …" * (len(row) > MOST_CURVES) + ")"


def flow_in_words(flow: object, without: Collection[str] = ()) -> str:
    """`without` names options to leave out."""
    name, _, listed = repr(flow).removesuffix(")").partition("(")
    options = ", ".join(option for option in listed.split(", ") if option.partition("=")[0] not in without)
    return f"the {getattr(flow, 'name', name)} flow" + f" with {options}" * bool(options)


def has_units(model: fl.Model) -> bool:
    return isinstance(model, fl.Perceptron | fl.Network | fl.Mixture)


def model_in_words(model: fl.Model, without: Collection[str] = ()) -> str:
    """If `without` has "teacher", that word takes the place of the model's teacher."""
    if "teacher" in without:
        return re.sub(r"\(.*?(?=, \w+=|\)$)", "(teacher", repr(model), count=1)
    if not has_units(model):
        return "a model of your own" + f", named {model.name!r}" * (model.name != "model")
    # The model's text has only the name of one of the chapter's teachers.
    if isinstance(model, fl.Perceptron) and repr(model).startswith("Perceptron('"):
        return f"{model!r}, whose teacher has the units (v, w) = {', '.join(map(str, model.teacher))}"
    return repr(model)


def history(run: fl.Trajectory) -> str:
    """The run's events, the ends that it was continued through, and its end."""
    met = [(p.t, f"{end_in_words(run, p.reason)}, and the run was continued") for p in run.passages]
    met += [(event.t, f"event {event.index} fired") for event in run.events]
    met.sort(key=lambda pair: abs(pair[0] - run.t[0]))
    sentences = [f"At t = {t:.6g} {what}." for t, what in met[:MOST_LISTED]]
    if len(met) > MOST_LISTED:
        sentences.append(f"{len(met) - MOST_LISTED:,} more such moments follow.")
    if not run.is_finished:
        return " ".join([*sentences, f"At t = {run.end.t:.6g} the run was saved unfinished."])
    reason = run.end.reason
    last = f"At t = {run.end.t:.6g} {end_in_words(run, reason)} (in Python, end.reason is {reason})."
    return " ".join([*sentences, last])


def readings(run: fl.Trajectory) -> str:
    """The run's plateaus, its law of decay and its merging units."""
    try:
        plateaus, groups, decay = run.plateaus(), run.clusters(), decay_in_words(run)
    except fl.InputError:
        return "The file lacks the model's functions, so its plateaus and its law of decay cannot be read."
    sentences = [
        f"The loss has a plateau at {plateau.loss:.6g}, from t = {plateau.t_start:.3g} to "
        f"{plateau.t_end:.3g}."
        for plateau in plateaus[:MOST_LISTED]
    ]
    names = [", ".join(str(k + 1) for k in group[:-1]) + f" and {group[-1] + 1}" for group in groups]
    merging = [f"Units {name} merge by the end." for name in names]
    if has_units(run.model) and not merging:
        merging = ["No units merge by the end."]
    return " ".join([*(sentences or ["The loss has no plateau."]), decay, *merging])


def is_early(run: fl.Trajectory) -> bool:
    """Whether most of the motion falls in the first fifth of the run."""
    rows = run.y[:, :MOST_CURVES]
    moves = np.nansum(abs(np.diff(np.arcsinh(np.where(np.isfinite(rows), rows, np.nan)), axis=0)), axis=1)
    return bool(moves[run.t[1:] <= run.t[-1] / 5].sum() > moves.sum() / 2)


def time_axes(run: fl.Trajectory, t: np.ndarray, title: str, height: str, y: np.ndarray) -> figure:
    """Logarithmic in time if the steps span decades and the motion is early, and in height if `y` is wide."""
    is_long = run.t[0] == 0 and len(run.t) > 2 and run.t[-1] > 300 * run.t[1] > 0 and is_early(run)
    # A logarithmic axis would squeeze a singular end.
    is_long = is_long and not run.end.reason.endswith("_unit")
    return axes(title, "time t", height, "x" * bool(is_long) + "y" * is_wide(y))


def mark_end(plot: figure, t: np.ndarray, rows: np.ndarray) -> None:
    """At the last of the rows that is finite."""
    for k in np.flatnonzero(np.isfinite(rows).all(axis=1))[-1:]:
        label = "end" if k == len(t) - 1 else "last point drawn"
        points(plot, label, np.full(rows.shape[1], t[k]), rows[k], BLACK, "square")


def coordinates(run: fl.Trajectory, t: np.ndarray, chart: str | None) -> figure:
    rows = run.at(t, chart)
    names = [str(name) for name in run.to_xarray(chart).data_vars][-rows.shape[1] :]
    if len(names) > MOST_CURVES:
        warn(f"The first {MOST_CURVES} of {len(names):,} coordinates are drawn.")
    rows = rows[:, :MOST_CURVES]
    if run.passages or run.end.reason not in ("reached", "event", "work_limit"):
        # A coordinate that runs to infinity would flatten the others.
        is_huge = abs(rows) > 10 * np.fmax.reduce(abs(rows[: len(rows) // 10 + 1]), axis=None, initial=1)
        rows = np.where(is_huge, np.nan, rows)
    plot = time_axes(
        run, t, f"The coordinates in the chart {chart}" if chart else "The solution", "value", rows
    )
    curves(plot, t, dict(zip(names, rows.T, strict=False)))
    for event in run.events[:MOST_LISTED]:
        if run.t.min() <= event.t <= run.t.max():
            row = run.at(event.t, chart)[:MOST_CURVES]
            points(plot, "event", np.full(len(row), event.t), row, BLACK, "x")
    mark_end(plot, t, rows)
    return plot


def losses(run: fl.Trajectory, t: np.ndarray) -> list[figure]:
    """The loss with its plateaus, and its approach to the limit if that follows a law."""
    try:
        plateaus, law = run.plateaus(), run.decay()
        if law.t_end is not None and t.min() < law.t_end < t.max():
            # The loss is drawn as far as the law was fitted.
            t = np.union1d(t, law.t_end)[:: 1 if t[-1] > t[0] else -1]
        loss = losses_at(run, t).astype(float)
    except fl.InputError:
        t, loss, plateaus, law = run.t, run.loss, [], None
    # Near a loss of 0, its error is the square of the state's. A fitted law shows how far the run is better.
    resolution = 100.0 ** -(run.digits or 6) * np.nanmax(abs(loss))
    if law and law.limit == 0 and law.t_end is not None:
        resolution = min(resolution, float(law.at(law.t_end)))
    if (is_unresolved := (abs(loss) < resolution) & (np.nanmin(loss) > -resolution)).any():
        warn(f"A loss below {resolution:.0e} may be only the run's error, and is not drawn.")
        loss = np.where(is_unresolved, np.nan, loss)
    is_level = np.nanmax(loss) - np.nanmin(loss) < 1e-3 * abs(loss[0])
    # On an axis of the loss itself, the numbers would differ only in their last digits.
    height, y = (f"change of the loss from {loss[0]:.6g}", loss - loss[0]) if is_level else ("loss L", loss)
    plot = time_axes(run, t, "The loss", height, y)
    if plateaus and len(t) > 1:
        bands(plot, "plateau", [max(p.t_start, t[1]) for p in plateaus], [p.t_end for p in plateaus])
    curve(plot, "loss", t, y, BLUE)
    mark_end(plot, t, y[:, None])
    if law is None or law.limit is None or law.t_start is None or law.t_end is None:
        return [plot]

    height = f"|L − {law.limit:.6g}|" if law.limit else "loss L"
    decay = axes("The law of decay", "time t", height, "xy" if law.exponent else "y")
    # Subtracting the limit from the law's values would cancel a small remainder.
    remainder, fitted = dataclasses.replace(law, limit=0.0).at, np.linspace(law.t_start, law.t_end, 30)
    if law.limit:
        t, loss = above_limit(run, t, law.limit, law.t_end, float(remainder(law.t_end)))
    # The law is fitted to the last times at which the loss is clear of the run's errors.
    is_clear = abs(t) <= abs(law.t_end)
    curve(decay, "loss", t[is_clear], np.where(loss != 0, abs(loss), np.nan)[is_clear], GREEN)
    dashed(decay, "fitted law", fitted, abs(remainder(fitted)))
    return [plot, decay]


def above_limit(
    run: fl.Trajectory, t: np.ndarray, limit: float, t_known: float, known: float
) -> tuple[np.ndarray, np.ndarray]:
    """Times, and the loss less its limit there. That difference is `known` at one time.

    The limit itself is a float, with too few digits to be subtracted.
    """
    if abs(run.loss[-1] - run.excess_loss[-1] - limit) <= 1e-15 * abs(limit) + 1e-3 * abs(known):
        # The limit is the plateau's loss, and the run has the difference from that however small it is.
        return run.t, run.excess_loss
    reference = losses_at(run, np.array([t_known, t[-1]]))[0]
    difference = (losses_at(run, t) - reference).astype(float) + known
    # The losses have about 20 digits.
    return t, np.where(abs(difference) > 1e-20 * abs(limit), difference, np.nan)
