"""The hybrid system of a ReLU network on data. Each sample's kink is a guard for each unit.

A mode's field is a closed form in the moments of its pattern, so it costs nothing for each sample. It watches
only the nearest kinks of each unit, and a pyramid about w within which no other lies.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from gmpy2 import mpfr

from flowlab.codegen.functions import Traced
from flowlab.flows.systems.flow import GENERAL, EventGroup, Frame
from flowlab.flows.systems.smooth import SmoothSystem
from flowlab.models import atlas
from flowlab.models.state import State, StateLayout
from flowlab.networks.perceptron.definition import PerceptronDefinition
from flowlab.networks.perceptron.relu import sliding
from flowlab.networks.perceptron.relu.objectives import PatternObjective
from flowlab.networks.perceptron.relu.pattern import Pattern, kinks_of
from flowlab.networks.perceptron.relu.selection import Kink, Selection, projected, steepest_descent
from flowlab.numbers.multiprecision import precision, round_up, to_float
from flowlab.numbers.types import ExactArray, FloatArray, IntArray, Number, SymbolArray
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution, LocatedEvent, Segment
from flowlab.solver.system import Entry, EventSpec, InitialValueProblem, Mode, Role, Tolerance
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab_charts import Shape
from flowlab_charts.augmented import without_memory
from flowlab_charts.chart import AtlasChart

# A guard that starts at zero is raised by 2^_SLACK rounding errors. A kink within 2^_TOUCHING is touched,
# and a w that has shrunk to 2^_VANISHED of them is zero.
_SLACK, _TOUCHING, _VANISHED = 5, 10, 16
_MOST_INSTANT_SWITCHES = 2000

# `field`, `exits` or `velocities` of the module `sliding`.
_Build: TypeAlias = Callable[[sliding.Sides, int], Program]

_NO_MODE = Ending(
    Reason.NOT_UNIQUE,
    "several kinks meet, and no choice of sides is consistent with where it leads. Move the start.",
    is_beyond=True,
)


@dataclass(frozen=True, kw_only=True)
class _PatternMode(Mode):
    """A mode with its pattern. `lengths` are those of the units' w at the time when it was `entered`."""

    # The pattern is handed on from mode to mode, and changed in place.
    pattern: Pattern
    sliding: list[Kink]
    # The kink of each guard, or None for a face of a pyramid.
    watched: list[Kink | None]
    lengths: FloatArray
    entered: mpfr
    instant_switches: int


