"""Arithmetic that several operators share, in plain NumPy. Nothing here knows of the compiler."""
