"""A sweep from a file: how each start ended, and the run from one of them."""

from collections import Counter
from typing import cast

import numpy as np
from bokeh.models import CustomJS
from bokeh.plotting import figure

import flowlab as fl
from flowlab.explore.views.drawing import BLACK, COLOURS, View, axes, is_wide, points, warn
from flowlab.explore.views.runs import smooth_times, steep_limit
from flowlab.explore.views.stored_run import (
    MOST_CURVES,
    MOST_LISTED,
    coordinates,
    flow_in_words,
    history,
    in_brackets,
    losses,
    model_in_words,
)

MOST_MARKS = 10_000
# A loss within this part of the plateau's is not taken to be below it.
ROUNDING = 1e-12
OUTCOMES = {
    "reached": "reached the end time",
    "event": "stopped by an event",
    "step_unit": "a unit became {limit}",
    "derivative_unit": "two units merged",
    "linear_unit": "a unit became linear",
    "dead_unit": "a unit died",
    "left_chart": "left the chart",
    "not_unique": "ceased to be unique",
    "blow_up": "ran to infinity",
    "not_finite": "ceased to be finite",
    "work_limit": "ran out of steps",
    "failed": "failed",
    "pending": "not run yet",
}


def outcomes_of(sweep: fl.Sweep) -> np.ndarray:
    """A phrase for each start. A run without a singular end is judged by the plateau, if there is one."""
    outcomes = np.empty(len(sweep), dtype=object)
    for reason in sweep.counts:
        outcomes[sweep.reason == reason] = OUTCOMES[reason].format(
            limit=steep_limit(getattr(sweep, "model", None))
        )
    if hasattr(sweep, "model"):
        gap, plateau = sweep.excess_loss, sweep.loss - sweep.excess_loss
        is_judged = np.isin(sweep.reason, ["reached", "event"]) & (plateau > 1e-9 * sweep.loss)
        outcomes[is_judged & (abs(gap) <= plateau / 100)] = "still on the plateau"
        outcomes[is_judged & (gap < -ROUNDING * plateau)] = "escaped, by less than 1 %"
        outcomes[is_judged & (gap < -plateau / 100)] = "escaped below the plateau"
        outcomes[is_judged & (gap > plateau / 100)] = "still above the plateau"
    return outcomes


def given_values(sweep: fl.Sweep) -> dict[str, np.ndarray]:
    """By name, the flat values of the starts' coordinates and of the parameters, with a grid's axes first."""
    table = sweep.to_xarray()
    return {
        str(name): table[name].broadcast_like(table["t"]).transpose(*table["t"].dims).values.ravel()
        for name in sorted(table.coords, key=lambda name: name not in table.dims)
    }


def unit_size(sweep: fl.Sweep) -> int:
    """How many numbers a unit of the teacher has: v, and the entries of w."""
    return 1 + cast(fl.Perceptron, sweep.model).inputs


def label_of(name: str, sweep: fl.Sweep) -> str:
    """Words for one of the names of `given_values`."""
    kind, _, rest = name.partition("_")
    if kind == "teacher":
        unit, entry = divmod(int(rest), size := unit_size(sweep))
        return f"teacher's w{unit + 1}" + f"_{entry}" * (size > 2) if entry else f"teacher's v{unit + 1}"
    return {"start": f"{rest} at the start", "args": f"args[{rest}]"}.get(kind, name)


