"""A run's steps with their polynomials, and the events that it located, to the last bit."""

from __future__ import annotations

from collections.abc import Iterable

import gmpy2
import h5py
import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.base.limits import MAX_BITS, MAX_STEPS
from flowlab.flows.problems.problem import OdeProblem, Problem
from flowlab.flows.systems.flow import Frame
from flowlab.numbers.checks import whole
from flowlab.numbers.decimals import from_decimals, to_decimals
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.json_values import Json, sign, typed
from flowlab.numbers.multiprecision import MASTER_BITS, precision
from flowlab.numbers.types import Exact, ExactArray, IntArray, StoredArray
from flowlab.results.io.arrays import dimension, get, get_json, member, put, put_json
from flowlab.results.io.container import integer, update_version
from flowlab.results.io.parts import describe_chart, restore_chart
from flowlab.results.io.user_parts import UserParts
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution, LocatedEvent, Segment, Work
from flowlab_charts.augmented import Augmented, without_memory

MOST_BITS = 4 * MAX_BITS
WORK = "steps", "rejected", "calls", "jacobians", "factorisations"
_ARRAYS = "sigma", "y", "coefficients"


def write_solution(group: h5py.Group, solution: DenseSolution, user_parts: UserParts) -> None:
    """Write the steps and the events, with a JSON index that says where each segment lies.

    Segments of one arithmetic and one shape share a block of arrays.
    """
    events = [*solution.events, *filter(None, [solution.end_point])]
    numbers = [solution.t]
    for segment in solution.segments:
        numbers += [segment.t0, segment.stop, *(() if segment.origin is None else segment.origin)]
    for event in events:
        numbers += [event.t, *event.y]
    bits = max(MASTER_BITS, _precision(numbers))
    frames: dict[Frame | None, int] = {}
    blocks: dict[tuple[Arithmetic, tuple[int, ...]], list[Segment]] = {}

    def shown(values: Exact | ExactArray | None) -> str | list[str] | None:
        return None if values is None else to_decimals(values, bits).astype(str).tolist()

    def describe_segment(segment: Segment) -> Json:
        key = segment.arithmetic, segment.coefficients.shape[1:]
        blocks.setdefault(key, []).append(segment)
        return {
            "block": list(blocks).index(key),
            "steps": segment.steps,
            "frame": frames.setdefault(segment.frame, len(frames)),
            "clocked": bool(segment.reparametrised),
            "direction": segment.direction,
            **{name: shown(getattr(segment, name)) for name in ("t0", "stop", "origin")},
        }

    def describe_event(event: LocatedEvent) -> Json:
        frame = frames.setdefault(event.frame, len(frames))
        place = {"t": shown(event.t), "frame": frame, "y": shown(event.y)}
        return {"name": event.name, "direction": int(event.direction), **place}

    index: Json = {
        "bits": bits,
        "pieces": [*map(describe_segment, solution.segments)],
        "marks": [*map(describe_event, solution.events)],
        "terminus": solution.end_point and describe_event(solution.end_point),
        "frames": [
            f and {"chart": describe_chart(f.chart, user_parts), "mode": [*map(int, f.discrete)]}
            for f in frames
        ],
        "t": shown(solution.t),
        "ending": solution.ending and _describe_ending(solution.ending),
        "work": {name: int(getattr(solution.work, name)) for name in WORK},
        "guard_bits": solution.field_arithmetic and solution.field_arithmetic.bits,
    }
    put_json(group, "index", index)
    update_version(group.file, index)
    for number, segments in enumerate(blocks.values()):
        _write_block(group.create_group(str(number)), segments)


def _describe_ending(ending: Ending) -> Json:
    exponent = None if ending.exponent is None else repr(float(ending.exponent))
    is_beyond = bool(ending.is_beyond)
    return {"reason": ending.reason, "detail": ending.detail, "exponent": exponent, "is_beyond": is_beyond}


def _precision(values: Iterable[object]) -> int:
    """The most bits that any of the values has."""
    return max((x.precision for x in values if isinstance(x, mpfr)), default=FLOAT64.bits)


def _write_block(group: h5py.Group, segments: list[Segment]) -> None:
    arithmetic = segments[0].arithmetic
    sigma, y, coefficients = (
        np.concatenate([getattr(segment, name) for segment in segments]) for name in _ARRAYS
    )
    lengths = {
        "row": len(y),
        "step": len(coefficients),
        "variable": y.shape[1],
        "term": coefficients.shape[2],
    }
    row, step, variable, term = (dimension(group, name, length) for name, length in lengths.items())
    parts = [dimension(group, "part", 2)] if arithmetic == DOUBLE_DOUBLE else []
    group.attrs["bits"] = arithmetic.bits
    for name, array, axes in (
        ("sigma", sigma, [row]),
        ("y", y, [row, variable]),
        ("coefficients", coefficients, [step, variable, term]),
    ):
        if arithmetic <= DOUBLE_DOUBLE:
            put(group, name, np.stack([array.real, array.imag], -1) if parts else array, axes + parts)
        else:
            with precision(arithmetic.bits + 64):
                array = arithmetic.unpack(array)
            bits = _precision(array.flat)
            put(group, name, to_decimals(array, bits), axes).attrs["bits"] = bits


