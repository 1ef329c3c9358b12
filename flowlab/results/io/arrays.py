"""Datasets: written with named dimensions, and checked before they are read."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray

from flowlab.numbers.json_values import Json

_CHUNK_BYTES = 2**20
# Deflate cannot do better than this, so a dataset that claims more is not all there.
_MOST_COMPRESSION = 1100
_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}
_KINDS = {"f": "float64", "i": "integers", "u": "unsigned integers", "S": "strings"}
# netCDF's own words for a dimension that has a length and no values.
_BARE = "This is a netCDF dimension but not a netCDF variable.{:10d}"


def put(
    group: h5py.Group, name: str, values: ArrayLike, dimensions: Sequence[h5py.Dataset] = ()
) -> h5py.Dataset:
    """Write an array, compressed and with a checksum. `dimensions` come from `dimension`, one an axis."""
    array, options = np.asarray(values), {}
    if array.dtype.kind == "U":
        array = np.char.encode(array, "utf-8")
        array = array.astype(h5py.string_dtype("utf-8", max(array.itemsize, 1)))
    if array.size and array.ndim:
        rows = min(len(array), max(1, _CHUNK_BYTES * len(array) // array.nbytes))
        options = {"chunks": (rows, *array.shape[1:]), "shuffle": True, "compression": 1, "fletcher32": True}
    dataset = group.create_dataset(name, data=array, **options)
    for axis, scale in enumerate(dimensions):
        dataset.dims[axis].attach_scale(scale)
    return dataset


def dimension(group: h5py.Group, name: str, values: int | ArrayLike) -> h5py.Dataset:
    """A named axis, from its labels or just its length. It serves this group and those within it."""
    if isinstance(values, int):
        scale = group.create_dataset(name, (values,), "f4")
        scale.make_scale(_BARE.format(values))
    else:
        if np.asarray(values).dtype.kind == "U":
            # The strings have no fixed length, or xarray would give them as bytes.
            scale = group.create_dataset(name, data=np.array(values, dtype=str).astype(h5py.string_dtype()))
        else:
            scale = put(group, name, values)
        scale.make_scale(name.rpartition("/")[2])
    return scale


def member(group: h5py.Group, name: str, kind: type = h5py.Group) -> h5py.Group | h5py.Dataset:
    """A group or a dataset within `group`. No link is followed, since it could lead to another file."""
    node = group
    for part in name.split("/"):
        where = f"{node.name.rstrip('/')}/{part}"
        if not isinstance(node, h5py.Group) or not node.id.links.exists(part.encode()):
            raise ValueError(f"{where} is missing")
        if node.id.links.get_info(part.encode()).type != h5py.h5l.TYPE_HARD:
            raise ValueError(f"{where} is a link; expected the data itself")
        node = node[part]
    if not isinstance(node, kind):
        raise ValueError(f"{node.name} is not a {kind.__name__.lower()}")
    return node


def get(group: h5py.Group, name: str, shape: Sequence[int | None], kind: str = "f") -> NDArray[Any]:
    """Read an array that must have this shape, where None is any length, and this NumPy kind."""
    dataset = member(group, name, h5py.Dataset)
    found, dtype = dataset.shape, dataset.dtype
    if dtype.kind != kind or (kind == "f" and dtype.itemsize != 8):
        raise ValueError(f"{dataset.name} holds {dtype}; expected {_KINDS[kind]}")
    if (
        found is None
        or len(found) != len(shape)
        or any(n not in (None, m) for m, n in zip(found, shape, strict=True))
    ):
        wanted = ", ".join("any" if n is None else str(n) for n in shape)
        raise ValueError(f"{dataset.name} has shape {found}; expected ({wanted})")
    _check_storage(dataset)
    return np.asarray(dataset[()], dtype.newbyteorder("="))


def _check_storage(dataset: h5py.Dataset) -> None:
    """Refuse a dataset whose reading would open another file, run a plug-in, or take undue memory."""
    properties = dataset.id.get_create_plist()
    if dataset.is_virtual or properties.get_external_count():
        raise ValueError(f"{dataset.name} lies in another file; expected the data itself")
    # Any other filter would make HDF5 look for a plug-in to run.
    if not {properties.get_filter(k)[0] for k in range(properties.get_nfilters())} <= _FILTERS:
        raise ValueError(f"{dataset.name} has an unknown filter; expected deflate")
    lengths = [max(length, 1) for length in dataset.shape]
    declared = max(math.prod(lengths), math.prod(dataset.chunks or ())) * dataset.dtype.itemsize
    stored = min(dataset.id.get_storage_size(), dataset.file.id.get_filesize())
    if declared > (stored * _MOST_COMPRESSION if dataset.size else _CHUNK_BYTES):
        raise ValueError(f"{dataset.name} declares {declared} bytes, but the file holds {stored} of it")
    if dataset.chunks:
        chunks = math.prod(-(-n // chunk) for n, chunk in zip(dataset.shape, dataset.chunks, strict=True))
        if dataset.id.get_num_chunks() != chunks:
            raise ValueError(f"a part of {dataset.name} is missing")


def put_json(
    group: h5py.Group, name: str, value: object, default: Callable[[Any], Json] | None = None
) -> None:
    """Write JSON as a dataset of bytes, which has a checksum. `default` is as for `json.dumps`."""
    encoded = np.frombuffer(json.dumps(value, allow_nan=False, default=default).encode(), np.uint8)
    put(group, name, encoded, [dimension(group, f"{name}_byte", len(encoded))])


def get_json(group: h5py.Group, name: str, object_hook: Callable[[Json], object] | None = None) -> Any:
    """Read what `put_json` wrote. `object_hook` is as for `json.loads`."""
    return json.loads(get(group, name, [None], "u").tobytes(), object_hook=object_hook)
