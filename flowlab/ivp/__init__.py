"""Initial value problems as users pose them: `integrate`, `solve`, `Trajectory` and the SciPy method."""
