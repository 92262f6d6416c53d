"""Vector environments with one NumPy interface: native, in this process, in threads, or in worker processes."""
