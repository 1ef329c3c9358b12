"""Errors, limits, progress bars and atomic writes."""
