"""Opening and writing a file of any kind, and its attributes."""

from __future__ import annotations

import functools
import io
import json
import mmap
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from flowlab.base.errors import InputError
from flowlab.base.files import as_path, replacing, writable
from flowlab.base.limits import MAX_PROGRAM_BYTES
from flowlab.numbers.json_values import Json, typed
from flowlab.numbers.table import Table
from flowlab.results.io import unit_charts
from flowlab.results.io.arrays import dimension, get, get_json, member, put, put_json
from flowlab.version import __version__

# The newest version of the format. A file carries the oldest version that describes it.
FORMAT_VERSION = 3
# The types of model that came with format 3.
_NEWER_MODELS = "layers", "mixture", "output", "log_density"
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HEAP = b"GCOL\x01\0\0\0"
# What h5py raises on a broken file, and what a reader raises on a part that is not as it should be.
_DAMAGE = OSError, RuntimeError, LookupError, ValueError, TypeError, AttributeError, ArithmeticError


class Refusal(InputError):
    """An error that `reading` lets through as it is, since the file is not damaged."""


@contextmanager
def writing(path: str | os.PathLike[str], kind: str, problem: Json, programs: Json) -> Iterator[h5py.File]:
    """A new file with its root attributes. It takes the place of `path` only if the block succeeds."""
    target, image = writable(path), io.BytesIO()
    # HDF5 does not recover well from a full disk, so it writes to memory.
    with creating(image, kind, problem, programs) as file:
        yield file
    with replacing(target) as draft:
        draft.write_bytes(image.getvalue())


@contextmanager
def creating(image: io.BytesIO, kind: str, problem: Json, programs: Json) -> Iterator[h5py.File]:
    """A new file in memory, with its root attributes and the JSON of its problem and its programs."""
    # HDF5 1.10's layout is the oldest that has checksums on all its indexes.
    with h5py.File(image, "w", libver=("v110", "v110")) as file:
        put_table = functools.cache(functools.partial(_put_table, file))
        described = json.dumps(problem, allow_nan=False, default=put_table)
        if programs:
            put_json(file.create_group("programs"), "index", programs, put_table)
        file.attrs.update(
            format="flowlab",
            format_version=2 if kind == "sweep" else 1,
            flowlab_version=__version__,
            kind=kind,
            problem=described,
            problem_crc32=zlib.crc32(described.encode()),
        )
        update_version(file, problem, programs)
        yield file


def update_version(file: h5py.File, described: Json, programs: Json | None = None) -> None:
    """Mark the file as of format 3 if its JSON has what came with that: programs, newer models or charts."""
    if programs or described.get("model", {}).get("type") in _NEWER_MODELS or unit_charts.is_among(described):
        file.attrs["format_version"] = 3


def _put_table(file: h5py.File, table: Table) -> dict[str, str]:
    """Write a column of samples as a dataset, and return the JSON that names it."""
    group = file.require_group("data")
    axis = "sample" if len(group.get("sample", table)) == len(table) else f"sample_{len(table)}"
    samples = group[axis] if axis in group else dimension(group, axis, len(table))
    return {
        "dataset": put(group, f"column_{len(group) - 1}", table.values, [samples]).name,
        "sha256": table.digest,
    }


def _get_table(file: h5py.File, described: Json) -> Json | Table:
    """The column of samples that a JSON object names. Any other object is returned as it is."""
    if "dataset" not in described:
        return described
    name = described["dataset"].lstrip("/")
    table = Table(get(file, name, [None], "S" if member(file, name, h5py.Dataset).dtype.kind == "S" else "f"))
    if table.digest != described["sha256"]:
        raise ValueError(f"/{name} does not match its checksum")
    return table


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[h5py.File]:
    """An open file of a known format. Any error within the block is reported as damage, in one line."""
    source = as_path(path)
    _check_opening(source)
    try:
        # Given a name, HDF5 would take a lock. A file is replaced and never changed, so none is needed.
        with source.open("rb") as handle, h5py.File(handle, "r") as file:
            _check_heaps(handle)
            _check_format(source, file)
            yield file
    except Refusal as error:
        raise InputError(str(error)) from None
    except _DAMAGE as error:
        if "truncated file" in str(error):
            raise InputError(f"{source} is truncated; expected a whole file") from None
        raise InputError(f"{source} is damaged: {_one_line(_detail(error))}") from error


