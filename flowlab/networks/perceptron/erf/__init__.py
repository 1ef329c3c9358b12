"""All that holds only for erf units on Gaussian inputs."""
