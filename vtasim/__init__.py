"""Simulator, compiler and tuning harness for the VTA accelerator.

The public API is what each subpackage lists in `__all__`. Nothing is imported here, so that the
command line starts quickly.
"""

__version__ = "0.3.0"
