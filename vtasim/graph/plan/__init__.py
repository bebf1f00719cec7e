"""From a quantised graph to an executable. `passes.py` lists the passes, which have a file each."""
