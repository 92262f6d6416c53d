"""Settings: their declarations, the preset files, and the resolved configuration of a run."""
