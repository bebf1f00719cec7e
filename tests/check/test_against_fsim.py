"""What the checker says, against what happens on fsim."""

import random

import numpy as np
import pytest

from tests.check.mutations import broken_pairs, outcome, quirky_edits
from tests.check.programs import edited
from tests.support.convolutions import gives_expected, ragged_schedule
from tests.support.designs import BATCHED, DEFAULT, OLD, SMALL, SMALL_ROWS, WIDE
from tests.support.random_programs import random_image
from vtasim.check import check
from vtasim.compiler import Conv2D, resnet18_layer
from vtasim.compiler.ops.resnet18 import RESNET18_LAYERS
from vtasim.fsim import DeadlockError, Fsim
from vtasim.isa import Program, execute

DESIGNS = pytest.mark.parametrize("config", [DEFAULT, BATCHED, SMALL], ids=lambda c: c.name)
SMALL_LAYER = Conv2D.parse(
    "height=6,width=6,in_filter=32,out_filter=32,hkernel=3,wkernel=3,hpad=1,wpad=1"
)


def all_flagged(flags, at_least):
    flags = list(flags)
    return len(flags) >= at_least and all(flags)


@pytest.mark.parametrize("config", [DEFAULT, BATCHED, SMALL, SMALL_ROWS], ids=lambda c: c.name)
def test_removing_a_pair_from_a_random_program(config):
    images = (random_image(config, seed, instructions=30, expected=False) for seed in range(4))
    assert all_flagged((flag for image in images for flag in broken_pairs(image.program)), 20)


def test_removing_a_pair_from_a_convolution():
    rng, inputs = random.Random(0), SMALL_LAYER.example(DEFAULT).inputs
    programs = (SMALL_LAYER.compile(DEFAULT, ragged_schedule(SMALL_LAYER, rng)) for _ in range(4))
    assert all_flagged((flag for p in programs for flag in broken_pairs(p.with_data(inputs))), 20)


@DESIGNS
def test_deadlocks_are_those_of_fsim(config):
    rng, stuck = random.Random(0), 0
    program = random_image(config, 1, expected=False).program
    for _ in range(60):
        bit = rng.choice(["pop_prev", "pop_next", "push_prev", "push_next"])
        broken = edited(program, (rng.randrange(len(program)), bit, rng.randrange(2)))
        deadlocks = [finding for finding in check(broken).findings if finding.kind == "deadlock"]
        try:
            execute(Fsim(config, timing=None), broken)
        except DeadlockError as error:
            stuck += 1
            assert set(error.blocked.values()) <= set(deadlocks[0].instructions)
        else:
            assert not deadlocks
    assert stuck > 5


@pytest.mark.parametrize(
    "config", [DEFAULT, BATCHED, SMALL, WIDE, OLD], ids=lambda c: f"{c.name}-{c.hw_ver}"
)
def test_legal_random_programs_raise_no_alarm(config):
    for seed in range(15):
        assert check(random_image(config, seed, expected=False).program).findings == ()
        assert (
            check(random_image(config, seed, pynq=True, expected=False).program, "pynq").findings
            == ()
        )


@DESIGNS
def test_whatever_the_quirks_change_is_flagged(config):
    assert all_flagged((flag for seed in range(5) for flag in quirky_edits(config, seed)), 10)


@pytest.mark.parametrize("config", [DEFAULT, BATCHED], ids=lambda c: c.name)
@pytest.mark.parametrize("name", RESNET18_LAYERS)
def test_compiled_layers_are_portable(name, config):
    layer, rng = resnet18_layer(name, config.batch), random.Random(0)
    space = layer.space(config)
    modest = np.flatnonzero(space.costs["instructions"] < 20_000).tolist()
    for schedule in [None, *(space[at] for at in rng.sample(modest, 1))]:
        assert check(layer.compile(config, schedule), "pynq").findings == (), schedule


def test_compiled_programs_verify_under_the_quirks():
    rng, example = random.Random(1), SMALL_LAYER.example(DEFAULT)
    for _ in range(40):
        program = SMALL_LAYER.compile(DEFAULT, ragged_schedule(SMALL_LAYER, rng))
        assert check(program, "pynq").findings == ()
        assert gives_expected(Fsim(quirks="pynq"), program, example)


@DESIGNS
def test_flipped_bits_that_fsim_refuses_are_never_passed(config):
    rng, refused = random.Random(0), 0
    program = random_image(config, 2, instructions=20, expected=False).program
    for _ in range(120):
        insn = program.insn.copy()
        insn[rng.randrange(len(insn)), rng.randrange(16)] ^= 1 << rng.randrange(8)
        broken = Program(config, insn, program.buffers)
        kinds = {finding.kind for finding in check(broken, "pynq").findings}
        fails = isinstance(outcome(broken), str)
        refused += fails
        assert kinds if fails else not kinds & {"deadlock", "out-of-range", "invalid"}
    assert refused > 12
