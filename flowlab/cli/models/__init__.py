"""The options that describe a model and its starts."""
