"""What the substitutes rely on in Python and its libraries."""

import dataclasses
import math
import typing

import mpmath
import numpy as np
import pytest

from flowlab.tracing.libraries import for_stand_ins
from flowlab.tracing.namespaces import Namespace


def test_only_the_constants_of_math_stand_for_more_than_their_decimals():
    def seen(value):
        return for_stand_ins(lambda constant: constant(dps=30), value)

    with mpmath.workdps(30):
        assert [*map(seen, (math.pi, math.tau, math.e))] == [+mpmath.pi, 2 * mpmath.pi, +mpmath.e]
    for value in (np.pi, np.e, 3.141592653589793):
        assert seen(value) is value


class Annotated:
    sin: typing.Callable = math.sin


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    sin: typing.Callable = math.sin


class Container(Annotated):
    def __getitem__(self, index):
        return index


@pytest.mark.parametrize(("kind", "is_substituted"), [(Annotated, True), (Slotted, True), (Container, False)])
def test_an_object_gets_a_proxy_unless_it_has_operators(kind, is_substituted):
    namespace = Namespace(lambda value: math.cos if value is math.sin else value)
    assert namespace(kind()).sin is (math.cos if is_substituted else math.sin)
