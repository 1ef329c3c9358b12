"""Named tuples that compiled functions pass by address.

numba would pass every field of every array in one, which is hundreds of values in each call of the stepper.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.extending import lower_getattr_generic, models, register_model


class Reference(types.Type):
    """The address of a named tuple of the type `target`, which stays as it is while compiled code runs."""

    def __init__(self, target: types.BaseNamedTuple) -> None:
        super().__init__(f"reference({target.instance_class.__module__}.{target})")
        self.target = target

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        """What stands for the type in a function's name, which a counter already makes unique."""
        return self.target.instance_class.__name__, ()


@register_model(Reference)
class _Model(models.PrimitiveModel):
    """A `Reference` is held as a pointer."""

    def __init__(self, manager: DataModelManager, kind: Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


def stored(
    context: BaseContext, builder: ir.IRBuilder, kind: Reference, members: Sequence[ir.Value]
) -> ir.Value:
    """The address of a tuple of `members`, on the stack."""
    return cgutils.alloca_once_value(builder, context.make_tuple(builder, kind.target, members))


@lower_getattr_generic(Reference)
def member(
    context: BaseContext, builder: ir.IRBuilder, kind: Reference, address: ir.Value, name: str
) -> ir.Value:
    """Load the field `name`."""
    value = builder.load(cgutils.gep_inbounds(builder, address, 0, kind.target.fields.index(name)))
    # Otherwise each store to an array would make LLVM load the addresses of all arrays again.
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value
