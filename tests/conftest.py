import signal


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, and Python and its children keep it so.
    signal.signal(signal.SIGINT, signal.default_int_handler)
