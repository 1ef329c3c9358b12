"""What a chart is. Charts form a tree: each is given by its maps to and from its parent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Map = Callable[[Any], Any]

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

    def _to_parent(self, y: Any) -> Any:
        return self.to_weights(y)

    def _from_parent(self, x: Any) -> Any:
        return self.from_weights(x)

    def _parent_by_self(self, y: Any) -> Any:
        return self.jacobian(y)

    def _self_by_parent(self, y: Any) -> Any:
        return self.inverse_jacobian(y)

    def _through(self, parent: Chart | None, x: Any) -> Chart:
        """The branch of this chart that holds the point x of `parent`."""
        return self

    def _floors(self) -> Sequence[float]:
        return [1.0] * len(self.coordinates)

    def __repr__(self) -> str:
        return f"Chart({self.name!r}, {tuple(self.coordinates)})"


class Builtin(Chart):
    """A chart that is a frozen dataclass, whose fields say which branch it is."""

    def to_weights(self, y: Any) -> Any:
        x = self._to_parent(y)
        return np.array(x) if self.parent is None else self.parent.to_weights(x)

    def from_weights(self, weights: Any) -> Any:
        return np.array(
            self._from_parent(weights if self.parent is None else self.parent.from_weights(weights))
        )

    def jacobian(self, y: Any) -> Any:
        own = self._parent_by_self(y)
        return own if own is None or self.parent is None else self.parent.jacobian(self._to_parent(y)) @ own

    def inverse_jacobian(self, y: Any) -> Any:
        own = self._self_by_parent(y)
        if own is None or self.parent is None:
            return own
        return own @ self.parent.inverse_jacobian(self._to_parent(y))

    def _parent_by_self(self, y: Any) -> Any:
        return None

    def _self_by_parent(self, y: Any) -> Any:
        return None


def side(x: Any) -> int:
    return -1 if x < 0 else 1
