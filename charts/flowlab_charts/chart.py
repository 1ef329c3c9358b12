"""The base classes of charts. Charts form a tree: each is given by its maps to and from its parent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowlab_charts.types import BoolArray, FloatArray, Number, NumberArray, Vector

Map = Callable[[NumberArray], object]

# A coordinate that measures the distance from the singular set keeps its digits down to this size.
DISTANCE_FLOOR = 1e-50


class Chart:
    """Coordinates y for the n weights of a model.

    Give the parts as arguments, or define them in a subclass. Write the functions with NumPy, so that they
    can be traced and run at any precision. Each takes an array of shape (n,).

    Parameters
    ----------
    name : str, optional
        The chart's name in results and files. The default is "custom".
    coordinates : sequence of str
        The names of the n coordinates.
    to_weights : callable
        ``to_weights(y)`` gives the weights, of shape (n,).
    from_weights : callable
        ``from_weights(weights)`` gives y, of shape (n,). It is the inverse of `to_weights`.
    contains : callable, optional
        ``contains(y)`` is true on the chart's domain. By default that is all y.
    jacobian : callable, optional
        ``jacobian(y)`` is ∂weights/∂y, of shape (n, n). By default it is derived.
    inverse_jacobian : callable, optional
        ``inverse_jacobian(y)`` is ∂y/∂weights, of shape (n, n). By default it is derived.

    Examples
    --------
    >>> log = fl.Chart("log", ["x"], to_weights=np.exp, from_weights=np.log)
    >>> log
    Chart('log', ('x',))
    >>> log.to_weights(np.array([0.0])).tolist()
    [1.0]
    """

    name: str = "custom"
    coordinates: Sequence[str] = ()
    # The chart whose coordinates this one replaces. None stands for the weights.
    parent: Chart | None = None

    def __init__(
        self,
        name: str | None = None,
        coordinates: Sequence[str] | None = None,
        to_weights: Map | None = None,
        from_weights: Map | None = None,
        contains: Map | None = None,
        jacobian: Map | None = None,
        inverse_jacobian: Map | None = None,
    ) -> None:
        given = {key: value for key, value in locals().items() if key != "self" and value is not None}
        vars(self).update(given)

    def to_weights(self, y: Vector) -> NumberArray:
        """The weights at a point of the chart. Each chart has to give or define this map.

        Parameters
        ----------
        y : array of shape (n,)
            The point's coordinates.

        Returns
        -------
        array of shape (n,)
            The weights.

        Examples
        --------
        >>> fl.Chart("root", ["x"], np.square, np.sqrt).to_weights(np.array([3.0])).tolist()
        [9.0]
        """
        raise NotImplementedError

    def from_weights(self, weights: Vector) -> NumberArray:
        """The inverse of `to_weights`. Each chart has to give or define this map.

        Parameters
        ----------
        weights : array of shape (n,)
            The model's weights.

        Returns
        -------
        array of shape (n,)
            Their coordinates in the chart.

        Examples
        --------
        >>> fl.Chart("root", ["x"], np.square, np.sqrt).from_weights(np.array([9.0])).tolist()
        [3.0]
        """
        raise NotImplementedError

    def contains(self, y: Vector) -> bool:
        """Whether a point lies in the chart's domain.

        Parameters
        ----------
        y : array of shape (n,)
            The point's coordinates.

        Returns
        -------
        bool
            True, unless the chart gives or defines this function.

        Examples
        --------
        >>> root = fl.Chart("root", ["x"], np.square, np.sqrt, contains=lambda y: y[0] > 0)
        >>> root.contains([3.0]), root.contains([-3.0])
        (True, False)
        """
        return True

    def jacobian(self, y: Vector) -> NumberArray | None:
        """The derivatives of the weights by the coordinates, if the chart has a formula for them.

        Parameters
        ----------
        y : array of shape (n,)
            The point's coordinates.

        Returns
        -------
        array of shape (n, n), or None
            ∂weights/∂y, with a row for each weight. It is None unless the chart gives or defines this
            function, and a run then differentiates `to_weights`.

        Examples
        --------
        >>> root = fl.Chart("root", ["x"], np.square, np.sqrt, jacobian=lambda y: np.diag(2 * y))
        >>> root.jacobian(np.array([3.0])).tolist()
        [[6.0]]
        """
        return None

    def inverse_jacobian(self, y: Vector) -> NumberArray | None:
        """The derivatives of the coordinates by the weights, if the chart has a formula for them.

        Parameters
        ----------
        y : array of shape (n,)
            The point's coordinates.

        Returns
        -------
        array of shape (n, n), or None
            ∂y/∂weights, with a row for each coordinate. It is None unless the chart gives or defines this
            function, and a run then derives it.

        Examples
        --------
        >>> root = fl.Chart("root", ["x"], np.square, np.sqrt, inverse_jacobian=lambda y: np.diag(0.5 / y))
        >>> root.inverse_jacobian(np.array([2.0])).tolist()
        [[0.25]]
        """
        return None

    def __repr__(self) -> str:
        return f"Chart({self.name!r}, {tuple(self.coordinates)})"


class AtlasChart(Chart):
    """A chart as the rest of flowlab sees it. A built-in one is a dataclass, whose fields name its branch.

    In the methods, y is a point in this chart and x the same point in the parent.
    """

    parent: AtlasChart | None = None
    is_weights = is_user = False
    # Whether the chart has one branch, and its maps use only +, −, × and ÷.
    is_rational = False
    # Whether it also has points that no weights stand for.
    extends_weights = False
    # Whether it defines `distortion`, by which a run may move between it and the weights.
    is_optional = False
    # Whether its `to_weights` and `from_weights` also hold where its parent is singular.
    skips_parents = False

    @property
    def map_identity(self) -> tuple[int, ...] | None:
        """A key for a map that is the same whatever the parent is, and commutes with others that have one."""
        return None

    def to_parent(self, y: Vector) -> Vector:
        raise NotImplementedError

    def from_parent(self, x: Vector) -> Vector:
        raise NotImplementedError

    def parent_by_self(self, y: Vector) -> NumberArray | None:
        """The Jacobian of `to_parent`, or None if it is to be derived."""
        return None

    def self_by_parent(self, y: Vector) -> NumberArray | None:
        """The Jacobian of `from_parent` at the point y, or None if it is to be derived."""
        return None

    def pull(self, y: Vector, dy: Vector) -> NumberArray | None:
        """The change of the parent's coordinates that goes with dy, or None if it is to be derived."""
        return _times(self.parent_by_self(y), dy)

    def push(self, y: Vector, dx: Vector) -> NumberArray | None:
        """The change of y that goes with the change dx in the parent, or None if it is to be derived."""
        return _times(self.self_by_parent(y), dx)

    def branch(self, parent: AtlasChart | None, x: Vector) -> AtlasChart:
        """The branch of this chart that holds the point x of `parent`."""
        return self

    def has_coordinates_of(self, other: AtlasChart) -> bool:
        """Whether the two differ at most in their branch."""
        return self == other or (type(self) is type(other) and not (self.is_rational or self.is_user))

    @property
    def shown_as(self) -> AtlasChart:
        """The chart in which users get a point that was integrated in this one."""
        return self

    def floors(self) -> Sequence[float]:
        """The size of each coordinate below which its error counts as absolute."""
        return [1.0] * len(self.coordinates)

    def error_scale(
        self, floors: Sequence[float], is_centred: bool
    ) -> tuple[Vector, FloatArray | float, FloatArray | float]:
        """The `floor`, `leads` and `follows` of the solver's `ErrorScale`.

        If `is_centred`, the state is an offset from the plateau.
        """
        return floors, 0.0, 0.0

    def error_scale_near(self, y: NumberArray) -> dict[str, Any]:
        """Further keyword arguments of the solver's `ErrorScale`, which suit the neighbourhood of y."""
        return {}

    def magnitudes(self, sizes: FloatArray) -> FloatArray:
        """The sizes that errors are measured against, from rows of the coordinates' absolute values."""
        return sizes

    def boundary(self, y: Vector) -> Number | None:
        """A quantity that changes sign at the edge of the domain, or None if the field shows the edge."""
        return None

    def distortion(self, weights: Vector, y: Vector) -> Number:
        """How much worse conditioned these coordinates are than the weights."""
        raise NotImplementedError

    def loss_of_small_weights(self, weights: Vector) -> Number:
        """A further distortion, for a flow in which one weight may vanish while another diverges."""
        return 0

    def can_start(self, y: Vector) -> bool:
        """Whether a run that may choose its chart can take its first step from y."""
        return True

    def degenerates(self, rows: FloatArray) -> BoolArray | bool:
        """Which float64 points lie so near a singularity that errors should be measured in another chart."""
        return False

    def are_regular(self, rows: FloatArray, resolution: float) -> BoolArray | bool:
        """Which float64 points keep clear of the singular sets, and magnify errors less than `resolution`."""
        return True

    def to_weights(self, y: Vector) -> NumberArray:
        x = self.to_parent(y)
        return np.array(x) if self.parent is None else self.parent.to_weights(x)

    def from_weights(self, weights: Vector) -> NumberArray:
        return np.array(self.from_parent(self.parent.from_weights(weights) if self.parent else weights))

    def jacobian(self, y: Vector) -> NumberArray | None:
        inner = self.parent_by_self(y)
        if inner is None or self.parent is None:
            return inner
        outer = self.parent.jacobian(self.to_parent(y))
        return None if outer is None else outer @ inner

    def inverse_jacobian(self, y: Vector) -> NumberArray | None:
        outer = self.self_by_parent(y)
        if outer is None or self.parent is None:
            return outer
        inner = self.parent.inverse_jacobian(self.to_parent(y))
        return None if inner is None else outer @ inner


@dataclass(frozen=True)
class Weights(AtlasChart):
    """The model's weights themselves."""

    coordinates: tuple[str, ...]
    name = "weights"
    is_weights = is_rational = True

    def to_parent(self, y: Vector) -> Vector:
        return y

    def parent_by_self(self, y: Vector) -> NumberArray:
        return np.eye(len(y), dtype=object)

    def from_parent(self, x: Vector) -> Vector:
        return x

    self_by_parent = parent_by_self


def _times(matrix: NumberArray | None, x: Vector) -> NumberArray | None:
    return None if matrix is None else np.array(matrix, dtype=object).reshape(len(x), len(x)) @ x


def side(x: Number) -> int:
    """The sign of x, where zero counts as positive."""
    return -1 if x < 0 else 1
