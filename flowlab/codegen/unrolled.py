"""Straight-line code as LLVM's instructions, in float64 or double-double."""

from __future__ import annotations

from collections.abc import Sequence

from gmpy2 import mpq
from llvmlite import ir

from flowlab.codegen import cgutils
from flowlab.codegen.elementary import ALGEBRA, IN_DOUBLES, IN_LIMBS
from flowlab.codegen.packs import ADDRESS, INDEX, KERNEL, Packs, broadcast, indices, shuffle
from flowlab.codegen.reals import Double
from flowlab.numbers.formats import FLOAT64, LANES, Arithmetic
from flowlab.tracing.code import Code
from flowlab.tracing.sums import Loop, schedule

# Inlining float64's elementary functions into longer code than this costs time and gains little.
_INLINE_LIMIT = 1200

Limbs = Sequence[ir.Value]


def write_kernel(code: Code, arithmetic: Arithmetic, pack: ir.VectorType, name: str) -> ir.Module:
    """A module with the kernel `name`: a loop over packs of columns, with one call an operation."""
    return _Writer(code, arithmetic, pack, name).module


class _Writer:
    """Writes the kernel of `write_kernel`."""

    def __init__(self, code: Code, arithmetic: Arithmetic, pack: ir.VectorType, name: str) -> None:
        self.module, self.nodes, self.arithmetic, self.pack = ir.Module(), code.nodes, arithmetic, pack
        self.limbs = 1 if arithmetic == FLOAT64 else 2
        self.inlines_all = self.limbs == 1 and (len(code.nodes) <= _INLINE_LIMIT or pack.count > LANES)
        kernel = ir.Function(self.module, KERNEL, name)
        inputs, outputs, self.parameters, count, stride = kernel.args
        self.builder = builder = ir.IRBuilder(kernel.append_basic_block())
        self.packs = packs = Packs(builder, self.limbs, pack)

        with cgutils.for_range_slice(builder, INDEX(0), count, INDEX(pack.count)) as (column, _):
            values: dict[int, Limbs] = {}
            for item in schedule(code):
                if isinstance(item, Loop):
                    self._sums(item, values, builder.sub(count, column))
                elif (node := code.nodes[item])[0] == "input":
                    values[item] = packs.load(packs.address(inputs, stride, INDEX(node[1]), column))
                else:
                    values[item] = self._value(item, values)
            for row, position in enumerate(code.outputs):
                packs.store(packs.address(outputs, stride, INDEX(row), column), values[position])
        builder.ret_void()

    def _value(self, position: int, values: dict[int, Limbs]) -> Limbs:
        """The limbs of a node, given those of the nodes before it."""
        operation, *operands = self.nodes[position]
        if operation == "parameter":
            return self.packs.broadcast(self.builder.gep(self.parameters, [INDEX(operands[0] * self.limbs)]))
        if operation == "literal":
            number = self.arithmetic.pack([mpq(*operands)]).view(float)
            return [self.pack([limb] * self.pack.count) for limb in number.tolist()]
        return self._apply(operation, *(values[k] for k in operands))

    def _apply(self, operation: str, *operands: Limbs) -> Limbs:
        """Call the routine of an operation, which is written when it is first needed."""
        if (name := f"flowlab.{operation}") not in self.module.globals:
            limbs, arity = self.limbs, len(operands)
            prototype = ir.FunctionType(
                ir.LiteralStructType([self.pack] * limbs), [self.pack] * limbs * arity
            )
            routine = ir.Function(self.module, prototype, name)
            routine.linkage, routine.calling_convention = "internal", "fastcc"
            if operation in ALGEBRA or self.inlines_all:
                routine.attributes.add("alwaysinline")
            body = ir.IRBuilder(routine.append_basic_block())
            numbers = [Packs(body, limbs).number(routine.args[k * limbs :][:limbs]) for k in range(arity)]
            result = (IN_DOUBLES if limbs == 1 else IN_LIMBS)[operation](*numbers)
            body.ret(cgutils.make_anonymous_struct(body, result.limbs))
        returned = self.builder.call(self.module.globals[name], [x for limbs in operands for x in limbs])
        return cgutils.unpack_tuple(self.builder, returned)

    def _sums(self, loop: Loop, values: dict[int, Limbs], columns_left: ir.Value) -> None:
        """Write a loop of sums, and add its totals to `values`.

        For each column of the inputs in turn, the lanes take neighbouring terms.
        """
        builder, pack, width = self.builder, self.pack, INDEX(self.pack.count)

        def zero() -> Limbs:
            return [cgutils.alloca_once_value(builder, pack(None)) for _ in range(self.limbs)]

        # The lanes of a result are columns of the inputs, and those of a sum are partial sums for one column.
        results = {k: zero() for k in loop.totals}
        sums = {k: zero() for k in loop.totals}

        def load(slots: Limbs) -> Limbs:
            return [builder.load(slot) for slot in slots]

        def store(slots: Limbs, limbs: Limbs) -> None:
            for slot, limb in zip(slots, limbs, strict=True):
                builder.store(limb, slot)

        def whole(position: int) -> ir.Value:
            """A node's value as an integer of at least 1, rounded up. NaN counts as 1."""
            x = Double(builder, builder.extract_element(in_loop[position][0], INDEX(0)))
            return builder.fptosi(x.where(x.compare(">", 1), 1).intrinsic("ceil").value, INDEX)

        def compute(positions: list[int], index: ir.Value) -> None:
            for k in positions:
                if (operation := self.nodes[k][0]) == "sample":
                    in_loop[k] = self.packs.load(self.packs.address(tables[k], INDEX(0), INDEX(0), index))
                elif operation in ("row", "column"):
                    run = indices(builder, index, pack, is_run=operation == "column")
                    in_loop[k] = [run, pack(None)][: self.limbs]
                else:
                    in_loop[k] = self._value(k, in_loop)

        lanes = builder.select(builder.icmp_signed("<", columns_left, width), columns_left, width)
        with cgutils.for_range(builder, lanes) as lane:
            in_loop: dict[int, Limbs] = {
                k: [broadcast(builder, builder.extract_element(x, lane.index), pack) for x in values[k]]
                for k in loop.constants
            }
            samples = [k for k in loop.inner if self.nodes[k][0] == "sample"]
            tables = {k: builder.inttoptr(whole(self.nodes[k][3]), ADDRESS) for k in samples}
            for slots in sums.values():
                store(slots, [pack(None)] * self.limbs)
            with cgutils.for_range(builder, whole(loop.rows)) as row:
                compute(loop.outer, row.index)
                with cgutils.for_range_slice(builder, INDEX(0), whole(loop.columns), width) as (column, _):
                    compute(loop.inner, column)
                    for k, slots in sums.items():
                        store(slots, self._apply("add", load(slots), in_loop[self.nodes[k][3]]))
            for k, slots in sums.items():
                total, distance = load(slots), pack.count
                while distance := distance // 2:
                    partners = [j ^ distance for j in range(pack.count)]
                    total = self._apply("add", total, [shuffle(builder, x, x, partners) for x in total])
                pairs = zip(load(results[k]), total, strict=True)
                firsts = [(x, builder.extract_element(y, INDEX(0))) for x, y in pairs]
                store(results[k], [builder.insert_element(x, y, lane.index) for x, y in firsts])
        values |= {k: load(slots) for k, slots in results.items()}
