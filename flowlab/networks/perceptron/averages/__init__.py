"""The loss and its derivatives for any activation: as averages over data, or over Gaussian inputs."""
