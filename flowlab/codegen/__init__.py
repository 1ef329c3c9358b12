"""Machine code for traced functions and for the solver. No other package knows LLVM or numba."""

import time

# Every module with compiled code imports this package. The cache distrusts sources that changed later.
IMPORTED_AT = time.time()
