"""A run's steps with their polynomials, and the marks that it passed, to the last bit."""

from __future__ import annotations

from typing import Any

import gmpy2
import h5py
import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.checks import whole
from flowlab.arithmetic.decimals import from_decimals, to_decimals
from flowlab.arithmetic.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.arithmetic.multiprecision import LEDGER_BITS
from flowlab.base.limits import MAX_BITS, MAX_STEPS
from flowlab.io.arrays import dimension, get, get_json, member, put, put_json
from flowlab.io.container import integer
from flowlab.io.parts import Json, describe_chart, restore_chart, sign, typed
from flowlab.io.user_parts import Own
from flowlab.problems.problem import OdeProblem, Problem
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import Mark, Path, Piece, Work
from flowlab.systems.flow import Frame

MOST_BITS = 4 * MAX_BITS
WORK = "steps", "rejected", "calls", "jacobians", "factorisations"


def write_path(group: h5py.Group, path: Path, own: Own) -> None:
    """Pieces of one arithmetic and one shape share a block of arrays, and the index says which is where."""
    marks = [*path.marks, *filter(None, [path.terminus])]
    loose = [x for p in path.pieces for x in (p.t0, p.stop, *(() if p.origin is None else p.origin))]
    bits = max(LEDGER_BITS, _precision([path.t, *loose, *(x for mark in marks for x in (mark.t, *mark.y))]))
    frames: dict[Any, int] = {}
    blocks: dict[tuple[Any, ...], list[Piece]] = {}

    def shown(values: Any) -> Any:
        return None if values is None else to_decimals(values, bits).astype(str).tolist()

    def describe_piece(piece: Piece) -> Json:
        key = piece.arithmetic, piece.coefficients.shape[1:]
        blocks.setdefault(key, []).append(piece)
        return {
            "block": list(blocks).index(key),
            "steps": piece.steps,
            "frame": frames.setdefault(piece.frame, len(frames)),
            "clocked": bool(piece.clocked),
            "direction": piece.direction,
            **{name: shown(getattr(piece, name)) for name in ("t0", "stop", "origin")},
        }

    def describe_mark(mark: Mark) -> Json:
        frame = frames.setdefault(mark.frame, len(frames))
        place = {"t": shown(mark.t), "frame": frame, "y": shown(mark.y)}
        return {"name": mark.name, "direction": int(mark.direction), **place}

    index = {
        "bits": bits,
        "pieces": [*map(describe_piece, path.pieces)],
        "marks": [*map(describe_mark, path.marks)],
        "terminus": path.terminus and describe_mark(path.terminus),
        "frames": [
            f and {"chart": describe_chart(f.chart, own), "mode": [*map(int, f.mode)]} for f in frames
        ],
        "t": shown(path.t),
        "ending": path.ending and _describe_ending(path.ending),
        "work": {name: int(getattr(path.work, name)) for name in WORK},
        "guard_bits": path.guard and path.guard.bits,
    }
    put_json(group, "index", index)
    for number, pieces in enumerate(blocks.values()):
        _write_block(group.create_group(str(number)), pieces)


def _describe_ending(ending: Ending) -> Json:
    exponent = None if ending.exponent is None else repr(float(ending.exponent))
    is_beyond = bool(ending.is_beyond)
    return {"reason": ending.reason, "detail": ending.detail, "exponent": exponent, "is_beyond": is_beyond}


def _precision(values: Any) -> int:
    return max((x.precision for x in values if isinstance(x, mpfr)), default=FLOAT64.bits)


def _write_block(group: h5py.Group, pieces: list[Piece]) -> None:
    arithmetic = pieces[0].arithmetic
    sigma, y, coefficients = (np.concatenate([getattr(p, name) for p in pieces]) for name in _ARRAYS)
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
        if arithmetic.is_compiled:
            put(group, name, np.stack([array.real, array.imag], -1) if parts else array, axes + parts)
        else:
            bits = _precision(array.flat)
            put(group, name, to_decimals(array, bits), axes).attrs["bits"] = bits


_ARRAYS = "sigma", "y", "coefficients"


