"""Machine code. All that knows of LLVM or of numba's internals is in this package."""
