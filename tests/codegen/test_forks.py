import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing, threading, time
from llvmlite import ir
from flowlab.codegen import machine

def write(name):
    is_compiling.set()
    time.sleep(0.3)
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), []), name)
    ir.IRBuilder(function.append_basic_block()).ret_void()
    return module

is_compiling = threading.Event()
threading.Thread(target=machine.address_of, args=(write, "parent")).start()
is_compiling.wait()
fork = multiprocessing.get_context("fork")
child = fork.Process(target=machine.address_of, args=(write, "child"), daemon=True)
child.start()
child.join(30)
print(child.exitcode)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_a_child_can_compile_though_another_thread_was_compiling_at_the_fork(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWLAB_CACHE", str(tmp_path))
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "0\n"
