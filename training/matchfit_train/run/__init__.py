"""A training run on disk: its directory, checkpoints, metrics and checkpoint selection."""
