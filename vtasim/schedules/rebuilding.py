"""The program that a record measured, from the record alone."""

from vtasim.compiler.registry import parse_operator
from vtasim.errors import VtaError
from vtasim.estimate.energy import traffic_of
from vtasim.isa import Program
from vtasim.schedules import autotvm
from vtasim.schedules.records import AUTOTVM, Record, is_current, schedule_of


def rebuild(record: Record) -> Program:
    """Raises a `VtaError` that says why, if today's compiler may not give that very program."""
    try:
        config = autotvm.design_of(record)
    except autotvm.Unsupported as reason:
        raise VtaError(str(reason)) from None
    operator = parse_operator(record.kind, record.workload)
    if record.backend == AUTOTVM or not is_current(record, operator, config):
        raise VtaError(f"it is of another version of the kernel {record.kind}")
    if not (schedule := schedule_of(record)):
        raise VtaError("its schedule has a knob that this version lacks")
    program = operator.compile(config, schedule)
    if record.dram_bytes not in (None, traffic_of(program)):
        raise VtaError("another version of vtasim compiled it differently")
    return program


def rebuilt(record: Record) -> Program | None:
    try:
        return rebuild(record)
    except VtaError:
        return None
