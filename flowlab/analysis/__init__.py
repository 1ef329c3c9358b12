"""Instruments of analysis: the comparison of charts on one run, and the continuation of critical points."""
