"""The simulator's ten functions, as a library through ctypes and in a program on each toolchain."""

import ctypes
import functools
import shutil
import struct
import subprocess
from ctypes import c_char_p, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path

import numpy as np
import pytest

from tests.support.designs import BATCHED, BATCHED_PLUS, DEFAULT, ODD, PLUS, ROWS, SMALL, WIDE
from tests.support.matrix_programs import matrix_program
from tests.support.random_programs import random_image
from tests.support.shared import recorded
from tests.support.toolchains import ENVIRONMENT, make, on_every_toolchain, write_simulator
from vtasim.fsim import Fsim
from vtasim.isa import Builder, Config, Image, Memory

#: Its weights' elements are wider than a page.
HUGE = Config.from_name("1x128_i8w8a32_12_14_17_16")
TVM_WAIT = 1 << 31
SIGNATURES = {
    "VTADeviceAlloc": (c_void_p,),
    "VTADeviceFree": (None, c_void_p),
    "VTADeviceRun": (c_int, c_void_p, c_uint32, c_uint32, c_uint32),
    "VTAMemAlloc": (c_void_p, c_size_t, c_int),
    "VTAMemFree": (None, c_void_p),
    "VTAMemGetPhyAddr": (c_uint32, c_void_p),
    "VTAMemCopyFromHost": (None, c_void_p, c_void_p, c_size_t),
    "VTAMemCopyToHost": (None, c_void_p, c_void_p, c_size_t),
    "VTAFlushCache": (None, c_void_p, c_uint32, c_int),
    "VTAInvalidateCache": (None, c_void_p, c_uint32, c_int),
    "VTALastError": (c_char_p,),
}


def contents(buffer):
    return bytes(buffer.nbytes) if buffer.data is None else buffer.data.tobytes()


def on_fsim(program):
    after, _ = Image(program).run(Fsim(program.config))
    return {buffer.name: contents(buffer) for buffer in after.program.buffers}


class Driver(ctypes.CDLL):
    def __init__(self, path):
        super().__init__(path)
        for name, (result, *arguments) in SIGNATURES.items():
            getattr(self, name).restype, getattr(self, name).argtypes = result, arguments

    @property
    def error(self):
        return self.VTALastError().decode()

    def holding(self, data):
        memory = self.VTAMemAlloc(len(data), 1)
        self.VTAMemCopyFromHost(memory, data, len(data))
        self.VTAFlushCache(memory, self.VTAMemGetPhyAddr(memory), len(data))
        return memory

    def run(self, program, device=None, *, wait=TVM_WAIT, shift=0):
        """Its buffers afterwards, or the error. Each has an allocation, as under TVM."""
        held = {buffer.name: self.holding(contents(buffer)) for buffer in program.buffers}
        addresses = {name: self.VTAMemGetPhyAddr(memory) + shift for name, memory in held.items()}
        code = self.holding(program.relocated(addresses).tobytes())
        used = device or self.VTADeviceAlloc()
        failed = self.VTADeviceRun(used, self.VTAMemGetPhyAddr(code), len(program), wait)
        after = {buffer.name: np.empty(buffer.nbytes, np.uint8) for buffer in program.buffers}
        for name, array in after.items():
            self.VTAInvalidateCache(held[name], addresses[name], array.size)
            self.VTAMemCopyToHost(array.ctypes.data, held[name], array.size)
        for memory in (*held.values(), code):
            self.VTAMemFree(memory)
        self.VTADeviceFree(None if device else used)
        return self.error if failed else {name: array.tobytes() for name, array in after.items()}


@pytest.fixture(scope="module")
def driver_for(tmp_path_factory):
    @functools.cache
    def build(config):
        folder = tmp_path_factory.mktemp("library")
        write_simulator(folder, config)
        make(folder, "libvta_sim.so")
        return Driver(folder / "libvta_sim.so")

    return build


@pytest.fixture
def driver(driver_for):
    return driver_for(DEFAULT)


def product(*, loads=True, turns=1):
    b = Builder()
    if loads:
        b.load(Memory.INP, b.buffer("inp", data=np.full(16, 2, np.int8)))
        b.load(Memory.WGT, b.buffer("wgt", data=np.full((16, 16), 3, np.int8)), push_next=1)
    steps = b.micro_ops([(0, 0, 0)])
    b.gemm(steps, reset=1)
    b.gemm(steps, iter_out=turns, iter_in=turns, pop_prev=loads, push_next=1)
    b.store(b.buffer("out", 16), pop_prev=1, push_prev=1)
    b.finish(pop_next=1)
    return b.build()


@pytest.mark.parametrize("path", recorded())
def test_programs_recorded_from_tvm_leave_the_memory_that_its_simulator_left(driver_for, path):
    image = Image.load(path)
    after = driver_for(image.program.config).run(image.program)
    assert image.expected
    ran = Image(image.program.with_data(after)) if isinstance(after, dict) else pytest.fail(after)
    for address, expected in image.expected.items():
        assert (ran.memory(address, expected.size) == expected).all()


