import gc
import signal


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, and Python and its children keep it so.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Traces and numba make millions of small objects, which the collector would visit again and again.
    gc.set_threshold(50_000)
