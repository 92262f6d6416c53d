"""Training one network on many HFO line-ups, against scripted teams, other agents and its own snapshots."""
