"""`interrupts.recorded` knows a callback by its name, because ctypes drops what a callback raises."""

import ctypes
import inspect
import signal
import subprocess
import sys

import pytest

from flowlab.base import interrupts
from flowlab.codegen import foreign, kernel


def test_ctypes_drops_an_interrupt_that_leaves_a_callback(monkeypatch):
    def interrupted():
        raise KeyboardInterrupt

    dropped = []
    monkeypatch.setattr(sys, "unraisablehook", dropped.append)
    ctypes.CFUNCTYPE(None)(interrupted)()
    assert [report.exc_type for report in dropped] == [KeyboardInterrupt]


def test_an_interrupt_is_always_recorded_but_raised_only_outside_a_callback():
    def callback():
        signal.raise_signal(signal.SIGINT)

    failures = []
    with interrupts.recorded(failures):
        ctypes.CFUNCTYPE(None)(callback)()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert [*map(type, failures)] == [KeyboardInterrupt] * 2


@pytest.mark.parametrize("module", [foreign, kernel])
def test_the_callbacks_have_the_name_that_is_looked_for(module):
    assert f"def {interrupts.CALLBACK_NAME}(" in inspect.getsource(module)


def test_an_interrupt_during_the_import_of_numba_leaves_it_whole():
    script = """
import signal, sys
from flowlab.codegen import cgutils

def interrupt(event, details):
    if event == "import" and details[0] == "numba.core.registry":
        signal.raise_signal(signal.SIGINT)

sys.addaudithook(interrupt)
try:
    cgutils.alloca_once
except KeyboardInterrupt:
    from flowlab.codegen import frontend
    print("imported")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "imported\n"
