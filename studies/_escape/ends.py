"""When and how the exact flow ends."""

from __future__ import annotations

import numpy as np

import flowlab as fl
from studies import _kit as kit
from studies._escape.cases import CASES, CUSP, FIRST_ORDER, STYLES, in_words

# At a simple zero of a regular coordinate, these go as powers of t* − t. The unit is the one that is leaving.
APPROACH: dict[str, dict[str, float]] = {
    "step_unit": {"w": -2, "v": 1},
    "derivative_unit": {"u": 0.5, "v": -0.5},
    "linear_unit": {"w": 0.5, "v": -0.5},
}


def compute(out: kit.Output) -> None:
    u = out.choose(quick=[1e-2, 1e-6, 1e-8], full=[10.0**-k for k in range(1, 9)])
    for case in CASES:
        # For so few starts, a sweep would spend longer on building its stepper than the runs take.
        times = [fl.integrate(case.model, "natural", case.start(each), 1).end.t for each in u]
        out.save(case.file("end_times"), u=u, t=times)
        fl.integrate(case.model, "natural", case.start(), 1).save(out.path(case.file("exact")))


def analyse(stored: kit.Stored) -> kit.Findings:
    figure, (times, weights) = kit.panels(1, 2, height=3.2)
    of_times, of_approach = [], []
    for case in CASES:
        (u, t), run = stored.load(case.file("end_times")).values(), fl.load(stored.path(case.file("exact")))
        outcome, power = run.model.escape_curve().outcome(1, case.z), 3 if case == CUSP else 2
        unit_time, slope = outcome.t, np.diff(np.log(t)) / np.diff(np.log(u))
        of_times += [
            kit.equal(f"{case}: the kind of the first end", outcome.reason, run.end.reason),
            kit.close(f"{case}: the power of u₀ in t*", power, slope[-1], atol=FIRST_ORDER * u[-2]),
            kit.close(
                f"{case}: t*/u₀{'³' if power == 3 else '²'} at u₀ = {u[-1]:g}",
                unit_time,
                t[-1] / u[-1] ** power,
                rtol=FIRST_ORDER * u[-1],
            ),
        ]
        times.loglog(u, t, ls="", **STYLES[case], label=f"{case.label}: {in_words(run.end.reason)}")
        times.loglog(u, unit_time * u**power, **kit.THEORY)

        left = np.logspace(-1, -7, 13)
        for name, size in _approach(run, outcome.reason, left).items():
            exponent, slope = APPROACH[outcome.reason][name], np.diff(np.log(size)) / np.diff(np.log(left))
            # The series goes on in powers of (t* − t)^(1/2), or of t* − t at a step.
            neglected = FIRST_ORDER * left[-2] ** (1 if outcome.reason == "step_unit" else 0.5)
            of_approach.append(
                kit.close(f"{case}: the power of t* − t in {name}", exponent, slope[-1], atol=neglected)
            )
            if case.teacher == "pos" or outcome.reason == "linear_unit":
                weights.loglog(left, size, ls="", **STYLES[case], mfc="none" if name == "v" else None)
                weights.loglog(left, size[-1] * (left / left[-1]) ** exponent, **kit.THEORY)
                text = f"$|{name}|$, ${exponent:+g}$"
                weights.annotate(text, (left[-1], size[-1]), (5, -2), textcoords="offset points", size=8.5)
    times.set(xlabel="distance $u_0$", ylabel="time of the end, $t^*$")
    weights.set(xlabel="time left, $(t^* - t)/t^*$", ylabel="size of the weight", xlim=(0.3, 2e-9))
    figure.legend(loc="outside lower center", ncols=2)
    caption = (
        "(a) The time of the end goes as u₀², or as u₀³ for a derivative unit. The dashed lines are the "
        "limit u₀ → 0, with nothing fitted. (b) The weights that diverge or vanish as a run from u₀ = 0.01 "
        "nears its end. Each is labelled with its predicted power of the time left, which is the slope of "
        "its dashed line. Open marks are output weights."
    )
    return kit.Findings(
        "", figures=[kit.Plate("end_time", figure, caption).with_claims(a=of_times, b=of_approach)]
    )


def _approach(run: fl.Trajectory, end: str, left: np.ndarray) -> dict[str, np.ndarray]:
    """The sizes that APPROACH names for `end`, when the shares `left` of the run's time remain."""
    t = run.end.t * (1 - left)
    weights, u = abs(run.at(t)), abs(run.at(t, "overlap")[:, 0])
    unit = np.argmax(abs(np.log(weights[-1, :2])))
    sizes = {"w": weights[:, unit], "v": weights[:, 2 + unit], "u": u}
    return {name: sizes[name] for name in APPROACH[end]}
