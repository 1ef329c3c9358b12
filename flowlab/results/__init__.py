"""The record of a run, and the tables that are read from it."""
