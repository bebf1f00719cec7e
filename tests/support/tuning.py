"""Small layers, records and misbehaving devices for the tuner's tests."""

import dataclasses
import json

import numpy as np

from tests.support.designs import DEFAULT
from vtasim.compiler import Conv2D
from vtasim.fsim import Fsim
from vtasim.schedules import Record

WORKLOAD = "height=8,width=8,in_filter=32,out_filter=32,hkernel=3,wkernel=3,hpad=1,wpad=1"
LAYER = Conv2D.parse(WORKLOAD)
TINY = Conv2D.parse("height=2,width=1,in_filter=16,out_filter=32,hkernel=1,wkernel=1")


def record(schedule="tile_h=2", cycles=1000, operator=LAYER, config=DEFAULT, **changes):
    usual = Record(
        kind=operator.kind,
        workload=str(operator),
        design=config.name,
        hw_ver=config.hw_ver,
        timing="rtl",
        backend="fsim",
        schedule=schedule,
        cycles=cycles,
    )
    return dataclasses.replace(usual, **changes)


def write_log(path, records):
    path.write_text("".join(f"{record.to_json()}\n" for record in records))
    return path


def logged_schedules(path):
    """Read without our reader, and strictly: every line must be whole."""
    return [json.loads(line)["schedule"] for line in path.read_text().splitlines()]


class Corrupting(Fsim):
    """Flips a bit in the output of each program that `spoils` picks."""

    def spoils(self, program):
        return True

    def run(self, program, regions):
        result = super().run(program, regions)
        if self.spoils(program):
            byte = regions["output"].slice(0, 1)
            self.write(byte, self.read(byte) ^ np.uint8(1))
        return result