def varied(sweep: fl.Sweep, given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """By label, those of the `given` values that differ between starts."""
    return {label_of(name, sweep): values for name, values in given.items() if len(np.unique(values)) > 1}


def contents(sweep: fl.Sweep, given: dict[str, np.ndarray], varying: dict[str, np.ndarray]) -> str:
    """What was swept, and over what."""
    what, replaced = "an equation", {name.partition("_")[0] for name in given}
    if hasattr(sweep, "model"):
        # The sweep's flow and model keep a damping and a teacher that the given ones replace.
        what = f"{flow_in_words(sweep.flow, replaced)} on {model_in_words(sweep.model, replaced)}"
    spans = [f"{label}, from {np.nanmin(x):.6g} to {np.nanmax(x):.6g}" for label, x in varying.items()]
    listed = "; ".join(spans[:MOST_LISTED]) + f"; and {len(spans) - MOST_LISTED:,} more" * (
        len(spans) > MOST_LISTED
    )
    starts = f"{len(sweep):,} start" + "s" * (len(sweep) > 1)
    return f"It holds a sweep of {what}, from {starts}." + f" What varies: {listed}." * bool(spans)


def settings(sweep: fl.Sweep, given: dict[str, np.ndarray], start: int) -> list[str]:
    """The parameters of one start, in words."""
    chosen = {name: values[start] for name, values in given.items()}
    found = [
        f"{label_of(name, sweep)} = {x:.6g}"
        for name, x in chosen.items()
        if name.startswith(("damping", "args_"))
    ]
    if count := sum(name.startswith("teacher_") for name in chosen):
        units = np.reshape([chosen[f"teacher_{k}"] for k in range(count)], (-1, unit_size(sweep)))
        found.append("the teacher's units (v, w) = " + ", ".join(in_brackets(unit) for unit in units))
    return found


def outcome_map(sweep: fl.Sweep, varying: dict[str, np.ndarray], outcomes: np.ndarray, start: int) -> figure:
    numbers = np.arange(len(sweep))
    last = (
        ("loss at the end", sweep.loss) if hasattr(sweep, "model") else ("y0 at the end", sweep.final()[:, 0])
    )
    (across, x), (up, y), *_ = [*(list(varying.items()) or [("number of the start", numbers)]), last]
    log = "x" * is_wide(x) + "y" * is_wide(y)
    plot = axes("How each start ends. Click to choose one", across, up, log)
    if len(sweep) > MOST_MARKS:
        warn(f"The map shows {MOST_MARKS:,} of the starts, chosen at random.")
        numbers = np.random.default_rng(0).choice(len(sweep), MOST_MARKS, replace=False)
    marks = []
    for k, outcome in enumerate(sorted(set(outcomes[numbers]))):
        some, shape = numbers[outcomes[numbers] == outcome], ("square", "circle")[k // len(COLOURS) % 2]
        marks.append(points(plot, outcome, x[some], y[some], COLOURS[k % len(COLOURS)], shape, start=some))
        marks[-1].glyph.update(size=float(np.clip(300 / np.sqrt(len(numbers)), 4, 14)))
    chosen = points(plot, f"start {start}", x[start], y[start], BLACK)
    chosen.glyph.update(size=22, fill_color=None, line_width=2)
    # The page listens for this event, which names the start nearest to a click.
    choose = """const {x_scale, y_scale} = Bokeh.index.find_one(cb_obj.origin).frame;
    let least = Infinity, start = null;
    for (const {data} of sources) data.start.forEach((number, k) => {
      const [x, y] = [x_scale.compute(data.x[k]), y_scale.compute(data.y[k])];
      const distance = Math.hypot(x - cb_obj.sx, y - cb_obj.sy);
      if (distance < least) [least, start] = [distance, String(number)];
    });
    if (start) document.dispatchEvent(new CustomEvent("choose", {detail: {start}}));"""
    plot.js_on_event("tap", CustomJS(args={"sources": [mark.data_source for mark in marks]}, code=choose))
    return plot


def stored_sweep(path: str, start: int) -> View:
    sweep = fl.load(path)
    outcomes, is_flow, given = outcomes_of(sweep), hasattr(sweep, "model"), given_values(sweep)
    counts = ", ".join(f"{outcome} ({count:,})" for outcome, count in Counter(outcomes).most_common())
    varying = varied(sweep, given)
    paragraphs = [f"{contents(sweep, given, varying)} The outcomes are: {counts}."]
    figures = [outcome_map(sweep, varying, outcomes, start)]
    parameters = " and ".join(settings(sweep, given, start))
    name = f"Start {start}" + f", with {parameters}" * bool(parameters)
    try:
        run = sweep[start]
    except (fl.InputError, fl.AccuracyError) as error:
        cause = sweep.failures.get(start, error if is_flow else "the file lacks the equation.")
        return View([*paragraphs, f"{name}{',' * bool(parameters)} cannot be run: {cause}"], figures)
    chart, origin = ("weights", repr(run.start)) if is_flow else (None, f"y = {in_brackets(run.y[0])}")
    t = smooth_times(run, lambda t: np.arcsinh(run.at(t)[:, :MOST_CURVES]))
    paragraphs.append(f"{name}, from {origin}: {outcomes[start]}. {history(run)}")
    return View(paragraphs, [*figures, coordinates(run, t, chart), *(losses(run, t)[:1] if is_flow else [])])
