"""Radau IIA of variable order, for one run (Hairer and Wanner, Solving ODEs II, IV.8)."""
