"""numba's cache, with checksums. As it comes, it runs damaged machine code, and raises on a full disk."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

from flowlab.codegen import cache


def enable_caching(dispatcher: Any) -> None:
    # With nowhere to write, each process compiles for itself.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _Cache(dispatcher.py_func)


class _Cache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


class _Files(IndexDataCacheFile):
    """They hold pickles, so numba does not notice the checksum at the end of each."""

    def save(self, key: Any, data: Any) -> None:
        # Once an index has been lost, a new one may point at the code of another signature.
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        stored, data = super().load(key) or (None, None)
        return data if stored == key else None

    def _load_index(self) -> dict[Any, str]:
        return super()._load_index() if cache.read(Path(self._index_path)) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if cache.read(Path(self._data_path(name))) else None

    @contextlib.contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[io.BytesIO]:
        yield (contents := io.BytesIO())
        cache.write(Path(filepath), contents.getvalue())
