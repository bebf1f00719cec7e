"""The pieces of a sweep that a worker takes, on this machine or another."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vtasim.compiler import KernelError, Operator, ScheduleError
from vtasim.compiler.lang.fingerprint import edited_on_worker, fingerprint, is_built_in
from vtasim.compiler.registry import OPERATORS, load_kernels
from vtasim.errors import ConfigError, FileError, ProgramError
from vtasim.estimate import Costs
from vtasim.graph import Network, NetworkProfile
from vtasim.graph.reference.kernels import REGISTERED
from vtasim.graph.sources import Options
from vtasim.isa import Config
from vtasim.schedules import Record
from vtasim.sweep.calibrating import Quantised
from vtasim.sweep.point import Point, measured, unmeasured
from vtasim.sweep.single_layers import Chooser
from vtasim.timing import PynqTiming, RtlTiming

#: By digest. Local workers inherit these, and a cluster's add each as they first need it.
_OPEN: dict[str, Network] = {}
#: What calibration made of them, by their names and the design. A cluster's jobs carry theirs.
_QUANTISED: dict[tuple[str, Config], Quantised] = {}


class Ticket(NamedTuple):
    """Stands for a network in a job.

    `kernels` are the files of the user's own kernels, and `registered` their ONNX operators.
    """

    name: str
    digest: str
    origin: Any
    options: Options
    kernels: tuple[str, ...]
    registered: frozenset[str]

    def network(self) -> Network:
        if self.digest not in _OPEN or REGISTERED.keys() != self.registered:
            self._import_kernels()
            _OPEN[self.digest] = self._open()
        return _OPEN[self.digest]

    def _import_kernels(self) -> None:
        for file in filter(os.path.isfile, self.kernels):
            load_kernels(file)
        if lacking := self.registered - REGISTERED.keys():
            raise FileError(
                f"a worker has no kernel for {', '.join(sorted(lacking))}; put its file on each "
                "worker's machine, or import it there with `dask worker --preload`"
            )
        if surplus := REGISTERED.keys() - self.registered:
            raise FileError(
                f"a worker has a kernel for {', '.join(sorted(surplus))} and this sweep has none; "
                "name its file with --kernels, or restart the workers without it"
            )

    def _open(self) -> Network:
        try:
            found = Network(self.origin, **self.options._asdict())
        except FileError as error:
            raise FileError(f"a worker needs the network's file too: {error}") from None
        if found.digest != self.digest:
            raise FileError(f"a worker has another version of {self.origin}; copy it there")
        return found


@contextlib.contextmanager
def issuing(
    networks: Mapping[str, Network],
    quantised: Mapping[tuple[str, Config], Quantised],
    for_cluster: bool,
) -> Iterator[tuple[Ticket, ...]]:
    def origin(network: Network) -> object:
        if isinstance(network.origin, str | os.PathLike):
            is_file = os.path.isfile(network.origin)
            return os.path.abspath(network.origin) if is_file else network.origin
        return network.origin if for_cluster else None

    def ticket(name: str, network: Network) -> Ticket:
        # Only a registration or a saved model can put a user's kernel in a network.
        kernels = users_files() if REGISTERED or network.is_compiled else ()
        options, registered = network.options, frozenset(REGISTERED)
        return Ticket(name, network.digest, origin(network), options, kernels, registered)

    _OPEN.update({network.digest: network for network in networks.values()})
    _QUANTISED.update(quantised)
    try:
        yield tuple(ticket(name, network) for name, network in networks.items())
    finally:
        _OPEN.clear()
        _QUANTISED.clear()


def users_files() -> tuple[str, ...]:
    """Those that define a kernel, or register one for an ONNX operator."""
    owners = [*OPERATORS.values(), *(registration.lower for registration in REGISTERED.values())]
    modules = {getattr(owner, "__module__", "") for owner in owners}
    own = (sys.modules.get(name) for name in modules if not name.startswith("vtasim."))
    return tuple(sorted(filter(None, (getattr(module, "__file__", None) for module in own))))


#: The kind, the settings and the fingerprint of each.
OwnKernels = list[tuple[str, str, str]]


def own_kernels(
    config: Config, layers: Mapping[str, Operator], networks: Iterable[Network]
) -> OwnKernels:
    """The user's kernels in the work for one design, as this process has them."""
    own = (layer for layer in layers.values() if not is_built_in(layer))
    single = [(layer.kind, str(layer), fingerprint(layer, config)) for layer in own]
    return single + [kernel for network in networks for kernel in network._own_kernels(config)]


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """Designs, each with its single layers unless there are `networks`, under every timing."""

    designs: Sequence[tuple[Config, Mapping[str, Operator]]]
    timings: Sequence[RtlTiming | PynqTiming]
    networks: Sequence[Ticket]
    records: Sequence[Record]
    costs: Costs
    candidates: int
    #: What the sweep found of the user's kernels on each design, and so what its points stand for.
    kernels: Sequence[OwnKernels]
    objective: str
    #: None if the worker has inherited it.
    quantised: Mapping[tuple[str, Config], Quantised] | None

    def points(self) -> list[Point]:
        networks = [ticket.network() for ticket in self.networks]
        for (config, layers), expected in zip(self.designs, self.kernels, strict=True):
            if differing := set(own_kernels(config, layers, networks)) ^ set(expected):
                raise KernelError(edited_on_worker(min(differing)[0]))
        chooser = Chooser(self.candidates, self.records, self.costs, self.objective)
        return [
            self._whole(config, timing) if self.networks else chooser.point(config, timing, layers)
            for config, layers in self.designs
            for timing in self.timings
        ]

    def _whole(self, config: Config, timing: RtlTiming | PynqTiming) -> Point:
        calibrated = _QUANTISED if self.quantised is None else self.quantised
        profiles, errors, per_image = dict[str, NetworkProfile](), {}, 0.0
        for ticket in self.networks:
            name, network = ticket.name, ticket.network()
            if quantised := calibrated.get((name, config)):
                network, errors[name] = quantised.in_place_of(network), quantised.float_error
            try:
                found = network._figures(config, timing, self.records, self.costs, self.objective)
            except (ConfigError, ProgramError, ScheduleError) as error:
                reason = str(error) if name in str(error) else f"{name}: {error}"
                return unmeasured(config.name, config, timing, reason)
            if not found.cycles:
                why = next(iter(found.warnings), "it has no work for VTA")
                reason = f"no layer of {name} runs on it: {why}"
                return unmeasured(config.name, config, timing, reason)
            profiles[name] = found
            per_image += found.cycles / network.batch
        layers = [
            dataclasses.replace(layer, name=f"{name}/{layer.name}") if len(profiles) > 1 else layer
            for name, found in profiles.items()
            for layer in found.layers
        ]
        hosts = {name: found.host_seconds for name, found in profiles.items()}
        cycles = {name: found.cycles for name, found in profiles.items()}
        return dataclasses.replace(
            measured(config, timing, layers, per_image, self.costs),
            network_cycles=cycles,
            network_seconds={
                name: hosts[name] + self.costs.seconds(cycles[name]) for name in hosts
            },
            network_host_seconds=hosts,
            network_layers={name: len(found.layers) for name, found in profiles.items()},
            network_errors=errors,
            float_error=max(errors.values(), default=None),
        )
