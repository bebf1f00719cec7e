"""A profile's two tables, as the terminal, the HTML report and notebooks all show them."""

from collections.abc import Mapping

_STATES = {
    "busy": "busy",
    "memory": "waiting for memory",
    "token_from_load": "waiting for load's token",
    "token_from_compute": "waiting for compute's token",
    "token_from_store": "waiting for store's token",
    "idle": "idle",
}
_TRAFFIC = {
    "inp": "inputs",
    "wgt": "weights",
    "acc": "accumulators",
    "uop": "micro-ops",
    "out": "outputs",
    "instructions": "instructions",
}


def bucket_table(buckets: Mapping[str, Mapping[str, int]], all_cycles: int) -> list[list[str]]:
    """A header, then a row for each state with each unit's cycles in it."""
    total = max(1, all_cycles)
    rows = [["cycles", *buckets]]
    for state, label in _STATES.items():
        cycles = (states.get(state) for states in buckets.values())
        rows.append([label, *("" if n is None else f"{n:,} {n / total:6.1%}" for n in cycles)])
    return rows


def traffic_table(traffic: Mapping[str, int], all_cycles: int) -> list[list[str]]:
    """A header, then a row for each kind of DRAM traffic and one for the total."""
    sizes = {_TRAFFIC[name]: size for name, size in traffic.items()}
    sizes["total"] = sum(sizes.values())
    total = max(1, all_cycles)
    rows = [[name, f"{size:,}", f"{size / total:.2f}"] for name, size in sizes.items()]
    return [["DRAM traffic", "bytes", "bytes a cycle"], *rows]
