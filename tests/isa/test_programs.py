"""Buffers, layouts, relocation and images."""

import os

import numpy as np
import pytest

from tests.support.designs import BATCHED, DEFAULT
from vtasim.errors import ConfigError, FileError, ProgramError
from vtasim.fsim import Fsim
from vtasim.isa import AluOp, Builder, Image, Memory, Tensor, count, decode, execute
from vtasim.isa.assembler import assemble
from vtasim.isa.disassembler import disassemble


def increment(rows=2, **load):
    build = Builder()
    data = build.buffer("data", Tensor((rows, 16), "int32"), np.arange(16 * rows).reshape(-1, 16))
    output = build.buffer("output", Tensor((2, 16)))
    first = build.micro_ops([(0,)])
    build.load(Memory.ACC, data, **load)
    build.alu(AluOp.ADD, first, imm=1, iter_in=2, dst_factor_in=1, push_next=1)
    build.store(output, pop_prev=1, push_prev=1)
    build.finish(pop_next=1)
    return build.build()


def test_packing_follows_the_layout():
    values = np.random.default_rng(0).integers(-128, 128, (3, 10, 2, 5))
    tensor = Tensor(values.shape, "int8", "NCHW2n4c")
    packed = tensor.pack(values).view(np.int8).reshape(2, 3, 2, 5, 2, 4)
    for n, c, h, w in np.ndindex(4, 12, 2, 5):
        expected = values[n, c, h, w] if n < 3 and c < 10 else 0
        assert packed[n // 2, c // 4, h, w, n % 2, c % 4] == expected
    assert np.array_equal(tensor.unpack(tensor.pack(values)), values)


@pytest.mark.parametrize("dtype", ["int8", "int32"])
@pytest.mark.parametrize("channels", [3, 8, 19])
def test_large_images_are_packed_alike(channels, dtype):
    values = (
        np.random.default_rng(0).integers(-128, 128, (2, channels, 15, 20)).transpose(0, 1, 3, 2)
    )
    packed = Tensor(values.shape, dtype, "NCHW1n8c").pack(values).view(dtype)
    padded = np.pad(values, [(0, 0), (0, -channels % 8), (0, 0), (0, 0)])
    assert np.array_equal(packed, np.moveaxis(padded.reshape(2, -1, 8, 20, 15), 2, -1).ravel())


@pytest.mark.parametrize(
    ("values", "message"), [([1.5, 2], "quantise"), ([0, 128], "do not fit"), ([1], "shape")]
)
def test_values_are_never_changed_silently(values, message):
    with pytest.raises(ProgramError, match=message):
        Tensor((2,)).pack(values)


def test_relocation_counts_in_each_memory_s_elements():
    program = increment()
    moved = decode(DEFAULT, program.relocated({"data": 0x640000, "output": 0x1230}))
    assert moved["dram_base"][[1, 3]].tolist() == [0x640000 // 64, 0x123]
    with pytest.raises(ProgramError, match="multiple of its 64-byte elements"):
        program.relocated({"data": 16})


def test_a_transfer_outside_its_buffer_is_named():
    with pytest.raises(ProgramError, match=r"instruction 1 .*reads DRAM 0x1000\.\.0x10c0"):
        execute(Fsim(), increment(x_size=3))


def test_another_design_is_refused_with_the_keys():
    with pytest.raises(ConfigError, match="LOG_BATCH is 0 in the program and 2 on the device"):
        execute(Fsim(BATCHED), increment())


def test_an_image_keeps_names_shapes_and_expectations(tmp_path):
    program, expected = increment(), np.arange(1, 33, dtype=np.uint8)
    Image(program, {program.buffer("output").address: expected}, count(program)).save(
        tmp_path / "a"
    )
    image = Image.load(tmp_path / "a")
    assert image.program.buffer("data").tensor == Tensor((2, 16), "int32")
    after, result = image.run(Fsim(), repeat=2)
    assert after.mismatches(result) == []
    assert "32 of the 32 bytes" in image.mismatches(result)[0]


@pytest.fixture
def rewrite(tmp_path):
    def run(program, **changes):
        Image(program).save(tmp_path / "a.npz")
        with np.load(tmp_path / "a.npz") as archive:
            arrays = {**archive, "buffers": None, **changes}
        np.savez(tmp_path / "b.npz", **{k: v for k, v in arrays.items() if v is not None})
        return Image.load(tmp_path / "b.npz")

    return run


def test_unknown_keys_are_ignored_even_if_pickled(rewrite):
    assert len(rewrite(increment(), notes=np.array([{}], object)).program) == 5


def test_a_transfer_may_span_segments_but_not_their_gaps(rewrite):
    program = increment(rows=3, y_size=2, x_size=1, x_stride=2)
    data = program.buffer("data").data
    image = rewrite(program, dram_1000=data[:8], dram_1008=data[8:64], dram_1080=data[128:])
    outputs, _ = execute(Fsim(), image.program)
    assert outputs["dram_2000"].tolist() == [*range(1, 17), *range(33, 49)]
    with pytest.raises(ProgramError, match="outside every buffer"):
        execute(Fsim(), rewrite(program, dram_1000=data[:60], dram_1080=data[128:]).program)


def test_segments_that_a_transfer_spans_are_written_back_apart(rewrite, tmp_path):
    program = increment(rows=3, y_size=2, x_size=1, x_stride=2)
    data, zeros = program.buffer("data").data, np.zeros(16, np.uint8)
    image = rewrite(
        program, dram_1000=data[:64], dram_1080=data[128:], dram_2000=zeros, dram_2010=zeros
    )
    after, _ = image.run(Fsim())
    for copy in (after, assemble(disassemble(after, data=True))):
        copy.save(tmp_path / "after.npz")
        with np.load(tmp_path / "after.npz") as arrays:
            assert arrays["dram_1000"].size == arrays["dram_1080"].size == 64
            assert arrays["dram_2010"].tolist() == list(range(33, 49))


@pytest.mark.parametrize(("offset", "culprit"), [(4000, "instruction 1 "), (1, "")])
def test_a_stray_access_is_reported_beside_a_transfer_that_spans(rewrite, offset, culprit):
    build = Builder()
    data = build.buffer("data", 192)
    build.load(Memory.ACC, data, y_size=2, x_size=1, x_stride=2)
    build.load(Memory.ACC, data, offset, x_size=1)  # Far away, or in the gap that the first skips.
    zeros = np.zeros(64, np.uint8)
    with pytest.raises(ProgramError, match=f"{culprit}.*outside every buffer"):
        execute(Fsim(), rewrite(build.build(), dram_1000=zeros, dram_1080=zeros).program)


def test_a_pipe_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FileError, match="a pipe or a device"):
        Image.load(tmp_path / "pipe")


def test_an_image_too_large_to_read_back_is_not_written(tmp_path):
    build = Builder()
    for name in "abc":
        build.buffer(name, 1 << 31)
    with pytest.raises(FileError, match="bytes at most"):
        Image(build.build()).save(tmp_path / "huge.npz")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "vta-image-3"}, "upgrade"),
        ({"insn": None}, "has no insn"),
        ({"insn": np.zeros((2, 8), np.uint8)}, r"uint8 \[n, 16\]"),
        ({"insn": np.array([{}], object)}, "not a readable"),
        ({"config": "{"}, "not valid JSON"),
        ({"dram_1010": np.zeros(4, np.uint8)}, "overlap"),
        ({"dram_1000": np.zeros(4)}, "must be uint8"),
        ({"expect_9000": np.zeros(4, np.uint8)}, "no buffer holds"),
        ({"counters": "[]"}, "JSON object"),
        ({"buffers": '{"1000": 3}'}, "malformed"),
    ],
)
def test_malformed_images(rewrite, changes, message):
    with pytest.raises(FileError, match=message):
        rewrite(increment(), **changes)
