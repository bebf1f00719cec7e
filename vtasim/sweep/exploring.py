"""Running a sweep: on all cores or a cluster, from where an earlier one stopped."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from vtasim.compiler import Operator
from vtasim.compiler.lang.fingerprint import forget_traces
from vtasim.data.arrays import Names
from vtasim.errors import ConfigError
from vtasim.estimate import Chip, Costs
from vtasim.files import PathLike
from vtasim.graph import Network
from vtasim.isa import Config
from vtasim.parallel.choice import open_runner
from vtasim.parallel.runners import WorkerDied
from vtasim.schedules import Record
from vtasim.sweep.grid import Grid
from vtasim.sweep.jobs import Job, issuing, own_kernels
from vtasim.sweep.journal import Journal
from vtasim.sweep.point import unmeasured
from vtasim.sweep.ranking import ranked
from vtasim.sweep.result import Sweep
from vtasim.sweep.single_layers import USUAL_CANDIDATES, Layers
from vtasim.timing import PynqTiming, RtlTiming, Timing, load_timing

MAX_POINTS = 16_384
#: Single layers hand their schedules on from design to design, so a job takes this many in a row.
_DESIGNS_IN_A_ROW = 16

Parameters = RtlTiming | PynqTiming
Design = tuple[Config, Mapping[str, Operator]]


def explore(
    work: Network | PathLike | Sequence[Network | PathLike] | Layers,
    grid: Grid,
    timings: Sequence[Timing] = ("rtl",),
    *,
    chip: Chip | str | None = None,
    costs: Costs | None = None,
    records: Iterable[Record] = (),
    candidates: int = USUAL_CANDIDATES,
    workers: int | None = None,
    cluster: str | None = None,
    resume: bool = False,
    on_progress: Callable[[int, int], object] | None = None,
) -> Sweep:
    """Compiles the work for each design and timing, and ranks what that costs.

    `work` is a network, several, or a function from a `Config` to its single layers by name.
    `chip` is as for `Chip.parse`. `records` come from tuning logs. With `resume`, points are kept
    in the cache, and taken from it. `on_progress` hears how many points are done, and how many
    there are.
    """
    chip, costs = Chip.parse(chip) if isinstance(chip, str) else chip, costs or Costs.load()
    parameters, logged = list(dict.fromkeys(map(load_timing, timings))), list(records)
    named = grid.designs()
    if not 0 < (total := len(named) * len(parameters)) <= MAX_POINTS:
        raise ConfigError(f"the sweep has {total:,} points; give it from 1 to {MAX_POINTS:,}")
    networks = {} if callable(work) else _named(work)
    configs = (config for config in named.values() if isinstance(config, Config))
    designs = {config: work(config) if callable(work) else {} for config in configs}

    forget_traces()
    kernels = {c: own_kernels(c, layers, networks.values()) for c, layers in designs.items()}
    digests = [(name, network.digest) for name, network in networks.items()]
    journal = Journal([digests, costs, candidates, logged]) if resume else None

    def key(config: Config, timing: Parameters) -> str:
        layers = list(designs[config].items())
        return repr((config.name, config.hw_ver, timing, layers, kernels[config]))

    points = dict(journal.points) if journal else {}
    lacking = {c: tuple(t for t in parameters if key(c, t) not in points) for c in designs}
    left = sum(map(len, lacking.values()))
    resumed, report = len(designs) * len(parameters) - left, on_progress or (lambda *_: None)
    report(total - left, total)
    with (
        issuing(networks, cluster is not None) as tickets,
        contextlib.closing(open_runner(workers, cluster)) as runner,
    ):
        jobs = [
            Job(
                row,
                lacking[row[0][0]],
                tickets,
                _for(row, logged),
                costs,
                candidates,
                [kernels[c] for c, _ in row],
            )
            for row in _rows(designs, lacking, 1 if networks else _DESIGNS_IN_A_ROW)
        ]
        for job, found in runner.each(Job.points, jobs):
            pairs = [(config, timing) for config, _ in job.designs for timing in job.timings]
            for at, (config, timing) in enumerate(pairs):
                if isinstance(found, WorkerDied):
                    points[key(config, timing)] = unmeasured(
                        config.name, config, timing, str(found)
                    )
                    continue
                points[key(config, timing)] = found[at]
                if journal:
                    journal.add(key(config, timing), found[at])
            report(total - (left := left - len(pairs)), total)

    in_order = [
        unmeasured(name, None, timing, design)
        if isinstance(design, str)
        else points[key(design, timing)]
        for name, design in named.items()
        for timing in parameters
    ]
    return Sweep(ranked(in_order, chip), list(networks), grid.base, chip, costs, resumed)


def _named(work: Network | PathLike | Sequence[Network | PathLike]) -> dict[str, Network]:
    networks: dict[str, Network] = {}
    names = Names(networks)
    for given in [work] if isinstance(work, Network | str | os.PathLike) else work:
        network = given if isinstance(given, Network) else Network(given)
        networks[names.unused(network.name)] = network
    if not networks:
        raise ConfigError("there is nothing to sweep; give at least one network")
    return networks


def _rows(
    designs: Mapping[Config, Mapping[str, Operator]],
    lacking: Mapping[Config, tuple[Parameters, ...]],
    most: int,
) -> Iterator[list[Design]]:
    """The designs that are yet to be measured, in runs that differ only in their scratchpads."""

    def kind(config: Config) -> object:
        return config.batch, config.block, config.extensions, lacking[config]

    for _, alike in itertools.groupby(filter(lacking.__getitem__, designs), kind):
        while row := list(itertools.islice(alike, most)):
            yield [(config, designs[config]) for config in row]


def _for(row: Sequence[Design], records: Sequence[Record]) -> list[Record]:
    """A worker is sent only the records that it could use."""
    names = {config.name for config, _ in row}
    return [record for record in records if record.design in names]