def read_solution(group: h5py.Group, problem: Problem, user_parts: UserParts) -> DenseSolution:
    """Read and check what `write_solution` wrote. `problem` is the one that was integrated."""
    index = get_json(group, "index")
    bits = whole(index["bits"], "bits", FLOAT64.bits, MOST_BITS)
    frames = {k: _frame(frame, problem, user_parts) for k, frame in enumerate(index["frames"])}

    # A flow with memory has more variables than coordinates.
    (size,) = {len(frame.chart.coordinates) if frame else problem.size for frame in frames.values()}

    def numbers(described: object, *shape: int) -> mpfr | ExactArray:
        strings = np.array(described, dtype=bytes)
        if strings.shape != shape:
            raise ValueError(f"the index has numbers of shape {strings.shape}; expected {shape}")
        return from_decimals(strings, bits)

    def event(described: Json) -> LocatedEvent:
        name = described["name"]
        name = Reason(name) if isinstance(name, str) else whole(name, "an event", 0, len(problem.events) - 1)
        t, frame, y = numbers(described["t"]), frames[described["frame"]], numbers(described["y"], size)
        return LocatedEvent(name, t, frame, y, typed(described["direction"], int))

    blocks: dict[int, list[Json]] = {}
    for segment in index["pieces"]:
        blocks.setdefault(typed(segment["block"], int), []).append(segment)
    arrays = {n: iter(_read_block(member(group, str(n)), listed, size)) for n, listed in blocks.items()}
    segments = []
    for segment in index["pieces"]:
        arithmetic, sigma, y, coefficients = next(arrays[segment["block"]])
        origin = None if segment["origin"] is None else numbers(segment["origin"], size)
        where = frames[segment["frame"]], origin, segment["clocked"], arithmetic, numbers(segment["t0"])
        segments.append(
            Segment(*where, sign(segment["direction"]), sigma, y, coefficients, numbers(segment["stop"]))
        )
    if not segments or not all(
        segment.stop == 1 or (segment.steps and segment.stop > 0) for segment in segments
    ):
        raise ValueError(f"{group.name} has no steps, or a step that stops before it starts")
    guard = index["guard_bits"]
    solution = DenseSolution(
        segments,
        [*map(event, typed(index["marks"], list))],
        Work(**{name: typed(index["work"][name], int) for name in WORK}),
        None if guard is None else Arithmetic(whole(guard, "guard_bits", FLOAT64.bits, MOST_BITS)),
        None if index["ending"] is None else _ending(index["ending"]),
        numbers(index["t"]),
        None if index["terminus"] is None else event(index["terminus"]),
    )
    _check_times(solution, problem.t_span)
    return solution


def _check_times(solution: DenseSolution, span: tuple[mpq, mpq]) -> None:
    """Check that the segments lead from the problem's start towards its end."""
    with solution.precision():
        (first, last), direction = map(mpfr, span), 1 if span[1] >= span[0] else -1
        times = [*(segment.t0 for segment in solution.segments), solution.t]
        is_at_start = abs(times[0] - first) <= abs(first) * 2.0**-100
        is_forward = all(
            segment.direction == direction and (segment.t0 - first) * direction >= 0
            for segment in solution.segments[1:]
        )
        is_ended = solution.reason is not Reason.REACHED or abs(solution.t - last) <= abs(last) * 2.0**-100
    if not (is_at_start and is_forward and is_ended and all(map(gmpy2.is_finite, times))):
        raise ValueError("the times of the steps do not agree with those of the problem")


def _frame(described: Json, problem: Problem, user_parts: UserParts) -> Frame | None:
    if isinstance(problem, OdeProblem):
        return None
    chart, size = problem.held(restore_chart(described["chart"], user_parts)), problem.size
    if isinstance(chart, Augmented):
        chart = Augmented(problem.held(chart.parent), chart.vectors)
    if len(without_memory(chart).coordinates) != size:
        raise ValueError(
            f"the chart {chart.name!r} has {len(chart.coordinates)} coordinates; expected {size}"
        )
    return Frame(chart, tuple(typed(number, int) for number in described["mode"]))


def _ending(described: Json) -> Ending:
    exponent = None if described["exponent"] is None else float(described["exponent"])
    detail, is_beyond = typed(described["detail"], str), typed(described["is_beyond"], bool)
    ending = Ending(Reason(described["reason"]), detail, exponent, is_beyond)
    ending.message(0.0, {})  # It fails if the exponent is needed and missing.
    return ending


def _read_block(
    group: h5py.Group, segments: list[Json], size: int
) -> list[tuple[Arithmetic, StoredArray, StoredArray, StoredArray]]:
    """The arithmetic and the three arrays of each segment."""
    arithmetic = Arithmetic(integer(group, "bits", FLOAT64.bits, MOST_BITS))
    (width,) = {size + typed(segment["clocked"], bool) for segment in segments}
    steps = np.cumsum([whole(segment["steps"], "steps", 0, MAX_STEPS) for segment in segments])
    rows = steps + np.arange(1, len(segments) + 1)

    def read(name: str, ends: IntArray, *rest: int | None) -> list[StoredArray]:
        shape = [int(ends[-1]), *rest]
        if arithmetic == DOUBLE_DOUBLE:
            array = get(group, name, [*shape, 2]).view(complex)[..., 0]
        elif arithmetic == FLOAT64:
            array = get(group, name, shape)
        else:
            strings = get(group, name, shape, "S")
            array = from_decimals(strings, integer(group[name], "bits", 2, MOST_BITS))
            array = arithmetic.narrow(array.ravel()).reshape(array.shape) if arithmetic.is_wide else array
        if 0 in array.shape[1:]:
            raise ValueError(f"{group.name}/{name} has shape {array.shape}; expected at least one term")
        return np.split(array, ends[:-1])

    arrays = read("sigma", rows), read("y", rows, width), read("coefficients", steps, width, None)
    return [(arithmetic, *each) for each in zip(*arrays, strict=True)]
