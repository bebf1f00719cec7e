"""How many workers this machine gets."""

from __future__ import annotations

import os

from vtasim.errors import VtaError

MAX_WORKERS = 256


def local_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return min(MAX_WORKERS, len(affinity(0)) if affinity else os.cpu_count() or 1)


def worker_count(asked: int | None, error: type[VtaError] = VtaError) -> int:
    """By default, one for each core."""
    workers = local_cores() if asked is None else asked
    if not 1 <= workers <= MAX_WORKERS:
        raise error(f"cannot use {workers} workers; give 1 to {MAX_WORKERS}")
    return workers