@pytest.mark.parametrize("config", [DEFAULT, SMALL, WIDE, HUGE, PLUS], ids=lambda c: c.name)
def test_libraries_of_several_designs_share_a_process_and_agree_with_fsim(driver_for, config):
    for seed in range(4):
        program = random_image(config, seed, expected=False).program
        assert driver_for(config).run(program) == on_fsim(program)


@on_every_toolchain
@pytest.mark.parametrize("config", [BATCHED, ODD, ROWS, BATCHED_PLUS], ids=lambda c: c.name)
def test_every_toolchain_agrees_with_fsim_and_survives_noise(tmp_path, toolchain, config):
    write_simulator(tmp_path, config)
    shutil.copy(Path(__file__).with_name("drive.c"), tmp_path / "run.c")
    make(tmp_path, toolchain=toolchain)
    command, pipe = [*toolchain.runner, tmp_path / "run"], subprocess.PIPE
    rng = np.random.default_rng(0)

    def run(program, flips=0):
        ends = np.cumsum([0, program.insn.size, *(b.nbytes for b in program.buffers)])
        starts = [int(end // 4096 + turn) * 4096 for turn, end in enumerate(ends)]
        places = dict(zip(program.buffers, starts[1:], strict=False))
        process.stdin.write(struct.pack("<II", starts[-1], len(program))), process.stdin.flush()
        (address,) = struct.unpack("<I", process.stdout.read(4))
        image = bytearray(starts[-1])
        code = program.relocated({b.name: address + at for b, at in places.items()})
        image[: code.size] = code.tobytes()
        for buffer, at in places.items():
            image[at : at + buffer.nbytes] = contents(buffer)
        for bit in rng.integers(code.size * 8, size=flips):
            image[bit // 8] ^= 1 << int(bit) % 8
        process.stdin.write(image), process.stdin.flush()
        failed, after = process.stdout.read(1)[0], process.stdout.read(len(image))
        return failed, {b.name: after[at : at + b.nbytes] for b, at in places.items()}

    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=ENVIRONMENT) as process:
        programs = [random_image(config, seed, expected=False).program for seed in range(6)]
        for program in [*programs, *(matrix_program(config, seed) for seed in range(3))]:
            assert run(program) == (0, on_fsim(program))
        assert sum(run(program, flips=6)[0] for program in programs * 3)
    assert process.returncode == 0


def test_scratchpads_outlive_a_run_and_its_memory(driver):
    device = driver.VTADeviceAlloc()
    assert driver.run(product(), device)["out"] == bytes([96] * 16)
    assert driver.run(product(loads=False), device)["out"] == bytes([96] * 16)
    assert driver.run(product(loads=False))["out"] == bytes(16)
    driver.VTADeviceFree(device)


def test_faults_are_explained_and_the_device_carries_on(driver):
    device, stuck = driver.VTADeviceAlloc(), Builder()
    stuck.finish(pop_next=1)
    assert "instruction 0 waits for a token from store" in driver.run(stuck.build(), device)
    assert "instruction 0 reads DRAM" in driver.run(product(), device, shift=256)
    assert "cannot finish within 9999 cycles" in driver.run(product(turns=100), device, wait=9999)
    assert driver.run(product(), device) == on_fsim(product())
    code = driver.holding(product().insn[-1:].tobytes())
    for address, count in [(driver.VTAMemGetPhyAddr(code), 2), (0, 1), (4096, 2**32 - 1)]:
        assert driver.VTADeviceRun(device, address, count, TVM_WAIT) == 1
        assert "do not lie within an allocation" in driver.error
    assert driver.VTADeviceRun(None, 0, 0, 0) == 1 and "device is null" in driver.error
    driver.VTADeviceFree(device)


def test_a_copy_that_would_leave_its_allocation_fails_the_next_run(driver):
    memory, seen = driver.holding(b"abcd"), ctypes.create_string_buffer(4)
    driver.VTAMemCopyFromHost(memory + 2, b"xyz", 3)
    driver.VTAMemCopyToHost(seen, memory, 4)
    assert seen.raw == b"abcd"
    assert "3 bytes from offset 2 would leave an allocation of 4" in driver.run(product())
    driver.VTAMemFree(memory)
    driver.VTAMemFree(memory)
    assert "has been freed" in driver.run(product())
    assert driver.run(product()) == on_fsim(product())


def test_addresses_are_used_again_and_never_pass_32_bits(driver):
    for _ in range(40):
        memory = driver.VTAMemAlloc(1 << 28, 1)
        assert memory % 4096 == driver.VTAMemGetPhyAddr(memory) % 4096 == 0
        driver.VTAMemFree(memory)
    for size in (2**32 - 4096, 2**64 - 1):
        assert driver.VTAMemAlloc(size, 1) is None and "32-bit addresses" in driver.error
