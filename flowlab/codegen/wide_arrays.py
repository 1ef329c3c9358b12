"""Moving wide numbers between arrays, which keep the digits of each together, and SIMD lanes."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from flowlab.codegen.digits import Digits
from flowlab.codegen.packs import INDEX, PACK, shuffle
from flowlab.codegen.reals import Double
from flowlab.codegen.wide import SLOT
from flowlab.numbers.formats import LANES
from flowlab.numbers.radix import SLOTS

# Where the fields of `radix.STORED` begin.
COUNT, EXPONENT, DIGITS = range(3)


def _transposed(builder: ir.IRBuilder, rows: Sequence[ir.Value]) -> list[ir.Value]:
    """The transpose of a 4 × 4 matrix, whose rows are packs."""
    assert len(rows) == LANES == 4
    pairs = [
        [shuffle(builder, rows[k], rows[k + 1], [j, j + 4, j + 2, j + 6]) for k in (0, 2)] for j in (0, 1)
    ]
    return [shuffle(builder, a, b, [k, k + 1, k + 4, k + 5]) for k in (0, 2) for a, b in pairs]


def _pack_at(builder: ir.IRBuilder, number: ir.Value, slot: int) -> ir.Value:
    return builder.gep(builder.bitcast(number, SLOT), [INDEX(slot // LANES)])


def gather(builder: ir.IRBuilder, places: Sequence[ir.Value], digits: int) -> Digits:
    """The first digits of the numbers at these addresses, one in each lane."""
    slots: list[ir.Value] = []
    while len(slots) < DIGITS + digits:
        rows = [builder.load(_pack_at(builder, place, len(slots)), align=8) for place in places]
        slots += _transposed(builder, rows)
    return Digits.of([Double(builder, x) for x in slots[EXPONENT : DIGITS + digits]])


def scatter(places: Sequence[ir.Value], count: Double, number: Digits) -> None:
    """Store the numbers in the first lanes at these addresses, as having `count` digits."""
    builder, slots = count.builder, [count.value, *number.limbs, *[PACK(None)] * SLOTS]
    for slot in range(0, SLOTS, LANES):
        for place, row in zip(places, _transposed(builder, slots[slot : slot + LANES]), strict=False):
            builder.store(row, _pack_at(builder, place, slot), align=8)
