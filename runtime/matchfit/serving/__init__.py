"""The policy server. Frontends speak gRPC and REST, and pass each step to one engine, which runs the models."""
