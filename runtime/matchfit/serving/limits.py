"""The server's limits. docs/deployment.md gives the status that each one returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    max_megabytes: int = 512  # MiB of requests, replies and state in Python, in all workers together.
    max_sequences: int = 65_536  # Sequences whose state is in this server.
    max_queued_rows: int = 16_384  # Also the largest batch size of one step.
    max_calls: int = 16_384  # Concurrent calls, including streams.
    idle_timeout_seconds: float = 300.0
    drain_seconds: float = 8.0  # Less than the 10 s that `docker stop` allows.
