import contextlib
import dataclasses
import itertools

import pytest

from tests.support.designs import BATCHED, DEFAULT, OLD, SMALL, WIDE
from tests.support.random_programs import random_image
from vtasim.agent.virtual.fabrics import Likeness
from vtasim.board import Driver, HangError, selftest
from vtasim.errors import ConfigError
from vtasim.isa import Builder, Config, Program


def neighbours(config):
    """The designs that differ from this one in a single key, by one."""
    for field, step in itertools.product(dataclasses.fields(Config)[:6], (-1, 1)):
        with contextlib.suppress(ConfigError):
            yield dataclasses.replace(config, **{field.name: getattr(config, field.name) + step})


DESIGNS = [DEFAULT, OLD, BATCHED, dataclasses.replace(BATCHED, hw_ver="0.0.1"), WIDE, SMALL]
DESIGNS += neighbours(DEFAULT)


@pytest.mark.parametrize("hardware", DESIGNS, ids=lambda config: f"{config.name}-{config.hw_ver}")
def test_hardware_passes_as_its_own_design_and_as_no_other(hardware, monkeypatch):
    monkeypatch.setattr(selftest, "_POLL_SECONDS", 0)
    fabric = Likeness(hardware)
    test, passed = selftest.SelfTest(fabric), []
    for claimed in DESIGNS:
        fabric.restart()
        if test.failure(claimed, fabric) is None:
            passed.append(claimed)
    assert passed == [hardware]


def test_no_design_misreads_a_probe_as_a_transfer_beyond_its_room():
    extremes = [Config(8, 8, 10, 18, 18, 20), Config(0, 0, 2, 0, 0, 2), Config(0, 4, 18, 8, 12, 10)]
    for claimed, hardware in itertools.product(DESIGNS + extremes, repeat=2):
        moves = Program(hardware, selftest.probe(claimed).insn).transfers
        assert moves.end[moves.is_store].item() <= selftest.ROOM


def test_the_next_program_finds_no_base_latched():
    fabric = Likeness(DEFAULT)
    assert selftest.SelfTest(fabric).failure(DEFAULT, fabric) is None
    after, result = random_image(DEFAULT, 0, pynq=True).run(Driver(DEFAULT, fabric, fabric, 1))
    assert after.mismatches(result) == []


def test_a_latched_base_would_spoil_it(monkeypatch):
    fabric = Likeness(DEFAULT)
    finish_alone = Builder()
    finish_alone.finish()
    monkeypatch.setattr(selftest, "through_every_unit", lambda _: finish_alone.build().insn)
    assert selftest.SelfTest(fabric).failure(DEFAULT, fabric) is None
    with pytest.raises(HangError):
        random_image(DEFAULT, 0, pynq=True).run(Driver(DEFAULT, fabric, fabric, 0.1))
