"""Experiments: sweeps of many runs, and reports that compare them."""
