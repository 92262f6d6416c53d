"""Operating system utilities for files, memory, CPUs, processes and polling."""