class KinkSystem(SmoothSystem):
    """A flow of ReLU units on data, with a mode for each pattern of sides.

    The pattern follows from the point, so it is not stored with the steps.
    """

    definition: PerceptronDefinition
    detects_zeno, transition_cost = True, 100

    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
        chart, y = self.with_memory(*ivp.start.enter(self.structure.chart or self.structure.defined_in))
        return self._start(chart, mpfr(0), y, tolerance)

    def resume(
        self, ivp: InitialValueProblem, segment: Segment, y: ExactArray, tolerance: Tolerance
    ) -> Entry:
        return self._start(segment.frame.chart, segment.row_time(segment.steps), y, tolerance)

    def _start(self, chart: AtlasChart, t: mpfr, y: ExactArray, tolerance: Tolerance) -> Entry:
        task, data = self.definition.task, self.definition.data_with_kinks
        kinks, w = kinks_of(data, task.bias, task.activation.slopes), self._split(chart, y)[0]
        pattern = Pattern(kinks, np.where(w @ kinks.normals.T > 0, 1, -1))
        switch = _Switch(self, pattern, chart, t, y, tolerance)
        switch.select([], [], np.linalg.norm(to_float(w), axis=1))
        # If no mode is consistent, a guard is crossed at once, and the run ends there.
        return switch.entry(0)

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        kind, _, number = str(event.name).partition(" ")
        if kind not in ("kink", "exit"):
            return super().transition(mode, event, tolerance)
        assert isinstance(mode, _PatternMode)
        working, released = [*mode.sliding], []
        if kind == "exit":
            released.append(working.pop(int(number) // 2))
            if int(number) % 2:
                mode.pattern.turn(*released[0], -mode.pattern.sides[released[0]])
        elif (kink := mode.watched[int(number)]) is not None:
            working.append(kink)
        switch = _Switch(self, mode.pattern, mode.frame.chart, event.t, event.y, tolerance)
        count = mode.instant_switches + 1 if event.t - mode.entered <= 1e-12 * event.t else 0
        if count > _MOST_INSTANT_SWITCHES or not switch.select(working, released, mode.lengths):
            return _NO_MODE
        return switch.entry(count)

    def explain(self, ivp: InitialValueProblem, solution: DenseSolution, ending: Ending) -> Ending:
        ending, (segment, _, y) = super().explain(ivp, solution, ending), solution.last()
        w = self._split(segment.frame.chart, y)[0]
        dead = [k + 1 for k, row in enumerate(w) if not row.any()]
        if self.definition.shape.inputs == 1 or not dead:
            return ending
        note = (
            f" Unit {' and '.join(map(str, dead))} came to w = 0, where all its kinks meet. No direction led "
            "down from there at that instant, so it was kept there."
        )
        return dataclasses.replace(ending, detail=ending.sentence({}) + note)

    def _split(self, chart: AtlasChart, y: ExactArray) -> tuple[ExactArray, ExactArray]:
        base = without_memory(chart)
        return self.definition.shape.split(atlas.convert(base, None, y[: len(base.coordinates)]))

    def sides_in(self, chart: AtlasChart) -> sliding.Sides:
        task, structure = self.definition.task, self.structure
        pattern = PatternObjective(self.definition.shape, task.activation, task.bias, 0)
        options = len(self.parameters.options)
        return sliding.Sides(
            pattern, bool(task.weight_decay), chart, structure.rule, structure.defined_in, options
        )

    @functools.cached_property
    def programs(self) -> Callable[[_Build, AtlasChart, int], Program]:
        """The programs of `sliding`, cached here so that a user's rule is traced only once too."""
        return functools.cache(lambda build, chart, kinks: build(self.sides_in(chart), kinks))


class _Switch:
    """The choice of a mode at one point."""

    def __init__(
        self,
        system: KinkSystem,
        pattern: Pattern,
        chart: AtlasChart,
        t: mpfr,
        y: ExactArray,
        tolerance: Tolerance,
    ) -> None:
        self.system, self.pattern, self.chart, self.t, self.y = system, pattern, chart, t, y
        self.base, self.shape = without_memory(chart), system.definition.shape
        self.bits = tolerance.arithmetic.bits
        self.weights = atlas.convert(self.base, None, y[: len(self.base.coordinates)])
        self.w, self.v = self.shape.split(self.weights)
        self.selection = Selection(pattern, self._velocity_of)
        self.touching: list[Kink] = []
        self.axes = to_float(self.w)

    def _function(self, build: _Build, kinks: list[Kink], *more: mpfr) -> Traced:
        decay = self.system.definition.task.weight_decay
        program = self.system.programs(build, self.chart, len(kinks))
        values = [
            *self.pattern.moments,
            *([decay] if decay else []),
            *[0] * len(self.y),
            *self.system.parameters.options,
        ]
        across = (x for kink in kinks for x in self.pattern.across(*kink))
        return Traced(program, [*values, *across, *more], unrolls=False)

    def _velocity_of(self, kink: Kink | None) -> tuple[FloatArray, FloatArray]:
        with precision(round_up(2 * self.bits, 128)):
            found = to_float(self._function(sliding.velocities, [kink] if kink else [])([self.t, *self.y]))
        rows = found.reshape(-1, *self.w.shape)
        return rows[0], rows[-1]

    def select(self, working: list[Kink], released: list[Kink], lengths: FloatArray) -> bool:
        """Put the point on the kinks that it touches, settle them, and return whether that succeeded.

        `lengths` are those that the units' w had before.
        """
        kinks, sides, roundoff = self.pattern.kinks, self.pattern.sides, 2.0**-self.bits
        sizes = np.linalg.norm(self.axes, axis=1)
        is_zero = (sizes <= lengths * roundoff * 2**_VANISHED) & sides.any(axis=1) & (self.shape.inputs > 1)
        self.w[is_zero] = self.axes[is_zero] = mpfr(0)
        near = sides * (self.axes @ kinks.unit_normals.T) <= 1e-11 * np.maximum(sizes, lengths)[:, None]
        for unit, plane in np.argwhere(near & (sides != 0) & ~is_zero[:, None]).tolist():
            distance = sides[unit, plane] * (self.w[unit] @ kinks.normals[plane]) / kinks.lengths[plane]
            if distance <= max(sizes[unit], lengths[unit]) * roundoff * 2**_TOUCHING:
                self.touching.append((unit, plane))
        self.touching = [
            kink for kink in dict.fromkeys(self.touching + working + released) if not is_zero[kink[0]]
        ]
        for unit in {unit for unit, _ in self.touching}:
            self.w[unit] = projected(self.w[unit], [kinks.normals[p] for k, p in self.touching if k == unit])
        self.weights = self.shape.join(self.w, self.v, self.weights)
        moved = atlas.convert(self.system.structure.weights, self.base, self.weights)
        self.y = np.concatenate([moved, self.y[len(moved) :]])

        leaving = [unit for unit in np.flatnonzero(is_zero).tolist() if self._leaves_zero(unit)]
        everywhere = [(unit, plane) for unit in leaving for plane in range(sides.shape[1])]
        others = [kink for kink in self.touching if kink not in released]
        if not self.selection.settle(
            others + everywhere, [k for k in dict.fromkeys(working) if not is_zero[k[0]]]
        ):
            return False
        for unit in leaving:
            velocity = self.selection.velocity[unit]
            if np.linalg.norm(velocity) > 1e-10 * abs(self.selection.velocity).max():
                self.axes[unit] = velocity
            elif self.system.structure.rule.memory is None:
                self._turn(unit, np.zeros(sides.shape[1], int))
                self.selection.sliding = [kink for kink in self.selection.sliding if kink[0] != unit]
        return True

    def _leaves_zero(self, unit: int) -> bool:
        """Whether a unit at w = 0 has a direction of descent. Its sides are set to those ahead, or to 0."""
        c = float(self.weights[-1]) if self.shape.output_bias else 0.0
        direction = steepest_descent(self.pattern, to_float(self.w), to_float(self.v), c, unit)
        normals = self.pattern.kinks.unit_normals
        if direction is None:
            self._turn(unit, np.zeros(len(normals), int))
            return False
        self._turn(unit, np.where(normals @ direction > 0, 1, -1))
        self.axes[unit] = direction
        return True

    def _turn(self, unit: int, sides: IntArray) -> None:
        for plane in np.flatnonzero(self.pattern.sides[unit] != sides).tolist():
            self.pattern.turn(unit, plane, int(sides[plane]))

    def entry(self, instant_switches: int) -> Entry:
        """The mode that was selected, and the point at which it starts."""
        system, along = self.system, self.selection.sliding
        watched, parameters = self._guards()
        program = _distances(
            StateLayout(system.objective, self.chart), self.shape, len(watched) // self.shape.units
        )
        origin = system.origin_of(self.chart)
        groups: list[EventGroup] = [
            (system.traced(program, origin, parameters), _guards("kink", len(watched)))
        ]
        if along:
            speed = abs(self.selection.velocity).max() + max(
                abs(self._velocity_of(along[0])[1]).max(), 1e-280
            )
            slack = mpfr(
                speed * self.pattern.kinks.lengths[[p for _, p in along]].max() * 2.0 ** (_SLACK - self.bits)
            )
            groups.append((self._function(sliding.exits, along, slack), _guards("exit", 2 * len(along))))
        plain = system.assemble(
            Frame(self.chart, GENERAL),
            origin,
            self._function(sliding.field, along),
            system.sizes(self.chart),
            groups,
            is_well_conditioned=system.structure.rule.is_well_conditioned,
        )
        return _PatternMode(
            **{each.name: getattr(plain, each.name) for each in dataclasses.fields(plain)},
            pattern=self.pattern,
            sliding=along,
            watched=watched,
            lengths=np.linalg.norm(to_float(self.w), axis=1),
            entered=self.t,
            instant_switches=instant_switches,
        ), self.y

    def _guards(self) -> tuple[list[Kink | None], list[Number]]:
        """The kink of each guard, and the parameters of `_distances`: its inward normal and its slack."""
        kinks, sides, n = self.pattern.kinks, self.pattern.sides, self.shape.inputs
        axes = self.axes / np.maximum(np.linalg.norm(self.axes, axis=1, keepdims=True), 1e-300)
        sines = abs(axes @ kinks.unit_normals.T)
        most_touched = int(((sines < 1e-9) & (sides != 0)).sum(axis=1).max())
        nearest = min(max(2 * n + 2, round_up(most_touched + 2, 4)), sides.shape[1])
        watched: list[Kink | None] = []
        parameters: list[Number] = []
        for unit, order in enumerate(np.argsort(sines, axis=1, kind="stable").tolist()):
            size = np.linalg.norm(to_float(self.w[unit])) or 1e-3 * max(abs(float(self.v[unit])), 1e-100)
            slack = size * 2.0 ** (_SLACK - self.bits)
            rows: list[tuple[Kink | None, list[Number]]] = []
            for plane in order[:nearest]:
                if sides[unit, plane] and (unit, plane) not in self.selection.sliding:
                    is_touched = (unit, plane) in self.touching or not self.w[unit].any()
                    normal = kinks.normals[plane] * int(sides[unit, plane])
                    rows.append(((unit, plane), [*normal, mpfr(slack * kinks.lengths[plane] * is_touched)]))
            if order[nearest:] and sides[unit].any():
                slope = sines[unit, order[nearest]] / np.sqrt(n - 1)
                for across in np.linalg.svd(axes[unit : unit + 1])[2][1:]:
                    faces = (
                        np.append(slope * axes[unit] + side * across, slack).tolist() for side in (1, -1)
                    )
                    rows += [(None, [*map(mpfr, face)]) for face in faces]
            # Every unit has the same number of guards. The spare ones are the constant 1.
            spare: list[Number] = [*[0] * n, 1]
            rows += [(None, spare)] * (nearest + 2 * n - 2 - len(rows))
            watched += [kink for kink, _ in rows]
            parameters += [x for _, row in rows for x in row]
        return watched, parameters


@functools.cache
def _guards(kind: str, count: int) -> list[EventSpec]:
    return [EventSpec(Role.GUARD, f"{kind} {k}") for k in range(count)]


@cached
def _distances(layout: StateLayout, shape: Shape, each: int) -> Program:
    """The signed distances of each unit's w from `each` planes, which the extra parameters give."""

    def distances(state: State) -> SymbolArray:
        w, planes = shape.split(state.in_chart(None))[0], state.extra.reshape(shape.units, each, -1)
        return (planes[..., :-1] * w[:, None]).sum(axis=-1) + planes[..., -1]

    return layout.program(distances, shape.units * each * (shape.inputs + 1))
