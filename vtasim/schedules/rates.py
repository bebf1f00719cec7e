"""A timing profile in the terms of the compiler's closed-form costs."""

import dataclasses

from vtasim.compiler.space import Rates
from vtasim.timing import RtlTiming, Timing, load_timing


def rates_for(timing: Timing) -> Rates:
    profile, usual = load_timing(timing), Rates()
    if isinstance(profile, RtlTiming):
        extra, bus_bytes = profile.latency - RtlTiming().latency, profile.bus_bits // 8
        return dataclasses.replace(
            usual,
            bus_bytes=min(bus_bytes, profile.bandwidth or bus_bytes),
            load_overhead=usual.load_overhead + extra,
            store_overhead=usual.store_overhead + extra,
        )
    beat = max(0.1, profile.read_beat)
    return Rates(
        bus_bytes=profile.bus_bits / 8 / beat,
        weight_slowdown=max(1, profile.banked_beat / beat),
        store_slowdown=profile.write_beat / beat,
        load_overhead=profile.host_instruction,
        store_overhead=profile.host_instruction,
        load_row=profile.read_row,
        store_row=profile.write_row,
        step_overhead=usual.step_overhead + profile.host_instruction,
        alu_immediate=profile.alu_step,
        alu_two_tensor=profile.alu_step,
    )
