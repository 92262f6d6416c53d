"""Learners, which turn rollouts into updates of a network."""
