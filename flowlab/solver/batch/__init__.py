"""The Radau stepper for many runs at once: in float64, at one order, with a run in each SIMD lane.

A run's arithmetic never depends on its neighbours, so it gives the same bits in any batch.
"""
