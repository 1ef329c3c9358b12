"""`out=`: a file that grows with a run, and from which the same call goes on."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
import warnings
from collections.abc import Iterator

import h5py

from flowlab.base.errors import FlowWarning, InputError
from flowlab.base.files import has_contents, writable
from flowlab.flows.problems.formulation import Formulation
from flowlab.flows.problems.problem import Problem
from flowlab.flows.problems.user_code import trace_functions
from flowlab.numbers.json_values import Json
from flowlab.results.flow_record import record_for
from flowlab.results.io import migrations, runs
from flowlab.results.io.arrays import get_json, member, put_json
from flowlab.results.io.container import described_problem, described_programs, reading, text, writing
from flowlab.results.io.dense import read_solution, write_solution
from flowlab.results.io.description import describe
from flowlab.results.io.lock import sole_writer
from flowlab.results.io.programs import changed_role, describe_programs
from flowlab.results.io.user_parts import UserParts
from flowlab.results.record import Record
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution
from flowlab.solver.system import Tolerance

# Seconds of work between two checkpoints. It grows so that writing takes at most this share of the time.
INTERVAL, SHARE = 10.0, 0.1

_UNFINISHED = Ending(
    Reason.WORK_LIMIT,
    "the run was unfinished when this checkpoint was written, and its accuracy is unchecked. "
    "Make the same call, with the same out=, to go on.",
)


class Checkpoints:
    """The solver's `CheckpointStore`, kept in a file. `result` is the run, if the file holds it finished."""

    def __init__(self, formulation: Formulation, out: str | os.PathLike[str]) -> None:
        self.formulation, problem = formulation, formulation.problem
        # The user's function may change the working directory.
        self.target = writable(out).absolute()
        self.problem, self.user_parts = problem, UserParts()
        self.described = describe(problem, self.user_parts)
        self.programs = describe_programs(problem, self.user_parts)
        self.result: Record | None = None
        self.solutions: dict[Tolerance, DenseSolution] = {}
        self.is_stale, self.due = False, time.monotonic() + INTERVAL

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Read the file, and keep other writers from it unless it is finished."""
        with contextlib.ExitStack() as stack:
            self._read()
            if self.result is None:
                stack.enter_context(sole_writer(self.target))
                # Another writer may have ended just now.
                self._read()
            yield

    def load(self, tolerance: Tolerance) -> DenseSolution | None:
        """The run at this tolerance as far as it has come, or None if it has not begun."""
        return _snapshot(self.solutions[tolerance]) if tolerance in self.solutions else None

    def keep(self, tolerance: Tolerance, solution: DenseSolution) -> None:
        """Note a run's progress, and write the file if a checkpoint is due."""
        self.solutions[tolerance], self.is_stale = _snapshot(solution), True
        if time.monotonic() >= self.due:
            self.flush()

    def finish(self, record: Record) -> None:
        """Replace the checkpoint by the finished run."""
        with writing(self.target, "trajectory", self.described, self.programs) as file:
            runs.write(file, record, self.user_parts)

    def flush(self) -> None:
        """Write what has been computed. A failure only warns, so that a full disk does not end the run."""
        began = time.monotonic()
        try:
            if self.is_stale:
                self._write(self.solutions)
            self.is_stale = False
        except (OSError, InputError) as error:
            warnings.warn(f"a checkpoint could not be written: {error}", FlowWarning, stacklevel=2)
        now = time.monotonic()
        self.due = now + max(INTERVAL, (now - began) / SHARE)

    def _write(self, solutions: dict[Tolerance, DenseSolution]) -> None:
        """Write the runs at all tolerances. The file's tables show the one that has come furthest."""
        shown = max(
            solutions, key=lambda key: (solutions[key].segments[0].direction * solutions[key].t, -key.rtol)
        )
        whole = solutions[shown]
        with whole.precision():
            partial = dataclasses.replace(whole, ending=_UNFINISHED, t=whole.last()[1], end_point=None)
        with writing(self.target, "trajectory", self.described, self.programs) as file:
            runs.write(file, record_for(self.formulation, partial, is_finished=False), self.user_parts)
            group = file.create_group("checkpoint")
            listed = [{**vars(key), "is_shown": key == shown and whole.ending is None} for key in solutions]
            put_json(group, "tolerances", listed)
            for number, (entry, solution) in enumerate(zip(listed, solutions.values(), strict=True)):
                if not entry["is_shown"]:
                    write_solution(group.create_group(str(number)), solution, self.user_parts)

    def _read(self) -> None:
        if not has_contents(self.target):
            return
        try:
            with reading(self.target) as file:
                objection = self._take(file)
        except InputError as error:
            raise InputError(f"{error}. Give out= another name, or delete the file") from None
        if objection:
            raise InputError(f"{self.target} holds {objection}. Give out= another name, or delete the file")

    def _take(self, file: h5py.File) -> str | None:
        """Take the result or the checkpoints from the file. If it holds something else, say what."""
        if (kind := text(file, "kind")) != "trajectory":
            return f"a {kind!r:.20}, and no trajectory"
        if difference := first_difference(described_problem(file), self.described):
            return f"a different problem: {difference}"
        if difference := other_function(file, self.problem, self.programs):
            return f"a different problem: {difference}"
        run = runs.read(file, self.user_parts)
        if run.is_finished:
            self.result = run
            trace_functions(run.problem)
        elif "checkpoint" in list(file) and run.formulation.subspace == self.formulation.subspace:
            group = member(file, "checkpoint")
            for number, entry in enumerate(get_json(group, "tolerances")):
                is_shown = entry.pop("is_shown")
                if entry["dither"] and "floor_factor" not in entry:
                    # Its steps got no random errors, so it would check less.
                    continue
                fields: Json = {key: tuple(x) if isinstance(x, list) else x for key, x in entry.items()}
                if is_shown:
                    solution = dataclasses.replace(run.solution, ending=None)
                else:
                    integrated = self.formulation.integrated.problem
                    solution = read_solution(member(group, str(number)), integrated, self.user_parts)
                self.solutions[Tolerance(**fields)] = solution
        return None


def _snapshot(solution: DenseSolution) -> DenseSolution:
    """A copy that later steps leave alone. The solver changes a solution's lists, but no segment in them."""
    return dataclasses.replace(solution, segments=list(solution.segments), events=list(solution.events))


def other_function(file: h5py.File, problem: Problem, programs: Json) -> str | None:
    """Which of the user's functions is not the one that the file was made with, in words."""
    if stored := text(file, "fingerprint"):
        role = None if migrations.has_fingerprint(problem, stored) else "one of your functions"
    else:
        role = changed_role(described_programs(file), programs)
    return role and f"{role}, or a number that it uses, is not the same"


def first_difference(stored: object, asked: object, name: str = "problem") -> str | None:
    """The first difference between two JSON descriptions, in words, or None if there is none."""
    if stored == asked or name == "teacher_name":
        return None
    if isinstance(stored, dict) and isinstance(asked, dict):
        found = (first_difference(stored.get(key), asked.get(key), key) for key in asked | stored)
        inner = next(filter(None, found), None)
        return inner and (inner if name == "problem" else f"{name}.{inner}")
    return f"{name} is {stored!r:.60} there and {asked!r:.60} here"
