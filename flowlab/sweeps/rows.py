"""The rows of a sweep's file, written in place. A row counts if it has a reason and its checksum holds."""

from __future__ import annotations

import itertools
import math
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import h5py
import numpy as np
from numpy.typing import NDArray

from flowlab.numbers.types import IntArray
from flowlab.results.io.arrays import member
from flowlab.results.io.container import reading
from flowlab.results.io.runs import link_name
from flowlab.sweeps.outcomes import (
    FAILED,
    PENDING,
    WORKERS_DIED,
    ColumnArray,
    ColumnType,
    Outcomes,
    column_types,
)
from flowlab.sweeps.plan import Plan

# The columns that only a file has. `message` is a slot of /messages, counted from 1.
BOOKKEEPING = dict.fromkeys(("message", "checksum"), ColumnType(np.dtype("<u4"), (), 0))
MESSAGE = h5py.string_dtype("utf-8", 512)

# Format 1 had these at the root, where their second dimensions multiplied the rows of a data frame.
_MOVED = {"event_times": "events/times", "messages": "failures/messages"}
_NO_ROOM = "the file had no room left for this message; integrate the start alone to see it"
# Rows are checked this many at a time, and more bytes than this are left in the file until they are used.
_BLOCK, _LARGE = 2**16, 2**26


def place_of(column: str, file: h5py.File) -> str:
    """The path of a column's dataset in this file."""
    if column in _MOVED and file.attrs["format_version"] > 1:
        return _MOVED[column]
    group, slash, name = column.partition("/")
    return f"{group}/{link_name(name)}" if slash else column


def checksums(columns: Mapping[str, ColumnArray], messages: NDArray[np.bytes_]) -> NDArray[np.uint32]:
    """A hash of each row's 64-bit words, by the columns' names in order, and of its message."""
    of_messages = np.array([0, *map(zlib.crc32, messages.tolist())], np.uint64)
    total = of_messages.take(columns["message"], mode="clip")
    for name in sorted(columns.keys() - {"checksum"}):
        column = columns[name]
        words = column.view(np.uint64) if column.dtype.kind == "f" else column.astype(np.uint64)
        for word in words.reshape(len(total), math.prod(words.shape[1:])).T:
            total = (total ^ word) * np.uint64(0x9E3779B97F4A7C15)
            total ^= total >> np.uint64(32)
    return total.astype(np.uint32)


def failures_of(columns: Mapping[str, ColumnArray], messages: NDArray[np.bytes_]) -> dict[int, str]:
    """The message of each start that failed, by its index."""
    texts = [_NO_ROOM, *(message.decode(errors="ignore") for message in messages.tolist())]
    failed = np.flatnonzero(columns["reason"] == FAILED)
    return {k: texts[slot] for k, slot in zip(failed.tolist(), columns["message"][failed], strict=True)}


class RowWriter:
    """Reads and writes the rows of a sweep's file as plain bytes, at the offsets of its datasets."""

    def __init__(self, path: Path, plan: Plan, count: int) -> None:
        self.count, self.types = count, column_types(plan) | BOOKKEEPING
        with reading(path) as file:
            self.offsets = {
                name: _offset(file, place_of(name, file), (count, *row), kind)
                for name, (kind, row, _) in self.types.items()
            }
            self.offsets["messages"] = _offset(file, place_of("messages", file), None, MESSAGE)
            self.messages = file[place_of("messages", file)][()]
        # It takes no lock, so that others may read the file all the while.
        self.handle = path.open("r+b")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.handle:
            self.handle.flush()
            os.fsync(self.handle.fileno())

    def pending(self) -> IntArray:
        """The starts that have no whole row, and those whose workers died, which may not happen again."""
        found, died = [], np.flatnonzero(self.messages == WORKERS_DIED.encode()) + 1
        for first in range(0, self.count, _BLOCK):
            rows = self._read(first, min(_BLOCK, self.count - first))
            is_whole = (rows["reason"] != PENDING) & (checksums(rows, self.messages) == rows["checksum"])
            found.append(first + np.flatnonzero(~is_whole | np.isin(rows["message"], died)))
        return np.concatenate(found)

    def put(self, part: Outcomes) -> None:
        """Write the rows of outcomes whose indices ascend. The reasons go last, and make them count."""
        slots = np.zeros(len(part.indices), "<u4")
        for index, message in part.failures.items():
            slots[np.searchsorted(part.indices, index)] = self._slot(message)
        columns = {**part.columns, "message": slots}
        columns["checksum"] = checksums(columns, self.messages)
        breaks = [*np.flatnonzero(np.diff(part.indices, prepend=-2) != 1).tolist(), len(part.indices)]
        # A row that is written over must not count until it is whole again.
        withdrawn = "reason", np.full(len(part.indices), PENDING)
        for name, column in [withdrawn, *sorted(columns.items(), key=lambda item: item[0] == "reason")]:
            rows = np.asarray(column, self.types[name].dtype)
            for first, last in itertools.pairwise(breaks):
                self._write(name, int(part.indices[first]), rows[first:last])

    def contents(self) -> tuple[dict[str, ColumnArray], dict[int, str]]:
        """The columns, and the messages of the starts that failed."""
        columns = self._columns()
        return columns, failures_of(columns, self.messages)

    def _columns(self) -> dict[str, ColumnArray]:
        if os.fstat(self.handle.fileno()).st_size < _LARGE:
            return self._read(0, self.count)
        return {
            name: np.memmap(self.handle, kind, "r", self.offsets[name], (self.count, *row))
            for name, (kind, row, _) in self.types.items()
        }

    def _slot(self, message: str) -> int:
        """The slot that holds a message, counted from 1, or 0 if there is no room. A new one is written."""
        text = message.encode(errors="replace")[: MESSAGE.itemsize].decode(errors="ignore").encode()
        if not (text == self.messages).any() and (free := np.flatnonzero(self.messages == b"")).size:
            slot = int(free[0])
            self.messages[slot] = text
            self._write("messages", slot, self.messages[slot : slot + 1])
        found = np.flatnonzero(self.messages == text)
        return int(found[0]) + 1 if len(found) else 0

    def _write(self, name: str, first: int, rows: ColumnArray) -> None:
        self.handle.seek(self.offsets[name] + first * rows[:1].nbytes)
        self.handle.write(rows.tobytes())
        self.handle.flush()

    def _read(self, first: int, count: int) -> dict[str, ColumnArray]:
        columns = {name: np.empty((count, *row), kind) for name, (kind, row, _) in self.types.items()}
        for name, rows in columns.items():
            self.handle.seek(self.offsets[name] + first * rows[:1].nbytes)
            self.handle.readinto(rows.reshape(-1).view(np.uint8).data)
        return columns


def _offset(file: h5py.File, name: str, shape: tuple[int, ...] | None, kind: np.dtype) -> int:
    """Where a dataset's bytes lie in the file."""
    dataset = member(file, name, h5py.Dataset)
    if dataset.dtype != kind or shape not in (None, dataset.shape) or not dataset.ndim:
        raise ValueError(f"{dataset.name} holds {dataset.dtype} of shape {dataset.shape}; expected {kind}")
    offset = dataset.id.get_offset() if dataset.size else 0
    if offset is None or offset + dataset.nbytes > file.id.get_filesize():
        raise ValueError(f"{dataset.name} is not one block of the file, and cannot be written in place")
    return offset
