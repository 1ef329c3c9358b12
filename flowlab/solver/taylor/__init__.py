"""Explicit Taylor steps, for many digits where nothing is stiff."""
