"""The workloads, and the settings that each solver tries on them."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import peers
from calls import NEAR_OVERLAP, PUBLISHED, call_of, published_field, slowdown_or_natural
from gmpy2 import mpfr, mpq
from measuring import Setting, tolerances

import flowlab as fl
from flowlab.codegen.functions import Traced
from flowlab.models import atlas
from flowlab.numbers.exact import rational
from flowlab.numbers.multiprecision import precision
from flowlab.results.readout import record_of
from flowlab.solver.system import Tolerance
from flowlab.tracing.program import Program

# Every solver tries each atol = scale · rtol.
SCALES = {"ROBER": (1e-8, 1e-14), "HIRES": (1e-2, 1e-4), "VDPOL": (1,)}
OWN_FIELD = "numbalsoda on flowlab's field"


@dataclass
class Workload:
    settings: Callable[[], Iterator[Setting]]
    # Each error, with the ratio to the fastest peer that is aimed for there.
    targets: dict[float, float]


def in_weights(model: fl.Perceptron, flow: str, start: fl.Point) -> tuple[peers.Field, list[mpq]]:
    formulation = record_of(fl.integrate(model, flow, start, 1e-9, rtol=1e-3, chart="weights")).formulation
    field = formulation.system(formulation.direct_system_class()).bare_field(formulation.problem.chart, None)
    return peers.Field(field), [rational(x) for x in start.in_chart("weights", 100)]


def near_overlap(name: str) -> Iterator[Setting]:
    """The error is relative, of u at the end."""
    model, flow, start, t_end = slowdown_or_natural(name)
    u, is_plain = rational(NEAR_OVERLAP[name]["expected"]["overlap"][0]), flow == "plain"

    def read(rtol: float) -> fl.Trajectory:
        run = fl.integrate(model, flow, start, t_end, rtol=rtol)
        _ = run.y
        return run

    def off(found: Any) -> float:
        return float(abs(rational(found) / u - 1))

    for rtol in tolerances(2, 12) if is_plain else tolerances(4, 24, 1):
        run = functools.partial(read, rtol)
        yield Setting("flowlab", rtol, run, lambda run: off(run.exact.in_chart("overlap")[-1, 0]))

    field, y0 = in_weights(model, flow, start)

    def tried(name: str, solver: peers.Solver, rtols: list[float]) -> Iterator[Setting]:
        for rtol in rtols:
            run = functools.partial(solver, y0, t_end, rtol, rtol / 100)
            yield Setting(name, rtol, run, lambda y: off(y[1] - y[0]))

    for name, make in IMPLICIT.items():
        yield from tried(name, make(field), tolerances(4, 15, 0.5 if is_plain else 3))
    # W1 is too stiff for an explicit method to finish.
    if not is_plain:
        yield from tried("heyoka", peers.taylor(field, 113), [1e-14, 1e-16, 1e-18])
        yield from tried("heyoka", peers.taylor(field, 128), [1e-13, 1e-15, 1e-17])
        yield from tried("heyoka", peers.taylor(field, 192), [1e-20, 1e-22, 1e-24, 1e-26])
        yield from tried("mpmath.odefun", peers.odefun(field, 45), [1e-20, 1e-26])

    # What the chart alone is worth: the regime that flowlab starts in, under the fastest peer.
    with precision(1024):
        ivp = record_of(fl.integrate(model, flow, start, 1e-9, rtol=1e-3)).formulation.ivp()
        mode, y = ivp.system.begin(ivp, Tolerance(1e-12))
        state, solver = np.array(y - mode.origin, dtype=float), peers.numba_lsoda(peers.Field(mode.field))

    def off_in_chart(end: np.ndarray) -> float:
        with precision(1024):
            y = np.array([mpfr(x) for x in end.tolist()]) + mode.origin
            return off(atlas.convert(mode.frame.chart, model.overlap_chart(), y)[0])

    for rtol in tolerances(4, 15):
        yield Setting(
            OWN_FIELD, rtol, functools.partial(solver, state, t_end, rtol, rtol * 1e-6), off_in_chart
        )


def basin() -> Iterator[Setting]:
    """The error is the largest in any final weight. Slow peers do a sample of the starts."""
    model = fl.Perceptron("pos")
    starts = model.near_overlap(np.linspace(-1, 1, 64)[:, None], np.linspace(-3, 3, 64))
    truth = fl.sweep(model, "plain", starts, 1e4, rtol=1e-13).final("weights")
    for workers, name in ((1, "flowlab"), (2, "flowlab on two cores")):
        for rtol in tolerances(3, 10):
            run = functools.partial(fl.sweep, model, "plain", starts, 1e4, rtol=rtol, workers=workers)
            yield Setting(name, rtol, run, lambda sweep: abs(sweep.final("weights") - truth).max())

    field, y0 = (
        in_weights(model, "plain", starts[0])[0],
        np.array([start.in_chart("weights") for start in starts]),
    )
    solver = peers.numba_lsoda(field)
    for rtol in tolerances(6, 12, 1):
        yield Setting(
            "numbalsoda", rtol, functools.partial(solver, y0, 1e4, rtol, rtol), lambda y: abs(y - truth).max()
        )
    sample = np.random.default_rng(0).choice(len(y0), 8, replace=False)
    for name, make in [(k, v) for k, v in IMPLICIT.items() if k != "numbalsoda"]:
        for rtol in tolerances(6, 10, 2):

            def run(solver: peers.Solver = make(field), rtol: float = rtol) -> Any:  # noqa: B008
                return np.array([solver(y0[k], 1e4, rtol, rtol) for k in sample], dtype=float)

            yield Setting(name, rtol, run, lambda y: abs(y - truth[sample]).max(), len(y0) / len(sample))


def published_error(name: str, y: Any) -> float:
    """The largest relative one at the end."""
    return abs(np.array(y, dtype=float) / np.array(PUBLISHED[name]["y_end"], dtype=float) - 1).max()


def published(name: str) -> Iterator[Setting]:
    call, error = call_of(name), functools.partial(published_error, name)
    for scale in SCALES[name]:
        for rtol in tolerances(2, 11):
            yield Setting("flowlab", rtol, functools.partial(call, rtol=rtol, atol=rtol * scale), error)
    # ROBER is too stiff for an explicit method to finish.
    yield from published_peers(name, [*IMPLICIT, *["heyoka"] * (name != "ROBER")])


def published_peers(name: str, names: list[str]) -> Iterator[Setting]:
    f, error = published_field(name), functools.partial(published_error, name)
    y0, t_end = np.array(PUBLISHED[name]["y0"], dtype=float), float(PUBLISHED[name]["t_end"])
    field = peers.Field(Traced(Program(lambda x, p: f(x[0], x[1:]), 1 + len(y0), 0)))
    ladders = {"SciPy Radau": tolerances(3, 11, 2), "heyoka": tolerances(4, 12, 2)}
    for peer in names:
        solver = IMPLICIT.get(peer, peers.taylor)(field)
        for scale in (1,) if peer == "heyoka" else SCALES[name]:
            for rtol in ladders.get(peer, tolerances(4, 14)):
                yield Setting(peer, rtol, functools.partial(solver, y0, t_end, rtol, rtol * scale), error)


IMPLICIT = {
    "numbalsoda": peers.numba_lsoda,
    "CVODE": peers.cvode,
    "SciPy LSODA": peers.scipy_lsoda,
    "SciPy Radau": peers.scipy_radau,
}

WORKLOADS = {
    "W1": Workload(functools.partial(near_overlap, "W1"), {1e-6: 2, 1e-10: 15}),
    "W2": Workload(functools.partial(near_overlap, "W2"), {1e-15: 50, 1e-24: 100}),
    "W3": Workload(basin, {1e-6: 10}),
    **{name: Workload(functools.partial(published, name), {1e-6: 1.5, 1e-10: 1.5}) for name in SCALES},
}
