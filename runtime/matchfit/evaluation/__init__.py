"""Evaluation of a policy: the episode loop, its environments, statistics and replays."""
