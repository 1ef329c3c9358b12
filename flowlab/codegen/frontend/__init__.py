"""From Python functions to LLVM modules, by numba's type inference and lowering.

Only this package knows numba's internals, apart from the helpers that `cgutils.py` lends to the others. It is
imported when code is missing from the cache.
"""

# Importing these teaches numba the types and the functions of `jit.py`, `packed.py` and `lanes.py`.
from flowlab.codegen.frontend import lanes, packed, primitives
from flowlab.codegen.frontend.entries import deferred_module, python_module

__all__ = ["deferred_module", "lanes", "packed", "primitives", "python_module"]
