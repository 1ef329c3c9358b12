"""The built-in models: networks of any depth, mixtures, and the perceptron with its closed forms."""
