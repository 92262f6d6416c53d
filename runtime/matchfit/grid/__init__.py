"""MiniGrid: the two maps of the ARPPO paper, and a batched engine."""
