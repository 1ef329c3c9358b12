"""Hybrid systems: which field is integrated, in which chart, and what follows where it stops being right."""
