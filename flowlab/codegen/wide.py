"""Multiprecision numbers that lie in memory, and whose operators write calls.

A long formula in them, such as a series, is short code however many digits there are.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gmpy2 import mpfr
from llvmlite import ir

from flowlab.codegen import cgutils
from flowlab.codegen.digits import Digits
from flowlab.codegen.packs import INDEX, PACK
from flowlab.codegen.reals import Double, Operators, Pair
from flowlab.numbers.formats import LANES
from flowlab.numbers.radix import DIGIT_BITS, Radix
from flowlab.numbers.types import Number

# The type of the address of a number in memory, whose limbs are packs.
SLOT = PACK.as_pointer()

# The bits that a first guess, made in doubles, is sure to have.
_GUESS_BITS = 50


def read(builder: ir.IRBuilder, slot: ir.Value, count: int) -> list[Double]:
    """Load the first `count` limbs of a number in memory."""
    return [Double(builder, builder.load(builder.gep(slot, [INDEX(k)]), align=8)) for k in range(count)]


def write(builder: ir.IRBuilder, slot: ir.Value, limbs: Sequence[ir.Value]) -> None:
    """Store the limbs of a number."""
    for k, limb in enumerate(limbs):
        builder.store(limb, builder.gep(slot, [INDEX(k)]), align=8)


@dataclass(frozen=True, eq=False)
class Wide(Operators):
    """A wide number in each lane. Its exponent and its digits lie at the address `slot`."""

    builder: ir.IRBuilder
    slot: ir.Value
    radix: Radix

    @property
    def BITS(self) -> int:
        return self.radix.bits

    @property
    def limbs(self) -> list[ir.Value]:
        return self.loaded().limbs

    def loaded(self) -> Digits:
        """The number in registers."""
        return Digits.of(read(self.builder, self.slot, self.radix.digits + 1))

    def _head(self) -> tuple[Double, Double]:
        """The exponent and the mantissa."""
        number = self.loaded()
        return number.exponent, number.mantissa()

    @property
    def leading(self) -> Double:
        """The first digit, which has the sign of the number, and is zero, infinite or NaN just if it is."""
        return read(self.builder, self.slot, 2)[1]

    @property
    def high(self) -> Double:
        """The number to the accuracy of a double."""
        exponent, mantissa = self._head()
        return mantissa.scaled(exponent * DIGIT_BITS)

    def log2(self) -> Double:
        exponent, mantissa = self._head()
        return mantissa.libm("log2") + exponent * DIGIT_BITS

    def to_pair(self) -> Pair:
        """The number rounded to a double-double."""
        high = self.high
        rest = (self - high).high
        nearest = (high + rest).where(high.is_finite(), high)
        return Pair(nearest, (rest - (nearest - high)).where(nearest.is_finite(), 0))

    def like(self, number: Number) -> Wide:
        if isinstance(number, Wide):
            return number
        if isinstance(number, Double):
            return self._call("from_double", lambda x: Digits.from_double(x, self.radix), number)
        parts, module = self.radix.split(mpfr(number, self.BITS + 64)), self.builder.module
        kind = ir.ArrayType(PACK, len(parts))
        constant = ir.GlobalVariable(module, kind, module.get_unique_name("constant"))
        constant.linkage, constant.global_constant = "private", True
        constant.initializer = kind([PACK([float(part)] * LANES) for part in parts])
        return Wide(self.builder, self.builder.bitcast(constant, SLOT), self.radix)

    def _call(self, name: str, meaning: Callable[..., Digits], *operands: Wide | Double | ir.Value) -> Wide:
        """Call the routine `name`, which is written from `meaning` when it is first needed."""
        module, name = self.builder.module, f"wide{self.radix.digits}.{name}"
        result = cgutils.alloca_once(self.builder, PACK, self.radix.digits + 1)
        arguments = [
            x.slot if isinstance(x, Wide) else x.value if isinstance(x, Double) else x for x in operands
        ]
        if name not in module.globals:
            prototype = ir.FunctionType(ir.VoidType(), [SLOT, *(x.type for x in arguments)])
            routine = ir.Function(module, prototype, name)
            routine.linkage = "internal"
            body = ir.IRBuilder(routine.append_basic_block())
            kinds = {SLOT: lambda x: Wide(body, x, self.radix).loaded(), PACK: lambda x: Double(body, x)}
            values = [kinds[x.type](x) if x.type in kinds else x for x in routine.args[1:]]
            write(body, routine.args[0], meaning(*values).limbs)
            body.ret_void()
        self.builder.call(module.globals[name], [result, *arguments])
        return Wide(self.builder, result, self.radix)

    def __add__(self, other: Number) -> Wide:
        return self._call("add", operator.add, self, self.like(other))

    def __mul__(self, other: Number) -> Wide:
        return self._call("mul", operator.mul, self, self.like(other))

    def __neg__(self) -> Wide:
        return self._call("neg", operator.neg, self)

    def __abs__(self) -> Wide:
        return self._call("abs", abs, self)

    def __lt__(self, other: Number) -> ir.Value:
        return (self - self.like(other)).leading < 0

    def where(self, condition: ir.Value, otherwise: Number) -> Wide:
        return self._call("where", Digits.where, self, condition, self.like(otherwise))

    def _shifted(self, places: Double) -> Wide:
        """x · B^places, where B is the base of the digits."""
        return self._call("shift", lambda x, by: Digits(x.exponent + by, x.digits), self, places)

    def scaled(self, power: Double) -> Wide:
        """x · 2^power, for a whole power."""
        places = (power / DIGIT_BITS).intrinsic("floor")
        return (self * power.like(1).scaled(power - places * DIGIT_BITS))._shifted(places)

    def _doublings(self) -> range:
        """Newton's steps that bring a guess to half of the bits. The last step is Karp and Markstein's."""
        return range(math.ceil(math.log2((self.BITS + 8) / _GUESS_BITS)) - 1)

    def __truediv__(self, other: Number) -> Wide:
        other = self.like(other)
        exponent, mantissa = other._head()
        inverse, negated = self.like(1 / mantissa)._shifted(-exponent), -other
        for _ in self._doublings():
            inverse += inverse * (negated * inverse + 1)
        quotient = self * inverse
        estimate = self.leading / other.leading
        return (quotient + inverse * (negated * quotient + self)).where(estimate.is_ordinary(), estimate)

    def sqrt(self) -> Wide:
        exponent, mantissa = self._head()
        half = (exponent * 0.5).intrinsic("floor")
        guess = 1 / mantissa.scaled((exponent - half * 2) * DIGIT_BITS).sqrt()
        inverse, factor = self.like(guess)._shifted(-half), self * -0.5
        for _ in self._doublings():
            inverse += inverse * (factor * inverse * inverse + 0.5)
        root, estimate = self * inverse, self.leading.sqrt()
        return (root + inverse * (self - root * root) * 0.5).where(estimate.is_ordinary(), estimate)


# A number whose operators write instructions in LLVM's intermediate representation.
IrNumber = Double | Pair | Wide
