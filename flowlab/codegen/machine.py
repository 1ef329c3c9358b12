"""From LLVM's instructions to the address of a function, by way of the cache."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import llvmlite.binding as llvm
from llvmlite import ir

from flowlab.base import progress
from flowlab.base.locks import fork_safe_lock
from flowlab.codegen import cache

# The files that all machine code depends on.
_HERE = Path(__file__).parent
_ELSEWHERE = "numbers/formats.py", "numbers/radix.py", "tracing/routines.py", "tracing/sums.py"
_SOURCES = *_HERE.rglob("*.py"), *(_HERE.parent / name for name in _ELSEWHERE)

_addresses: dict[str, int] = {}
_lock = fork_safe_lock()

# Each is called with True when a compilation begins, and with False when it ends.
listeners: list[Callable[[bool], None]] = []


@contextmanager
def compiling(subject: str) -> Iterator[None]:
    """Tell the user and the `listeners` that `subject` is being compiled while the block runs."""
    try:
        for listener in listeners:
            listener(True)
        with progress.task(f"compiling {subject} (the first time only)"):
            yield
    finally:
        for listener in listeners:
            listener(False)


def address_of(
    write: Callable[[str], ir.Module | llvm.ModuleRef], *identity: object, subject: str = "a field"
) -> int:
    """The address of a function, which is compiled if the cache lacks it.

    `write` returns a module that defines the function under the name that it is given. If the module is
    already parsed, it has been optimised too. `identity` tells the function apart in the cache, and `subject`
    names it to a user who waits for it.
    """
    name = "kernel_" + cache.key(_SOURCES, identity, _processor())

    def make() -> bytes:
        with compiling(subject):
            return _compile(write(name))

    with _lock:
        if name not in _addresses:
            machine_code = cache.read_or_make(name + ".o", make)
            engine = _engine()
            engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
            engine.finalize_object()
            _addresses[name] = engine.get_function_address(name)
    return _addresses[name]


@functools.cache
def _processor() -> tuple[str, str]:
    """The name and features of the processor, which numba's settings may override."""
    name, features = (os.environ.get(f"NUMBA_CPU_{part}") for part in ("NAME", "FEATURES"))
    if features is None:
        features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    return name or llvm.get_host_cpu_name(), features


def target() -> llvm.TargetMachine:
    """LLVM's description of this processor."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = _processor()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        name, features, opt=2, jit=True
    )


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target())


def _compile(source: ir.Module | llvm.ModuleRef) -> bytes:
    """The object file of a module."""
    machine = target()
    if isinstance(source, llvm.ModuleRef):
        return machine.emit_object(source)
    module = llvm.parse_assembly(str(source))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))
    return machine.emit_object(module)
