"""The perceptron: a network of one hidden layer, with its plateau, its charts and its special fields."""
