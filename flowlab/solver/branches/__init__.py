"""Branches and kinks as guards: the modes between them, and sliding along them."""
