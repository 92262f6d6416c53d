"""Reports that compare runs with tables and learning curves."""
