"""The simulator's physics behind the protocol of upstream's server."""
