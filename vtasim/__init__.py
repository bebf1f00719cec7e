"""Simulator, compiler and tuning harness for the VTA accelerator.

The public API is what docs/api.md lists: each subpackage's `__all__`, and some members of those
classes. Nothing is imported here, so that the command line starts quickly.
"""

__version__ = "0.3.0"
