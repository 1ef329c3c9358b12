"""Python's operators and NumPy's functions, in terms of a few primitive operations."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from typing import Any, Self, TypeVar

from gmpy2 import mpq

from flowlab.numbers.exact import rational
from flowlab.numbers.types import Number
from flowlab.tracing.arrays import StandIn, choose, is_number

AnyScalar = TypeVar("AnyScalar", bound="Scalar")


class NeedsFloats(TypeError):
    """A function turned its argument into a float, so it can only be run on floats."""


def _binary(operation: str, reflected: bool = False) -> Callable[[Scalar, object], Any]:
    """The method for a binary operator, which applies this primitive."""

    def method(self: Scalar, other: Any) -> object:
        if type(other) is not type(self):
            if not is_number(other):
                return NotImplemented
            other = self.like(other)
        return other.apply(operation, self) if reflected else self.apply(operation, other)

    return method


def _unary(operation: str) -> Callable[[AnyScalar], AnyScalar]:
    return lambda self: self.apply(operation)


def _of_numbers(formula: Callable[[Any, Any], object]) -> Callable[[Scalar, object], Any]:
    """The method for a binary operator, which applies `formula` to two stand-ins of one kind."""
    return lambda self, other: (
        formula(self, self.like(other)) if isinstance(other, StandIn) or is_number(other) else NotImplemented
    )


class Scalar(StandIn):
    """A stand-in for a real number. NumPy finds `sin` and the rest by their names.

    A smooth function whose formula has cases selects them with `if_less`, which never makes a guard.
    """

    __slots__ = ()

    def apply(self, operation: str, *others: Self) -> Self:
        """The result of a primitive whose operands are this and the `others`."""
        raise NotImplementedError

    def like(self, number: Number) -> Self:
        raise NotImplementedError

    def to_integer(self, rounding: str) -> Self:
        """Round by "floor", "ceil", "trunc" or "rint"."""
        raise NotImplementedError

    def choose(self, then: Number, otherwise: Number) -> Number:
        return choose(self != 0, then, otherwise)

    def if_less(self, bound: Number, then: Number, otherwise: Number) -> Self:
        """`then` if this is less than `bound`, else `otherwise`."""
        return self.apply("if_less", self.like(bound), self.like(then), self.like(otherwise))

    def at_kink(self) -> Self:
        """This number, marked as the first operand of an `if_less` or an `abs` that is not smooth."""
        return self

    def in_proofs(self, formula: Callable[..., Self], *operands: Number) -> Self:
        """This number, which a proof computes as formula(*operands). That may overflow, but has no cases."""
        return self

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", reflected=True)
    __rpow__ = _binary("pow", reflected=True)
    __neg__ = _unary("neg")
    sqrt, exp, expm1, log, log1p = map(_unary, ("sqrt", "exp", "expm1", "log", "log1p"))
    sin, cos, arctan, erf, erfc = map(_unary, ("sin", "cos", "atan", "erf", "erfc"))

    __floordiv__ = _of_numbers(lambda a, b: (a / b).floor())
    __rfloordiv__ = _of_numbers(lambda b, a: a // b)
    __mod__ = _of_numbers(lambda a, b: a - b * (a // b))
    __rmod__ = _of_numbers(lambda b, a: a % b)
    __divmod__ = _of_numbers(lambda a, b: (a // b, a % b))
    fmod = _of_numbers(lambda a, b: a - b * (a / b).trunc())

    def _size(self) -> Self:
        """The absolute value within a smooth formula. It is not marked as a kink."""
        return self.apply("abs")

    def floor(self) -> Self:
        return self.to_integer("floor")

    def ceil(self) -> Self:
        return self.to_integer("ceil")

    def trunc(self) -> Self:
        return self.to_integer("trunc")

    def rint(self) -> Self:
        return self.to_integer("rint")

    __floor__, __ceil__, __trunc__ = floor, ceil, trunc

    def __round__(self, decimals: int | None = None) -> Self:
        unit = mpq(10) ** -(decimals or 0)
        return (self / unit).rint() * unit

    def __abs__(self) -> Self:
        return self.at_kink()._size()

    def fabs(self) -> Self:
        return self.__abs__()

    def __pow__(self, exponent: Number) -> Self:
        if isinstance(exponent, Scalar) or not is_number(exponent):
            return _binary("pow")(self, exponent)
        power = rational(exponent)
        if power.denominator > 2 or abs(power) > 64:
            return self.apply("pow", self.like(exponent))
        if power <= 0:
            return 1 / self**-power if power else self.like(1)
        if power.denominator == 2:
            return self.sqrt() ** power.numerator
        if power == 1:
            return self
        root = self ** (power.numerator // 2)
        return root * root * self if power % 2 else root * root

    def __pos__(self) -> Self:
        return self

    conjugate = item = __pos__
    real = property(__pos__)

    def __float__(self) -> float:
        raise NeedsFloats("it turns its argument into a float")

    def tan(self) -> Self:
        return self.sin() / self.cos()

    def arcsin(self) -> Self:
        return 2 * (self / (1 + ((1 - self) * (1 + self)).sqrt())).arctan()

    def arccos(self) -> Self:
        return ((1 - self) * (1 + self)).sqrt().arctan2(self)

    def arctan2(self, x: Number) -> Self:
        x = self.like(x)
        angle = 2 * (self / (self.hypot(x) + x._size())._or_one()).arctan()
        half_turn = self.at_kink().if_less(0, -4, 4) * self.like(1).arctan()
        angle = x.if_less(0, half_turn - angle, angle)
        return angle.in_proofs(lambda y, x: 2 * (y / (y.hypot(x) + x)).arctan(), self, x)

    def hypot(self, other: Number) -> Self:
        a, b = self._size(), self.like(other)._size()
        small, large = a.if_less(b, a, b), a.if_less(b, b, a)
        length = large * (1 + (small / large._or_one()) ** 2).sqrt()
        return length.in_proofs(lambda a, b: (a * a + b * b).sqrt(), self, other)

    def _or_one(self) -> Self:
        """This size, or 1 if it is zero: a safe divisor for a dividend that vanishes with it."""
        return (-self).if_less(0, self, 1)

    def sinh(self) -> Self:
        return (self.expm1() - (-self).expm1()) / 2

    def cosh(self) -> Self:
        return (self.exp() + (-self).exp()) / 2

    def tanh(self) -> Self:
        side = self.if_less(0, -1, 1)
        excess = (-2 * side * self).expm1()
        return (-side * excess / (excess + 2)).in_proofs(lambda a: 1 - 2 / ((a + a).exp() + 1), self)

    def arcsinh(self) -> Self:
        side = self.if_less(0, -1, 1)
        value = side * (side * self + self * (self / (1 + self.hypot(1)))).log1p()
        return value.in_proofs(lambda a: (a + a.hypot(1)).log(), self)

    def arccosh(self) -> Self:
        return (self - 1 + (self - 1).sqrt() * (self + 1).sqrt()).log1p()

    def arctanh(self) -> Self:
        return (self.log1p() - (-self).log1p()) / 2

    def cbrt(self) -> Self:
        return Scalar.sign(self) * self._size() ** mpq(1, 3)

    def exp2(self) -> Self:
        return 2**self

    def log2(self) -> Self:
        return self.log() / self.like(2).log()

    def log10(self) -> Self:
        return self.log() / self.like(10).log()

    def expit(self) -> Self:
        decay = (-self._size()).exp()
        return (self.if_less(0, decay, 1) / (1 + decay)).in_proofs(lambda a: 1 / (1 + (-a).exp()), self)

    def ndtr(self) -> Self:
        return (-self / self.like(2).sqrt()).erfc() / 2

    def logaddexp(self, other: Number) -> Self:
        small, large = self.if_less(other, self, other), self.if_less(other, other, self)
        value = large + (small - large).exp().log1p()
        return value.in_proofs(lambda a, b: (a.exp() + b.exp()).log(), self, other)

    def logaddexp2(self, other: Number) -> Self:
        unit = self.like(2).log()
        return (self * unit).logaddexp(other * unit) / unit

    def log_expit(self) -> Self:
        return -(-self).logaddexp(0)

    def radians(self) -> Self:
        return self * self.like(1).arctan() / 45

    def degrees(self) -> Self:
        return self * 45 / self.like(1).arctan()

    deg2rad, rad2deg = radians, degrees

    def sign(self) -> Self:
        return self.at_kink().if_less(0, -1, (-self).at_kink().if_less(0, 1, 0))

    def maximum(self, other: Number) -> Self:
        return self.at_kink().if_less(other, other, self)

    def minimum(self, other: Number) -> Self:
        return self.at_kink().if_less(other, self, other)

    def heaviside(self, at_zero: Number) -> Self:
        side = self.sign()
        return side._size().if_less(1, at_zero, (side + 1) / 2)

    def copysign(self, other: Number) -> Self:
        return self.like(other).sign().if_less(0, -abs(self), abs(self))

    def interp(self: Any, knots: list[Number], values: list[Number]) -> Scalar:
        """`np.interp`: linear between the knots, and constant beyond them. This needs comparisons."""
        k = bisect.bisect_right(knots, self)
        if 0 < k < len(knots):
            return self._between(knots[k - 1 : k + 1], values[k - 1 : k + 1])
        return self.like(values[-1 if k else 0])

    def _between(self, knots: list[Number], values: list[Number]) -> Self:
        """The value at this number of the line through two points."""
        a, b, at_a, at_b = map(self.like, (*knots, *values))
        return at_a + (self - a) * ((at_b - at_a) / (b - a))


def if_less(a: Number, b: Number, then: Number, otherwise: Number) -> Any:
    """`then` if a < b, else `otherwise`, without a branch that a trace could not follow."""
    stand_in = a if isinstance(a, Scalar) else b
    if isinstance(stand_in, Scalar):
        return stand_in.like(a).if_less(b, then, otherwise)
    return then if a < b else otherwise
