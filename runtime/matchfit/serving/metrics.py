"""Prometheus metrics. They live in the engine, so they cover every worker."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        common: dict[str, Any] = {"namespace": "matchfit", "registry": self.registry}
        self.sequences = Gauge("memories", "Sequences whose state is in this server", **common)
        self.queued_rows = Gauge("queued_rows", "Rows that are queued or running", **common)
        self.used_bytes = Gauge("budget_used_bytes", "Bytes reserved under --max-megabytes", **common)
        self.errors = Counter("refusals", "Rejected requests", ["status"], **common)
        self.loads = Counter("model_loads", "Attempts to load a model", ["model", "result"], **common)
        sizes, durations = [4**n for n in range(8)], [1e-4 * 4**n for n in range(8)]
        self.batch_rows = Histogram("batch_rows", "Rows in a batch", ["model"], buckets=sizes, **common)
        self.batch_seconds = Histogram("batch_seconds", "Run time of a batch", ["model"], buckets=durations, **common)
