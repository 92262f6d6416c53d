"""The shared parts of the batched simulators: compilation, random number generation and the vector environment."""
