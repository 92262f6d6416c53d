"""Platform and Goal, the two standard tasks with parameterized actions."""
