"""What a chart is. Charts form a tree: each is given by its maps to and from its parent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Map = Callable[[np.ndarray], Any]

# A coordinate that measures the distance from the singular set keeps its digits down to this size.
DISTANCE_FLOOR = 1e-50


class Chart:
    """Coordinates y for a model's weights. Give the parts by keyword, or define them in a subclass.

    `to_weights(y)` and `from_weights(weights)` are inverse maps, and `contains(y)` is true on the domain.
    `jacobian(y)` is ∂weights/∂y and `inverse_jacobian(y)` is ∂y/∂weights. Both are derived unless given.
    """

    name: str = "custom"
    coordinates: Sequence[str] = ()
    # None stands for the weights.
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

    def to_weights(self, y: Any) -> Any:
        raise NotImplementedError

    def from_weights(self, weights: Any) -> Any:
        raise NotImplementedError

    def contains(self, y: Any) -> Any:
        return True

    def jacobian(self, y: Any) -> Any:
        return None

    def inverse_jacobian(self, y: Any) -> Any:
        return None

    def __repr__(self) -> str:
        return f"Chart({self.name!r}, {tuple(self.coordinates)})"


class AtlasChart(Chart):
    """A chart as the rest of flowlab sees it. A built-in one is a dataclass, whose fields name its branch."""

    parent: AtlasChart | None = None
    is_weights = is_user = False
    # It has one branch, and its maps use only +, −, × and ÷.
    is_rational = False
    # It also has points that no weights stand for.
    extends_weights = False
    # It defines `distortion`, by which a run may move between it and the weights.
    is_optional = False
    # Its `to_weights` and `from_weights` also hold where its parent is singular.
    skips_parents = False
    # If not None, it names a map that is the same whatever the parent is, and commutes with its like.
    map_identity: Any = None

    def to_parent(self, y: Any) -> Any:
        raise NotImplementedError

    def from_parent(self, x: Any) -> Any:
        raise NotImplementedError

    def parent_by_self(self, y: Any) -> Any:
        """The Jacobian of `to_parent`, or None if it is to be derived."""
        return None

    def self_by_parent(self, y: Any) -> Any:
        return None

    def pull(self, y: Any, dy: Any) -> Any:
        """The change of the parent's coordinates that goes with dy, or None if it is to be derived."""
        return _times(self.parent_by_self(y), dy)

    def push(self, y: Any, dx: Any) -> Any:
        """The inverse of `pull`."""
        return _times(self.self_by_parent(y), dx)

    def branch(self, parent: Any, x: Any) -> AtlasChart:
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

    def error_scale(self, floors: Sequence[float], is_centred: bool) -> tuple[Any, ...]:
        """The fields of the solver's `ErrorScale`. If centred, the state is an offset from the plateau."""
        return (floors,)

    def error_scale_near(self, y: np.ndarray) -> dict[str, Any]:
        """Further fields of the solver's `ErrorScale`, which suit the neighbourhood of y."""
        return {}

    def magnitudes(self, sizes: np.ndarray) -> np.ndarray:
        """What the errors of coordinates count against, from rows of their absolute values."""
        return sizes

    def boundary(self, y: Any) -> Any:
        """What changes sign at the edge of the domain, or None if the field itself shows the edge."""
        return None

    def distortion(self, weights: Any, y: Any) -> Any:
        """How much worse conditioned these coordinates are than the weights."""
        raise NotImplementedError

    def loss_of_small_weights(self, weights: Any) -> Any:
        """A further distortion, for a flow in which one weight may vanish while another diverges."""
        return 0

    def can_start(self, y: Any) -> bool:
        """Whether a run that may choose its chart can take its first step from y."""
        return True

    def degenerates(self, rows: np.ndarray) -> Any:
        """Which float64 points lie so near a singularity that errors should be measured in another chart."""
        return False

    def are_regular(self, rows: np.ndarray, resolution: float) -> Any:
        """Which float64 points keep clear of the singular sets, and magnify errors less than `resolution`."""
        return True

    def to_weights(self, y: Any) -> Any:
        x = self.to_parent(y)
        return np.array(x) if self.parent is None else self.parent.to_weights(x)

    def from_weights(self, weights: Any) -> Any:
        return np.array(self.from_parent(self.parent.from_weights(weights) if self.parent else weights))

    def jacobian(self, y: Any) -> Any:
        own = self.parent_by_self(y)
        return own if own is None or self.parent is None else self.parent.jacobian(self.to_parent(y)) @ own

    def inverse_jacobian(self, y: Any) -> Any:
        own = self.self_by_parent(y)
        if own is None or self.parent is None:
            return own
        return own @ self.parent.inverse_jacobian(self.to_parent(y))


@dataclass(frozen=True)
class Weights(AtlasChart):
    coordinates: tuple[str, ...]
    name = "weights"
    is_weights = is_rational = True

    def to_parent(self, y: Any) -> Any:
        return y

    def parent_by_self(self, y: Any) -> Any:
        return np.eye(len(y), dtype=object)

    def from_parent(self, x: Any) -> Any:
        return x

    self_by_parent = parent_by_self


def _times(matrix: Any, x: Any) -> Any:
    return None if matrix is None else np.array(matrix, dtype=object).reshape(len(x), len(x)) @ x


def side(x: Any) -> int:
    return -1 if x < 0 else 1
