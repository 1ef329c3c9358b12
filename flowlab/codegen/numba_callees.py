"""A compiler for the functions that only compiled code calls.

numba optimises each such function together with all that it calls, and writes machine code for it that never
runs. So the innermost are optimised once for every level above them. Leaving that to the outermost function
saves a third of the time. It needs private methods of numba. If they are renamed, only that saving is lost.
"""

from __future__ import annotations

import types
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _CalleeLibrary(JITCodeLibrary):
    has_no_machine_code = False

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = self.has_no_machine_code = True

    @property
    def codegen(self) -> Any:
        # Without machine code there is no variable in which to store the function's environment.
        return types.SimpleNamespace(set_env=lambda *_: None) if self.has_no_machine_code else super().codegen


class CalleeCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _CalleeLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
