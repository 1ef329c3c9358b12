"""Coordinates on the space of networks. Each formula is plain NumPy, so it runs on any kind of number."""

from flowlab_charts.blowdown import Blowdown
from flowlab_charts.moments import Moments, Nodes
from flowlab_charts.overlap import Overlap
from flowlab_charts.shape import Shape
from flowlab_charts.step import Edge, Step

__all__ = ["Blowdown", "Edge", "Moments", "Nodes", "Overlap", "Shape", "Step"]
