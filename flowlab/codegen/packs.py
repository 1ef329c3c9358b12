"""Moving packs of lanes between memory and registers, and the matrix product that is built on that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from llvmlite import ir

from flowlab.codegen import cgutils
from flowlab.codegen.reals import Double, Pair
from flowlab.numbers.formats import LANES

INDEX = ir.IntType(64)
PACK = ir.VectorType(ir.DoubleType(), LANES)
ADDRESS = ir.DoubleType().as_pointer()
KERNEL = ir.FunctionType(ir.VoidType(), [ADDRESS] * 3 + [INDEX] * 2)
_LANE = ir.IntType(32)


class ArrayFields(Protocol):
    """An array of compiled code, as numba holds it."""

    data: ir.Value
    shape: ir.Value


def broadcast(builder: ir.IRBuilder, x: ir.Value, vector: ir.VectorType) -> ir.Value:
    """A vector with the scalar x in every lane."""
    blank, order = ir.Constant(vector, ir.Undefined), ir.Constant(ir.VectorType(_LANE, vector.count), None)
    return builder.shuffle_vector(builder.insert_element(blank, x, _LANE(0)), blank, order)


def indices(builder: ir.IRBuilder, index: ir.Value, vector: ir.VectorType, *, is_run: bool) -> ir.Value:
    """An integer as a float in every lane, or the run of integers that starts with it."""
    first = broadcast(builder, builder.sitofp(index, vector.element), vector)
    return builder.fadd(first, vector([float(lane) if is_run else 0.0 for lane in range(vector.count)]))


def shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, order: Sequence[int]) -> ir.Value:
    """The vector of the lanes at the places `order`, counted through `first` and then `second`."""
    return builder.shuffle_vector(first, second, ir.VectorType(_LANE, len(order))(list(order)))


class Packs:
    """Reads and writes numbers of one or two limbs. In registers each limb is a vector of lanes."""

    def __init__(self, builder: ir.IRBuilder, limbs: int, pack: ir.VectorType = PACK) -> None:
        self.builder, self.limbs, self.pack = builder, limbs, pack
        self.block = ir.VectorType(ir.DoubleType(), limbs * pack.count).as_pointer()

    def number(self, limbs: Sequence[ir.Value]) -> Double | Pair:
        """The number with these limbs."""
        if self.limbs == 1:
            return Double(self.builder, limbs[0], ("contract",))
        return Pair(*(Double(self.builder, limb) for limb in limbs))

    def address(self, base: ir.Value, stride: ir.Value, row: ir.Value, column: ir.Value) -> ir.Value:
        """The address of an entry in an array whose rows are `stride` numbers apart."""
        builder = self.builder
        position = builder.mul(builder.add(builder.mul(stride, row), column), INDEX(self.limbs))
        return builder.gep(builder.bitcast(base, ADDRESS), [position])

    def load(self, address: ir.Value) -> list[ir.Value]:
        """The limbs of a pack of neighbouring numbers. In memory, the limbs of each number lie together."""
        block = self.builder.load(self.builder.bitcast(address, self.block), align=8)
        interleaved = range(block.type.count)
        return [
            shuffle(self.builder, block, block, interleaved[limb :: self.limbs]) for limb in range(self.limbs)
        ]

    def store(self, address: ir.Value, limbs: Sequence[ir.Value]) -> None:
        lanes = self.pack.count
        order = [limb * lanes + lane for lane in range(lanes) for limb in range(self.limbs)]
        block = shuffle(self.builder, limbs[0], limbs[-1], order)
        self.builder.store(block, self.builder.bitcast(address, self.block), align=8)

    def broadcast(self, address: ir.Value) -> list[ir.Value]:
        """The one number at `address`, in every lane."""
        limbs = (self.builder.load(self.builder.gep(address, [INDEX(k)])) for k in range(self.limbs))
        return [broadcast(self.builder, x, self.pack) for x in limbs]


def write_product(
    builder: ir.IRBuilder,
    limbs: int,
    weights: ArrayFields,
    X: ArrayFields,
    out: ArrayFields,
    terms: ir.Value,
    columns: ir.Value,
) -> None:
    """out = X @ weights on numba arrays with padded rows. LLVM would not vectorise loops this short."""
    packs = Packs(builder, limbs)

    def entry(array: ArrayFields, row: ir.Value, column: ir.Value) -> ir.Value:
        return packs.address(array.data, builder.extract_value(array.shape, 1), row, column)

    totals = [cgutils.alloca_once(builder, PACK) for _ in range(limbs)]
    with (
        cgutils.for_range(builder, builder.extract_value(X.shape, 0)) as row,
        cgutils.for_range_slice(builder, INDEX(0), columns, INDEX(LANES)) as (column, _),
    ):
        for total in totals:
            builder.store(ir.Constant(PACK, None), total)
        with cgutils.for_range(builder, terms) as term:
            factor = packs.number(packs.broadcast(entry(X, row.index, term.index)))
            product = factor * packs.number(packs.load(entry(weights, term.index, column)))
            updated = packs.number([builder.load(total) for total in totals]) + product
            for total, limb in zip(totals, updated.limbs, strict=True):
                builder.store(limb, total)
        packs.store(entry(out, row.index, column), [builder.load(total) for total in totals])
