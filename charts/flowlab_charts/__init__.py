"""Coordinates on the space of networks. Each formula is plain NumPy, so it runs on any kind of number."""

from flowlab_charts.blowdown import Blowdown
from flowlab_charts.chart import Chart
from flowlab_charts.moments import Moments, Nodes
from flowlab_charts.overlap import Overlap
from flowlab_charts.step import Edge, Step
from flowlab_charts.weights import Shape, Weights

__all__ = ["Blowdown", "Chart", "Edge", "Moments", "Nodes", "Overlap", "Shape", "Step", "Weights"]
