"""A problem's data, and its formulation for the solver."""
