import json

import pytest

from tests.support.designs import BATCHED, DEFAULT, OLD
from vtasim.errors import ConfigError, FileError
from vtasim.isa import Config, Memory
from vtasim.isa.assembler import assemble


def test_the_default_design():
    assert DEFAULT.name == "1x16_i8w8a32_15_15_18_17"
    assert [DEFAULT.element_bytes(memory) for memory in Memory] == [
        4,
        256,
        16,
        64,
        16,
        16,
        256,
        256,
    ]
    assert [DEFAULT.depth(memory) for memory in Memory] == [
        8192,
        1024,
        2048,
        2048,
        2048,
        2048,
        64,
        1,
    ]


def test_names():
    assert Config.load(" PYNQ_4X8_i8w8a32_15_16_16_18 ") == BATCHED
    assert Config.load("pynq_4x8_i8w8a32_15_16_16_18").target == "pynq"


TEXT = json.dumps(BATCHED.to_dict(), indent=2)


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n\r\n").encode(),
        TEXT.lower().encode(),
        TEXT.replace(": 3", ': "3"').encode(),
        TEXT.replace('"LOG_BLOCK": 3', '"LOG_BLOCK_IN":3,"LOG_BLOCK_OUT":3,"HW_FREQ":100').encode(),
        TEXT.replace("{", '{"LOG_BUS_WIDTH": 6,').encode(),
        TEXT.replace("{", '{"LOG_UOP_WIDTH":5,"LOG_OUT_BUFF_SIZE":16,"DPI_DELAY":16,').encode(),
    ],
    ids=["bom", "utf-16", "crlf", "case", "quoted numbers", "old keys", "bus", "a fork's"],
)
def test_files_as_people_save_them(saved, tmp_path):
    (tmp_path / "vta_config.json").write_bytes(saved)
    assert Config.load(tmp_path / "vta_config.json") == BATCHED


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"LOG_INP_WIDTH": 2}, "LOG_INP_WIDTH is 2"),
        ({"LOG_ACC_WIDTH": 4}, "LOG_ACC_WIDTH is 4"),
        ({"LOG_WGT_BUFF_SIZE": 19}, "micro-op needs 33 bits.*LOG_WGT_BUFF_SIZE"),
        ({"LOG_UOP_BUFF_SIZE": 20}, "GEMM instruction needs.*LOG_UOP_BUFF_SIZE"),
        ({"LOG_WGT_BUFF_SIZE": 7}, "raise LOG_WGT_BUFF_SIZE to at least 8"),
        ({"LOG_BLOCK_IN": 4, "LOG_BLOCK_OUT": 5}, "square"),
        ({"LOG_BLOKC": 5}, "did you mean LOG_BLOCK"),
        ({"TARGET": "sim", "BLOCK": 32}, "did you mean LOG_BLOCK"),
        ({"LOG_BLOCK": 4, "LOG_BLOCKS": 5}, "did you mean LOG_BLOCK"),
        ({"LOG_BLOCK": 4, "memory": 5}, "unknown key 'MEMORY'; remove it"),
        ({"LOG_UOP_WIDTH": 6}, "LOG_UOP_WIDTH is 6"),
        ({"LOG_ACC_FACTOR_RESTRICT": 1}, "set it to 0"),
        ({"LOG_OUT_BUFF_SIZE": 16}, "set it to 15"),
        ({"LOG_BLOCK": 4.5}, "whole number"),
        ({"LOG_BLOCK": float("nan")}, "whole number"),
        ({"LOG_BLOCK": True}, "whole number"),
        ({"LOG_BATCH": -1}, "LOG_BATCH is -1"),
        ({"HW_VER": "0.0.3"}, "0.0.1, 0.0.2"),
        ({"name": "something else"}, "none of a design's keys"),
        ([1], "JSON object"),
    ],
)
def test_refusals_name_the_key(values, message):
    with pytest.raises(ConfigError, match=message):
        Config.from_json(json.dumps(values))


def test_bad_sources(tmp_path):
    for source, message in [
        ("1x12_i8w8a32_15_15_18_17", "power of two"),
        ("1x16_i4w8a32_15_15_18_17", "LOG_INP_WIDTH"),
        ("missing.json", "neither a file nor"),
    ]:
        with pytest.raises(ConfigError, match=message):
            Config.load(source)
    with pytest.raises(FileError, match="cannot read"):
        Config.load(tmp_path)


def test_differences_leave_out_the_target():
    assert Config(target="pynq").differences(OLD) == {"HW_VER": ("0.0.2", "0.0.1")}


@pytest.mark.parametrize("target", ["mpfs", "chisel", "zcu104_bsim", "de10-nano"])
def test_a_forks_own_target_is_kept_and_changes_nothing(target):
    config = Config.from_dict({"TARGET": target.upper(), "LOG_BLOCK": 4})
    assert config == Config() and config.target == target
    assert Config.from_name(f"{target}_{config.name}").target == target
    assert (
        assemble(f".config {config.name} target={target}\nFINISH").program.config.target == target
    )
