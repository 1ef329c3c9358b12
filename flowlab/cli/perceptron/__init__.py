"""The options that describe a perceptron and its starts."""