def read_path(group: h5py.Group, problem: Problem, own: Own) -> Path:
    index, is_ode = get_json(group, "index"), isinstance(problem, OdeProblem)
    size = len(problem.y0 if isinstance(problem, OdeProblem) else problem.inner.start)
    bits = whole(index["bits"], "bits", FLOAT64.bits, MOST_BITS)
    frames = {k: None if is_ode else _frame(frame, size, own) for k, frame in enumerate(index["frames"])}

    def numbers(described: Any, *shape: int) -> Any:
        strings = np.array(described, dtype=bytes)
        if strings.shape != shape:
            raise ValueError(f"the index has numbers of shape {strings.shape}; expected {shape}")
        return from_decimals(strings, bits)

    def mark(described: Json) -> Mark:
        name = described["name"]
        name = Reason(name) if isinstance(name, str) else whole(name, "an event", 0, len(problem.events) - 1)
        t, frame, y = numbers(described["t"]), frames[described["frame"]], numbers(described["y"], size)
        return Mark(name, t, frame, y, typed(described["direction"], int))

    blocks: dict[int, list[Json]] = {}
    for piece in index["pieces"]:
        blocks.setdefault(typed(piece["block"], int), []).append(piece)
    arrays = {n: iter(_read_block(member(group, str(n)), listed, size)) for n, listed in blocks.items()}
    pieces = []
    for piece in index["pieces"]:
        arithmetic, sigma, y, coefficients = next(arrays[piece["block"]])
        origin = None if piece["origin"] is None else numbers(piece["origin"], size)
        where = frames[piece["frame"]], origin, piece["clocked"], arithmetic, numbers(piece["t0"])
        pieces.append(Piece(*where, sign(piece["direction"]), sigma, y, coefficients, numbers(piece["stop"])))
    if not pieces or not all(piece.stop == 1 or (piece.steps and piece.stop > 0) for piece in pieces):
        raise ValueError(f"{group.name} has no steps, or a step that stops before it starts")
    guard = index["guard_bits"]
    path = Path(
        pieces,
        [*map(mark, typed(index["marks"], list))],
        Work(**{name: typed(index["work"][name], int) for name in WORK}),
        None if guard is None else Arithmetic(whole(guard, "guard_bits", FLOAT64.bits, MOST_BITS)),
        None if index["ending"] is None else _ending(index["ending"]),
        numbers(index["t"]),
        None if index["terminus"] is None else mark(index["terminus"]),
    )
    _check_times(path, problem.t_span if isinstance(problem, OdeProblem) else (0, problem.t_end))
    return path


def _check_times(path: Path, span: Any) -> None:
    """The pieces must lead from the problem's start towards its end."""
    with path.precision():
        (first, last), direction = map(mpfr, span), 1 if span[1] >= span[0] else -1
        times = [*(piece.t0 for piece in path.pieces), path.t]
        is_at_start = abs(times[0] - first) <= abs(first) * 2.0**-100
        is_forward = all(
            p.direction == direction and (p.t0 - first) * direction >= 0 for p in path.pieces[1:]
        )
        is_ended = path.reason is not Reason.REACHED or abs(path.t - last) <= abs(last) * 2.0**-100
    if not (is_at_start and is_forward and is_ended and all(map(gmpy2.is_finite, times))):
        raise ValueError("the times of the steps do not agree with those of the problem")


def _frame(described: Json, size: int, own: Own) -> Frame:
    chart = restore_chart(described["chart"], own)
    if len(chart.coordinates) != size:
        raise ValueError(
            f"the chart {chart.name!r} has {len(chart.coordinates)} coordinates; expected {size}"
        )
    return Frame(chart, tuple(typed(number, int) for number in described["mode"]))


def _ending(described: Json) -> Ending:
    exponent = None if described["exponent"] is None else float(described["exponent"])
    detail, is_beyond = typed(described["detail"], str), typed(described["is_beyond"], bool)
    ending = Ending(Reason(described["reason"]), detail, exponent, is_beyond)
    ending.message(0.0)  # It fails if the exponent is needed and missing.
    return ending


def _read_block(group: h5py.Group, pieces: list[Json], size: int) -> list[Any]:
    """The arithmetic and the three arrays of each piece."""
    arithmetic = Arithmetic(integer(group, "bits", FLOAT64.bits, MOST_BITS))
    (width,) = {size + typed(piece["clocked"], bool) for piece in pieces}
    steps = np.cumsum([whole(piece["steps"], "steps", 0, MAX_STEPS) for piece in pieces])
    rows = steps + np.arange(1, len(pieces) + 1)

    def read(name: str, ends: np.ndarray, *rest: Any) -> list[np.ndarray]:
        shape = [int(ends[-1]), *rest]
        if arithmetic == DOUBLE_DOUBLE:
            array = get(group, name, [*shape, 2]).view(complex)[..., 0]
        elif arithmetic == FLOAT64:
            array = get(group, name, shape)
        else:
            strings = get(group, name, shape, "S")
            array = from_decimals(strings, integer(group[name], "bits", 2, MOST_BITS))
        if 0 in array.shape[1:]:
            raise ValueError(f"{group.name}/{name} has shape {array.shape}; expected at least one term")
        return np.split(array, ends[:-1])

    arrays = read("sigma", rows), read("y", rows, width), read("coefficients", steps, width, None)
    return [(arithmetic, *each) for each in zip(*arrays, strict=True)]
