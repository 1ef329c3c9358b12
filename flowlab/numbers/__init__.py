"""Numbers: exact ones on the way in, and the three arithmetics that a run is computed in."""
