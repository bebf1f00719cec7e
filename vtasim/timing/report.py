"""The HTML report: one file that needs no network. Its markup, style and scripts are in page/."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from string import Template

import numpy as np

from vtasim.display import milliseconds
from vtasim.errors import ProgramError
from vtasim.files import PathLike, write_text
from vtasim.isa import Unit
from vtasim.isa.disassembler import instruction_lines
from vtasim.timing.accounting import Profile
from vtasim.timing.parameters import USUAL_CLOCK_HZ, RtlTiming
from vtasim.timing.tables import bucket_table, traffic_table

# Later instructions show their kind and number, but not their fields.
MAX_LISTED_INSTRUCTIONS = 100_000


def write_report(profiles: Mapping[str, Profile], path: PathLike) -> None:
    """One page for any number of named programs."""
    if not profiles:
        raise ProgramError("there is nothing to report on; give at least one profile")

    def source(name: str) -> str:
        return (Path(__file__).parent / "page" / name).read_text("utf-8")

    data = json.dumps([_describe(name, profile) for name, profile in profiles.items()])
    page = Template(source("report.html")).substitute(
        style=source("report.css"),
        script="\n".join(map(source, ("timeline.js", "roofline.js", "report.js"))),
        data=data.replace("<", "\\u003c"),  # No name can then close the script element.
    )
    write_text(path, page)


def _describe(name: str, profile: Profile) -> dict[str, object]:
    program, timing = profile.program, profile.timing
    config, moved = program.config, sum(profile.traffic.values())
    peak = 2 * config.multipliers
    bandwidth, memory = timing.bus_bits // 8, ""
    if isinstance(timing, RtlTiming):
        bandwidth = min(bandwidth, timing.bandwidth or bandwidth)
        memory = f", {timing.latency} cycles of memory latency"
    listed = instruction_lines(config, program.insn[:MAX_LISTED_INSTRUCTIONS], exact=False)
    return {
        "name": name,
        "subtitle": f"{config.name}, {timing.name} timing, {timing.bus_bits}-bit bus{memory}",
        "bottleneck": profile.bottleneck,
        "cycles": profile.cycles,
        "instructions": len(program),
        "figures": [
            ("cycles", f"{profile.cycles:,}"),
            (f"at {USUAL_CLOCK_HZ / 1e6:g} MHz", milliseconds(profile.cycles / USUAL_CLOCK_HZ)),
            ("GEMM utilisation", f"{profile.utilisation:.1%}"),
            ("DRAM traffic", f"{moved / 1e3:,.1f} kB" if moved < 1e7 else f"{moved / 1e6:,.1f} MB"),
            ("instructions", f"{len(program):,}"),
        ],
        "buckets": bucket_table(profile.buckets, profile.cycles),
        "traffic": traffic_table(profile.traffic, profile.cycles),
        "roofline": {
            "peak": peak,
            "bandwidth": bandwidth,
            "intensity": peak * profile.gemm_steps / max(1, moved - profile.traffic["out"]),
            "rate": peak * profile.utilisation,
        },
        "lanes": [_lane(profile, unit) for unit in Unit],
        "listing": _packed("\n".join(listed).encode()),
    }


def _lane(profile: Profile, unit: Unit) -> dict[str, object]:
    """Differences, not times: loops repeat them, so they compress to almost nothing."""
    timeline = profile.timeline
    index = np.flatnonzero(timeline.unit == unit)
    _, kind, ready, start, end, memory, from_prev, from_next = (c[index] for c in timeline)
    columns = {
        "step": np.diff(index, prepend=0),
        "kind": kind,
        "idle": ready - np.append(0, end)[:-1],
        "token": start - ready,
        "busy": end - start - memory,
        "memory": memory,
        "from_prev": np.where(from_prev < 0, 0, index - from_prev),
        "from_next": np.where(from_next < 0, 0, index - from_next),
    }
    packed = {key: _packed(values.astype("<f8").tobytes()) for key, values in columns.items()}
    return {"name": unit.name.lower(), "columns": packed}


def _packed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()
