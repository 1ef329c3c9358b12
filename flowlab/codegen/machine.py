"""From LLVM's instructions to the address of a function, by way of the cache."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir

from flowlab.base import progress
from flowlab.codegen import cache

_HERE = Path(__file__).parent
_ELSEWHERE = "numbers/formats.py", "numbers/radix.py", "tracing/routines.py", "tracing/sums.py"
_SOURCES = *_HERE.glob("*.py"), *(_HERE.parent / name for name in _ELSEWHERE)

_addresses: dict[str, int] = {}
_lock = threading.Lock()


def address_of(write: Callable[[str], ir.Module], *identity: object) -> int:
    """The function that `write` puts in a module, under the name it is given. `identity` tells it apart."""
    name = "kernel_" + cache.key(_SOURCES, identity, _processor())
    with _lock:
        if name not in _addresses:
            machine_code = cache.read_or_make(name + ".o", lambda: _compile(write(name)))
            engine = _engine()
            engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
            engine.finalize_object()
            _addresses[name] = engine.get_function_address(name)
    return _addresses[name]


@functools.cache
def _processor() -> tuple[str, str]:
    """The name and features of the processor, which numba's settings may override."""
    config: Any = numba.config
    features = config.CPU_FEATURES
    return (
        config.CPU_NAME or llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten() if features is None else features,
    )


def _machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = _processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=2, jit=True)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())


def _compile(source: ir.Module) -> bytes:
    with progress.task("compiling a field (the first time only)"):
        machine, module = _machine(), llvm.parse_assembly(str(source))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))
        return machine.emit_object(module)
