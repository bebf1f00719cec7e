"""The runner that `workers` and `cluster` ask for."""

from __future__ import annotations

from vtasim.errors import TuningError
from vtasim.parallel.cluster import Cluster
from vtasim.parallel.cores import worker_count
from vtasim.parallel.runners import InProcess, Processes, Runner


def open_runner(workers: int | None, cluster: str | None) -> Runner:
    if cluster is not None:
        if workers is not None:
            raise TuningError("a cluster has its own workers; give --workers or --cluster")
        return Cluster(cluster)
    workers = worker_count(workers, TuningError)
    return InProcess() if workers == 1 else Processes(workers)
