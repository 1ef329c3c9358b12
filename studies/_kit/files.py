"""A study's folder, as `compute` writes it and as `analyse` reads it."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import h5py
import numpy as np
from numpy.typing import ArrayLike

from flowlab import InputError

T = TypeVar("T")
# Stored values by name. Each is whatever was saved under it: a number, a string, or an array of either.
Table: TypeAlias = dict[str, Any]


class UnusableFile(InputError):
    """A stored file is missing or damaged."""


@dataclass(frozen=True)
class Output:
    """Where `compute` stores its results, and how much work it is asked for."""

    folder: Path
    quick: bool = False
    seed: int = 0
    on_progress: Callable[[str], None] | None = None

    def progress(self, message: str) -> None:
        """Tell the user what a long computation is starting on."""
        if self.on_progress:
            self.on_progress(message)

    def choose(self, *, quick: T, full: T) -> T:
        """The value for the size that was asked for."""
        return quick if self.quick else full

    def rng(self, label: str) -> np.random.Generator:
        """A random generator that depends only on the seed and the label, and not on other experiments."""
        return np.random.default_rng([self.seed, zlib.crc32(label.encode())])

    def path(self, name: str) -> Path:
        """Where to save a trajectory or a sweep."""
        return self.folder / f"{name}.h5"

    def save(self, name: str, /, **arrays: ArrayLike) -> None:
        """Store numbers, strings and arrays of either. Pass an mpmath number as a string."""
        with h5py.File(self.path(name), "w", track_order=True) as file:
            file.attrs["format"] = "flowlab study table"  # so that `fl.load` can say what it is
            for key, value in arrays.items():
                array = np.asarray(value)
                if array.dtype.kind == "O":
                    raise InputError(f"{key} holds Python objects; expected numbers or strings of one shape")
                file[key] = array.astype(h5py.string_dtype()) if array.dtype.kind == "U" else array


@dataclass(frozen=True)
class Stored:
    """The files that `analyse` reads. It cannot ask whether the run was quick: sizes come from the files."""

    folder: Path
    opened: set[Path] = field(default_factory=set)

    def path(self, name: str) -> Path:
        """The path of a stored file, for `fl.load`."""
        path = self.folder / f"{name}.h5"
        if not path.is_file():
            raise UnusableFile(f"{path} is missing")
        try:
            h5py.File(path).close()
        except OSError as error:
            raise UnusableFile(f"{path} is not a whole HDF5 file") from error
        self.opened.add(path)
        return path

    def load(self, name: str) -> Table:
        """The values that `Output.save` stored under this name, in the order in which they were given."""
        with h5py.File(self.path(name)) as file:
            # In h5py 3.11 only the root group keeps that order. The file sorts by name.
            return {key: _read(dataset) for key, dataset in file["/"].items()}


def _read(dataset: h5py.Dataset) -> np.ndarray | np.generic | str:
    if h5py.check_string_dtype(dataset.dtype) is None:
        return dataset[()]
    text = dataset.asstr()[()]
    return text if isinstance(text, str) else text.astype(str)
