"""float64 and double-double numbers whose operators write LLVM instructions.

Each holds a scalar or a vector of lanes. The stepper and the traced fields both get their double-double
arithmetic from here. Its algorithms are those of Joldes, Muller and Popescu, ACM TOMS 44 (2017).
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

from llvmlite import ir

from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64
from flowlab.numbers.types import Number


class Operators(ABC):
    """The operators that follow from +, *, / and negation."""

    @abstractmethod
    def like(self, number: Number) -> Self:
        """A constant or a `Double`, as a number of this kind."""

    @abstractmethod
    def __add__(self, other: Number) -> Self: ...

    @abstractmethod
    def __mul__(self, other: Number) -> Self: ...

    @abstractmethod
    def __truediv__(self, other: Number) -> Self: ...

    @abstractmethod
    def __neg__(self) -> Self: ...

    def __sub__(self, other: Number) -> Self:
        return self + -other

    def __rsub__(self, other: Number) -> Self:
        return -self + other

    def __radd__(self, other: Number) -> Self:
        return self + other

    def __rmul__(self, other: Number) -> Self:
        return self * other

    def __rtruediv__(self, other: Number) -> Self:
        return self.like(other) / self


@dataclass(frozen=True, eq=False)
class Double(Operators):
    """A float64, or one in each lane."""

    builder: ir.IRBuilder
    value: ir.Value
    # ("contract",) lets a·b + c fuse. The error-free sums of a `Pair` must never do so.
    flags: tuple[str, ...] = ()

    BITS: ClassVar = FLOAT64.bits

    def like(self, number: Number) -> Double:
        if isinstance(number, Double):
            return number
        kind = self.value.type
        is_vector = isinstance(kind, ir.VectorType)
        return self._with(ir.Constant(kind, [float(number)] * kind.count if is_vector else float(number)))

    def _with(self, value: ir.Value) -> Double:
        return Double(self.builder, value, self.flags)

    @property
    def high(self) -> Double:
        return self

    @property
    def limbs(self) -> tuple[ir.Value, ...]:
        """The values that hold the number in registers. A `Pair` has two, and a wide number has more."""
        return (self.value,)

    def __add__(self, other: Number) -> Double:
        return self._with(self.builder.fadd(self.value, self.like(other).value, flags=self.flags))

    def __mul__(self, other: Number) -> Double:
        return self._with(self.builder.fmul(self.value, self.like(other).value, flags=self.flags))

    def __truediv__(self, other: Number) -> Double:
        return self._with(self.builder.fdiv(self.value, self.like(other).value))

    def __neg__(self) -> Double:
        return self._with(self.builder.fneg(self.value))

    def __abs__(self) -> Double:
        return self.intrinsic("fabs")

    def __lt__(self, other: Number) -> ir.Value:
        return self.compare("<", other)

    def compare(self, relation: str, other: Number) -> ir.Value:
        """The mask of a relation such as "<=". It is false if an operand is NaN, even for "!="."""
        return self.builder.fcmp_ordered(relation, self.value, self.like(other).value)

    def is_finite(self) -> ir.Value:
        return abs(self) < math.inf

    def is_ordinary(self) -> ir.Value:
        """The mask of the lanes that are neither zero, infinite nor NaN."""
        return self.builder.and_(self.is_finite(), self.compare("!=", 0))

    def binade(self) -> Double:
        """⌊log₂|x|⌋ in each lane, and −1023 below the normal numbers."""
        bits = self._bits(abs(self))
        # The exponent's field becomes the last bits of 2⁵². AVX2 has no conversion from wide integers.
        field = self.builder.or_(self.builder.lshr(bits, bits.type(52)), self._bits(self.like(2**52)))
        return self._with(self.builder.bitcast(field, self.value.type)) - (2**52 + 1023)

    def power_of_two(self) -> Double:
        """2ˣ in each lane, for a whole x from −1022 to 1023."""
        bits = self._bits(self + (2**52 + 1023))
        return self._with(self.builder.bitcast(self.builder.shl(bits, bits.type(52)), self.value.type))

    def scaled(self, power: Double) -> Double:
        """x · 2^power in each lane, for a whole power. Two factors reach further than one could."""
        power = power.where(power < 2044, 2044)
        power = power.where(-power < 2044, -2044)
        half = (power * 0.5).intrinsic("floor")
        return self * half.power_of_two() * (power - half).power_of_two()

    def _bits(self, x: Double) -> ir.Value:
        return self.builder.bitcast(x.value, ir.VectorType(ir.IntType(64), x.value.type.count))

    def where(self, condition: ir.Value, otherwise: Number) -> Double:
        """This number where `condition` holds, and `otherwise` elsewhere."""
        return self._with(self.builder.select(condition, self.value, self.like(otherwise).value))

    def sqrt(self) -> Double:
        return self.intrinsic("sqrt")

    def intrinsic(self, name: str, *others: Double) -> Double:
        """One of LLVM's intrinsic functions, such as "fma", of this number and the others."""
        kind = self.value.type
        suffix = f"v{kind.count}f64" if isinstance(kind, ir.VectorType) else "f64"
        return self._with(self._call(f"llvm.{name}.{suffix}", [self.value, *(x.value for x in others)]))

    def libm(self, name: str, *others: Double) -> Double:
        """A function of the C library, lane by lane."""
        result = self.value
        for lane in map(ir.IntType(32), range(result.type.count)):
            arguments = [self.builder.extract_element(x.value, lane) for x in (self, *others)]
            result = self.builder.insert_element(result, self._call(name, arguments), lane)
        return self._with(result)

    def _call(self, name: str, arguments: list[ir.Value]) -> ir.Value:
        module, kind = self.builder.module, arguments[0].type
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(kind, [kind] * len(arguments)), name)
        return self.builder.call(module.globals[name], arguments)


