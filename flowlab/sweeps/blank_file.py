"""The making of a sweep's file: at its full size, with every start pending.

After that only the bytes of rows change, and none of HDF5's own structures. So the file can be read at any
moment, a crash cannot break it, and the disk cannot fill up halfway.
"""

from __future__ import annotations

import io
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np
from numpy.typing import NDArray

from flowlab.numbers.json_values import Json
from flowlab.results.io.arrays import dimension
from flowlab.results.io.container import creating
from flowlab.results.io.description import describe
from flowlab.results.io.programs import describe_programs
from flowlab.results.io.runs import coordinate_axis
from flowlab.results.io.user_parts import UserParts
from flowlab.sweeps.grids import Grid
from flowlab.sweeps.outcomes import REASONS, column_types
from flowlab.sweeps.plan import Plan
from flowlab.sweeps.rows import BOOKKEEPING, MESSAGE, place_of
from flowlab.sweeps.stored_starts import StoredStarts

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

# Distinct messages for which a file keeps room while starts are pending.
SPARE_MESSAGES = 256
_BLOCK = 2**18


class BlankFile:
    """A sweep's file before any start has run: its problem, its starts, and room for its rows."""

    def __init__(self, plan: Plan, starts: Grid) -> None:
        self.plan, self.count, self.starts = plan, len(starts), StoredStarts(plan, starts)
        user_parts = UserParts()
        self.described: Json = describe(plan.template, user_parts)
        self.described |= {"starts": self.starts.described, "charts": list(plan.charts)}
        if plan.varied:
            self.described["varied"] = [*map(list, plan.varied)]
        self.programs = describe_programs(plan.template, user_parts)

    def create(self, path: Path, messages: int) -> None:
        """Write the file, with room for so many distinct messages of starts that fail."""
        # HDF5 does not recover from a full disk, so it writes to memory, and leaves the rows out.
        image = _Sparse()
        with creating(image, "sweep", self.described, self.programs) as file:
            blanks = self._allocate(file, max(messages, 1))
        with path.open("wb") as handle:
            for offset, piece in image.pieces:
                handle.seek(offset)
                handle.write(piece)
            for offset, size, blank in blanks:
                handle.seek(offset)
                for first in range(0, size, _BLOCK):
                    handle.write(np.full(min(_BLOCK, size - first), blank).tobytes())
            handle.truncate(image.size)

    def _allocate(self, file: h5py.File, messages: int) -> list[tuple[int, int, NDArray[np.generic]]]:
        """Create the datasets. Returns the offset, the size and the blank value of each that is unfilled."""
        file.attrs["fingerprint"] = ""
        self.starts.write(file)
        start, blanks = dimension(file, "start", self.count), []

        def reserve(name: str, kind: np.dtype, blank: float | bytes, *scales: h5py.Dataset) -> h5py.Dataset:
            properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            dataset = file.create_dataset(
                place_of(name, file), tuple(map(len, scales)), kind, dcpl=properties
            )
            for axis, scale in enumerate(scales):
                dataset.dims[axis].attach_scale(scale)
            blanks.append((dataset.id.get_offset() or 0, dataset.size, np.array(blank, kind)))
            return dataset

        for name, (kind, row, blank) in (column_types(self.plan) | BOOKKEEPING).items():
            if name.startswith("charts/"):
                chart = self.plan.charts[name.removeprefix("charts/")]
                axis = coordinate_axis(file, place_of(name, file), chart)
                reserve(name, kind, blank, start, axis).attrs["columns"] = [*map(str, chart.coordinates)]
            else:
                axes = [dimension(file, "events/event", length) for length in row]
                reserve(name, kind, blank, start, *axes)
        reserve("messages", MESSAGE, b"", dimension(file, "failures/message_slot", messages))
        codes = np.arange(len(REASONS), dtype="u1")
        file["reason"].attrs.update(flag_values=codes, flag_meanings=" ".join(REASONS))
        return blanks


class _Sparse(io.BytesIO):
    """A file in memory, in which what has not been written takes no room."""

    def __init__(self) -> None:
        self.pieces: list[tuple[int, bytes]] = []
        self.size = 0

    def write(self, data: ReadableBuffer) -> int:
        self.pieces.append((self.tell(), piece := bytes(data)))
        self.size = max(self.size, self.seek(len(piece), io.SEEK_CUR))
        return len(piece)

    def readinto(self, buffer: WriteableBuffer) -> int:
        target, first = np.frombuffer(memoryview(buffer), np.uint8), self.tell()
        target[:] = 0
        for offset, piece in self.pieces:
            part = piece[max(first - offset, 0) : max(first + len(target) - offset, 0)]
            target[max(offset - first, 0) :][: len(part)] = np.frombuffer(part, np.uint8)
        self.seek(len(target), io.SEEK_CUR)
        return len(target)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(self.size + offset) if whence == io.SEEK_END else super().seek(offset, whence)

    def truncate(self, size: int | None = None) -> int:
        self.size = self.tell() if size is None else size
        return self.size
