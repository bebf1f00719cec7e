"""Spreading work over threads, processes or a cluster. It is not part of the Python API."""