@dataclass(frozen=True, eq=False)
class Pair(Operators):
    """A double-double: the unevaluated sum high + low."""

    high: Double
    low: Double

    BITS: ClassVar = DOUBLE_DOUBLE.bits

    def like(self, number: Number) -> Pair:
        if isinstance(number, Pair):
            return number
        if isinstance(number, Double):
            return Pair(number, number.like(0))
        packed = DOUBLE_DOUBLE.pack([number])[0]
        return Pair(self.high.like(packed.real), self.high.like(packed.imag))

    @property
    def limbs(self) -> tuple[ir.Value, ...]:
        return self.high.value, self.low.value

    @property
    def leading(self) -> Double:
        """A double with the same sign, which is zero, infinite or NaN just if the number is."""
        return self.high

    def log2(self) -> Double:
        """log₂ x, to the accuracy of a double."""
        return self.high.libm("log2")

    def scaled(self, power: Double) -> Pair:
        return Pair(self.high.scaled(power), self.low.scaled(power))

    @classmethod
    def _sum(cls, a: Double, b: Double) -> Self:
        """a + b exactly, by Knuth's TwoSum."""
        total = a + b
        b_part = total - a
        return cls(total, (a - (total - b_part)) + (b - b_part))

    @classmethod
    def _ordered_sum(cls, large: Double, small: Double) -> Self:
        """large + small exactly, by Dekker's Fast2Sum."""
        total = large + small
        return cls(total, small - (total - large))

    def __add__(self, other: Number) -> Pair:
        other = self.like(other)
        highs, lows = self._sum(self.high, other.high), self._sum(self.low, other.low)
        partial = self._ordered_sum(highs.high, highs.low + lows.high)
        return self._ordered_sum(partial.high, partial.low + lows.low)

    def __mul__(self, other: Number) -> Pair:
        other = self.like(other)
        product = self.high * other.high
        error = self.high.intrinsic("fma", other.high, -product)
        cross = self.low.intrinsic("fma", other.high, self.high * other.low)
        return self._ordered_sum(product, error + cross)

    def __truediv__(self, other: Number) -> Pair:
        other = self.like(other)
        quotient = self.high / other.high
        remainder = (-quotient).intrinsic("fma", other.high, self.high) + self.low
        return self._ordered_sum(quotient, (-quotient).intrinsic("fma", other.low, remainder) / other.high)

    def __neg__(self) -> Pair:
        return Pair(-self.high, -self.low)

    def __abs__(self) -> Pair:
        return (-self).where(self.high < 0, self)

    def __lt__(self, other: Number) -> ir.Value:
        other = self.like(other)
        tie = self.high.compare("==", other.high)
        return self.high.builder.select(tie, self.low < other.low, self.high < other.high)

    def where(self, condition: ir.Value, otherwise: Number) -> Pair:
        otherwise = self.like(otherwise)
        return Pair(self.high.where(condition, otherwise.high), self.low.where(condition, otherwise.low))

    def sqrt(self) -> Pair:
        root = self.high.sqrt()
        remainder = (-root).intrinsic("fma", root, self.high) + self.low
        return self.where(self.high.compare("==", 0), self._ordered_sum(root, remainder / (root + root)))
