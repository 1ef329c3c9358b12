"""One Python function as LLVM instructions, for given types of its arguments.

numba's dispatcher would optimise each function together with all that it calls, and write machine code for
it that never runs. Here nothing is optimised until the outermost function has been linked.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Sequence

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.base import BaseContext
from numba.core.codegen import CodeLibrary
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target

from flowlab.codegen import jit, machine

# The rest of numba's passes serve closures, array expressions and other things that the stepper lacks.
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.InlineOverloads,
    typed_passes.IRLegalization,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class _Pipeline(compiler.CompilerBase):
    """numba's compiler, with only `_PASSES`."""

    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("flowlab")
        for each in _PASSES:
            manager.add_pass(each)
        manager.finalize()
        return [manager]


class Instructions(CodeLibrary):
    """A library that only keeps one module's text, and the libraries that it calls."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.text = ""
        self.callees: list[CodeLibrary] = []

    def add_ir_module(self, ir_module: ir.Module) -> None:
        self.text = str(ir_module)

    def add_linking_library(self, library: CodeLibrary) -> None:
        # Asking one of numba's libraries this also makes it link its callees.
        assert isinstance(library, Instructions) or not library.has_dynamic_globals
        self.callees.append(library)

    def get_llvm_str(self) -> str:
        return self.text

    def finalize(self) -> None:
        raise NotImplementedError

    get_function = get_asm_str = finalize

    def optimised(self, entry: str, name: str) -> llvm.ModuleRef:
        """Link the module with all that it calls, and optimise it. It exports only `entry`, as `name`."""
        module, *others = (llvm.parse_assembly(each.get_llvm_str()) for each in _reachable(self, set()))
        for other in others:
            module.link_in(other)
        module.get_function(entry).name = name
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration and symbol.name != name:
                symbol.linkage = "internal"
        options = llvm.create_pipeline_tuning_options(2)
        # Most loops are over a few variables or stages, so unrolling them would only cost time.
        options.loop_unrolling = False
        target = machine.target()
        builder = llvm.create_pass_builder(target, options)
        module.triple, module.data_layout = target.triple, str(target.target_data)
        builder.getModulePassManager().run(module, builder)
        # A later process does not load numba, and would crash on a call of its C library.
        missing = [x.name for x in module.functions if x.is_declaration and re.search("numba|NRT_", x.name)]
        assert not missing, f"compiled code calls {missing}"
        return module


def _reachable(library: CodeLibrary, seen: set[CodeLibrary]) -> Iterator[CodeLibrary]:
    """The library and all that it calls, each once."""
    if library not in seen:
        seen.add(library)
        yield library
        for callee in library.callees if isinstance(library, Instructions) else ():
            yield from _reachable(callee, seen)


@functools.cache
def specialised(function: Callable[..., object], arguments: tuple[types.Type, ...]) -> compiler.CompileResult:
    """`function`, typed and lowered for arguments of these types."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    # Nothing compiled allocates, so there are no reference counts. Division by zero gives inf or NaN.
    flags.nrt, flags.error_model = False, "numpy"
    flags.forceinline = jit.MARKED.get(function) is jit.Linkage.INLINED
    contexts = cpu_target.typing_context, cpu_target.target_context
    library = Instructions(function.__name__)
    return compiler.compile_extra(*contexts, function, arguments, None, flags, {}, library, _Pipeline)


def write_call(
    context: BaseContext,
    builder: ir.IRBuilder,
    function: Callable[..., object],
    arguments: Sequence[types.Type],
    values: Sequence[ir.Value],
) -> ir.Value:
    """Write a call of `function` on values of these types, and return its result."""
    callee = specialised(function, tuple(arguments))
    context.add_linking_libs([callee.library])
    return context.call_internal(builder, callee.fndesc, callee.signature, values)
