"""From a float graph to one in integers. `passes.py` lists the passes, which have a file each."""
