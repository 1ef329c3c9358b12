"""flowlab's wide numbers beside MPFR's, on traced code.

MPFR is timed in compiled code by heyoka, with no Python between its operations, and through gmpy2.

python benchmarks/wide_numbers.py
"""

import functools
from typing import Any

import heyoka
import numpy as np
from measuring import best_times

from flowlab.codegen.functions import Traced
from flowlab.numbers.formats import Arithmetic
from flowlab.numbers.multiprecision import precision
from flowlab.numbers.radix import STORED_RADICES
from flowlab.tracing.program import Program

POINTS, REPEATS = 64, 50
OPERATIONS = {
    "x·y + x": lambda lib, x, y: x * y + x,
    "x / y": lambda lib, x, y: x / y,
    "√(x + y)": lambda lib, x, y: lib.sqrt(x + y),
    "exp(−x)": lambda lib, x, y: lib.exp(-x),
    "atan(x + y)": lambda lib, x, y: (lib.arctan if lib is np else lib.atan)(x + y),
}


def chain(operation: Any, lib: Any, x: Any, y: Any) -> list[Any]:
    for _ in range(REPEATS):
        x = operation(lib, x, y)
    return [x]


def seconds(operation: Any, bits: int) -> list[float]:
    """Of flowlab, of compiled MPFR and of gmpy2."""
    arithmetic, texts = Arithmetic(bits), [f"0.{7 * k + 101}" for k in range(2 * POINTS)]
    traced = Traced(Program(lambda x, p: chain(operation, np, *x), 2, 0))
    points = arithmetic.pack(texts).reshape(2, POINTS)
    variables = heyoka.make_vars("x", "y")
    compiled = heyoka.cfunc(chain(operation, heyoka, *variables), variables, fp_type=heyoka.real, prec=bits)
    reals = np.array([heyoka.real(text, bits) for text in texts]).reshape(2, POINTS)
    with precision(bits):
        in_mpfr, rows = traced.in_mpfr(), arithmetic.unpack(points).T.tolist()
        return best_times(
            functools.partial(traced.kernel(arithmetic, arithmetic), points),
            functools.partial(compiled, reals),
            lambda: [*map(in_mpfr, rows)],
        )


def main() -> None:
    print("MPFR's time over flowlab's: compiled / through gmpy2")
    print("bits" + "".join(f"{name:>16}" for name in OPERATIONS))
    for radix in STORED_RADICES:
        times = [seconds(operation, radix.bits) for operation in OPERATIONS.values()]
        print(f"{radix.bits:4}" + "".join(f"{b / a:9.1f} /{c / a:5.1f}" for a, b, c in times))


if __name__ == "__main__":
    main()