def _detail(error: Exception) -> str:
    """An error in words. A KeyError holds either a key of some JSON or a sentence of h5py's."""
    if isinstance(error, KeyError) and error.args:
        return str(error.args[0]) if " " in str(error) else f"{error} is missing"
    return str(error)


def _one_line(detail: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in detail[:300])


def _check_opening(source: Path) -> None:
    """Refuse a file that cannot be read or does not begin as HDF5, in plainer words than h5py's."""
    try:
        if source.exists() and not source.is_file():
            raise InputError(f"{source} is not a file; expected a flowlab file")
        with source.open("rb") as handle:
            head = handle.read(48)
    except FileNotFoundError:
        raise InputError(f"{source} does not exist; expected a flowlab file") from None
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror}") from None
    if not head:
        raise InputError(f"{source} is empty; expected a flowlab file")
    if not _SIGNATURE.startswith(head[:8]):
        raise InputError(f"{source} is not an HDF5 file; expected a flowlab file")
    if len(head) < 48:
        raise InputError(f"{source} is truncated; expected a whole file")


def _check_heaps(handle: BinaryIO) -> None:
    """Refuse a file in which the sizes of a global heap's entries do not add up.

    HDF5 keeps strings in these heaps, which have no checksum, and loops for ever on one whose sizes are
    wrong. It has no call that checks them, and the loop cannot be interrupted. So this walks them first, by
    the section "Global Heap" of HDF5's file format, which does not change with the library.
    """
    with mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ) as data:
        end = 0
        while (start := data.find(_HEAP, end)) >= 0:
            place, end = start + 16, start + max(int.from_bytes(data[start + 8 : start + 16], "little"), 16)
            while place + 16 <= end <= len(data):
                # Entry 0 is the free space, and its size includes its header.
                number, size = struct.unpack_from("<H6xQ", data, place)
                step = 16 + size + -size % 8 if number else size
                if not 16 <= step <= end - place:
                    raise ValueError("its strings are corrupt")
                place += step


def _check_format(source: Path, file: h5py.File) -> None:
    kind = str(file.attrs.get("format"))
    if kind == "flowlab study table":
        raise Refusal(
            f"{source} is a study's table of plain arrays; expected a run or a sweep. "
            "Read it with h5py, or with Stored.load of the studies' kit"
        )
    if kind != "flowlab":
        raise Refusal(f"{source} is another program's HDF5 file; expected a flowlab file")
    version = integer(file, "format_version", 1)
    if version > FORMAT_VERSION:
        raise Refusal(
            f"{source} has the newer format {version}; expected at most {FORMAT_VERSION}. "
            "Upgrade flowlab to read it"
        )


def _attribute(node: h5py.HLObject, name: str, kind: type, wanted: str) -> Any:
    if name not in node.attrs:
        raise ValueError(f"the attribute {name!r} of {node.name} is missing")
    if node.attrs.get_id(name).shape != () or not isinstance(value := node.attrs[name], kind):
        raise ValueError(f"the attribute {name!r} of {node.name} is not {wanted}")
    return value


def text(node: h5py.HLObject, name: str) -> str:
    """An attribute that must be a string."""
    return _attribute(node, name, str, "a string")


def real(node: h5py.HLObject, name: str) -> float:
    """An attribute that must be a float."""
    return float(_attribute(node, name, np.floating, "a float"))


def integer(node: h5py.HLObject, name: str, lowest: int = 0, highest: int = 2**63) -> int:
    """An attribute that must be an integer from `lowest` to `highest`."""
    value = int(_attribute(node, name, np.integer, "an integer"))
    if not lowest <= value <= highest:
        raise ValueError(f"the attribute {name!r} of {node.name} is {value}; expected {lowest} to {highest}")
    return value


def described_programs(file: h5py.File) -> Json:
    """The user's functions, as they were given to `writing`."""
    if "programs" not in list(file):
        return {}
    if (size := member(file, "programs/index", h5py.Dataset).size) > MAX_PROGRAM_BYTES:
        raise ValueError(f"its programs take {size} bytes; expected at most {MAX_PROGRAM_BYTES}")
    return typed(get_json(file, "programs/index", functools.partial(_get_table, file)), dict)


def described_problem(file: h5py.File) -> Json:
    """The root's `problem`, as it was given to `writing`."""
    described = text(file, "problem")
    # HDF5 has no checksum on a string.
    if zlib.crc32(described.encode()) != integer(file, "problem_crc32"):
        raise ValueError("the attribute 'problem' does not match its checksum")
    return json.loads(described, object_hook=functools.partial(_get_table, file))
