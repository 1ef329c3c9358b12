"""A sweep's plan in another process, whose copy of a user's module may have other values in it."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Hashable

from flowlab.base.errors import InputError
from flowlab.numbers.json_values import Json
from flowlab.numbers.types import IntArray
from flowlab.results.io.description import describe
from flowlab.results.io.programs import changed_role, describe_programs
from flowlab.results.io.user_parts import UserParts
from flowlab.solver.system import kept
from flowlab.sweeps.grids import Grid
from flowlab.sweeps.outcomes import Outcomes
from flowlab.sweeps.plan import Plan

Work = Callable[[Plan, Grid, IntArray], Outcomes]

# The plans that this process has been sent, by their names.
_received: dict[Hashable, Plan] = {}


class OtherFunction(InputError):
    """A worker's copy of a user's function is not the sender's."""


def _programs(plan: Plan) -> Json:
    user_parts = UserParts()
    describe(plan.template, user_parts)
    return describe_programs(plan.template, user_parts)


class SentPlan:
    """A plan, with the programs that its functions have where it is sent from."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.programs, self.name = plan, _programs(plan), uuid.uuid4()

    def run(self, work: Work, starts: Grid, indices: IntArray) -> Outcomes:
        """Do `work` in a worker. Each process compares the programs once, and then keeps its plan."""
        return work(kept(_received, self.name, self._compared), starts, indices)

    def _compared(self) -> Plan:
        if role := changed_role(self.programs, _programs(self.plan)):
            raise OtherFunction(
                f"on a worker, {role} or a number that it uses is not the same as here, as when a module has "
                "been changed since it was imported; expected the same function, with such numbers in args"
            )
        return self.plan
