import json

import pytest

from tests.support.designs import BATCHED, DEFAULT
from tests.support.shared import SHARED, needs_shared
from tests.support.tuning import LAYER, WORKLOAD, record, write_log
from vtasim.compiler import Conv2DTranspose, Schedule, resnet18_layer
from vtasim.compiler.ops.resnet18 import RESNET18_LAYERS
from vtasim.compiler.registry import parse_operator
from vtasim.errors import FileError
from vtasim.isa import Config
from vtasim.schedules import best_schedule, read_log

TARGET = f"ext_dev -device=vta -keys=cpu -model=pynq_{DEFAULT.name}"
TENSORS = [["TENSOR", [1, 2, 8, 8, 1, 16], "int8"], ["TENSOR", [2, 2, 3, 3, 16, 16], "int8"]]
SCHEDULE = Schedule(tile_h=4, tile_w=8, tile_co=2, h_nthread=2)
#: Radices 1, 4, 4, 2, 2, 2, 2, with the first knob the least significant.
INDEX = 2 + 4 * (3 + 4 * (0 + 2 * (1 + 2 * (0 + 2 * 1))))
ENTITIES = [
    *([f"tile_{a}", "sp", [-1, n]] for a, n in {"b": 1, "h": 4, "w": 8, "ci": 1, "co": 2}.items()),
    ["oc_nthread", "ot", 1],
    ["h_nthread", "ot", 2],
]
NEW = {
    "input": [
        TARGET,
        "conv2d_packed.vta",
        [*TENSORS, [1, 1], [1, 1, 1, 1], [1, 1], "NCHW1n16c", "int32"],
        {},
    ],
    "config": {"index": INDEX, "code_hash": None, "entity": ENTITIES},
    "result": [[0.001, 0.003], 0, 1.0, 5.0],
    "version": 0.2,
}
OLD = {
    "i": [
        *(TARGET, "topi_nn_conv2d", [*TENSORS, [1, 1], [1, 1], [1, 1], "NCHW1n16c", "int32"]),
        *({}, [], {"i": 0, "t": "direct", "c": None, "e": ENTITIES}),
    ],
    "r": NEW["result"],
    "v": 0.1,
}
TOPHUB = [SHARED / "autotvm-logs" / name for name in ("vta_v0.06.log", "vta_v0.10.log")]


def written(path, *lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines() if line.startswith("{")]


@pytest.mark.parametrize("line", [NEW, OLD])
def test_both_formats_give_their_entities(tmp_path, line):
    records = read_log(written(tmp_path / "log", line))
    assert [(r.workload, r.seconds) for r in records] == [(str(LAYER), 0.002)]
    assert best_schedule(LAYER, DEFAULT, records=records) == SCHEDULE


def test_import_counts_what_it_skips_and_adds_nothing_twice(cli, tmp_path):
    failed = {**NEW, "result": [[1e9], 4, 1.0, 5.0]}
    foreign = {**NEW, "input": ["llvm -device=arm_cpu -model=pynq", *NEW["input"][1:]]}
    source = written(tmp_path / "tvm.log", NEW, failed, failed, foreign)
    first = cli("log", "import", source, "--out", "ours")
    assert "added 1 of 1" in first.out
    assert "2: its trial failed" in first.err and "1: it is for another target" in first.err
    assert "added 0 of 1" in cli("log", "import", source, "--out", "ours").out
    assert [row["schedule"] for row in cli("log", "show", "ours", "--json").json()] == [
        str(SCHEDULE)
    ]


def test_a_malformed_record_is_named(tmp_path):
    with pytest.raises(FileError, match="line 2: it is not laid out"):
        read_log(written(tmp_path / "log", NEW, {"input": [1]}))


def test_nothing_is_appended_to_an_autotvm_log(cli, tmp_path):
    log = written(tmp_path / "tvm.log", NEW)
    outcome = cli("tune", "--workload", WORKLOAD, "--log", log)
    assert outcome.code == 1 and "--warm-start" in outcome.err and lines_of(log) == [NEW]


def test_export_keeps_only_what_tvm_can_apply(cli, tmp_path):
    beyond = ["tile_h=3", "tile_h=2,h_nthread=4", "tile_h=2,load_buffers=2"]
    wrong = [record("tile_h=8", 1), record("tile_h=8", None, failure="wrong output")]
    log = write_log(
        tmp_path / "log", [record(str(SCHEDULE), timing="pynq"), *map(record, beyond), *wrong]
    )
    assert "3: its schedule is beyond" in cli("log", "export", log, "--out", "tvm.log").err
    (line,) = lines_of(tmp_path / "tvm.log")
    assert (line["input"], line["config"]) == (NEW["input"], NEW["config"])
    assert line["result"][:2] == [[1e-5], 0] and line["version"] == 0.2
    assert "would be lost" in cli("log", "export", log, "--out", log).err


def test_no_other_output_replaces_a_log(cli, tmp_path):
    log, other = (write_log(tmp_path / name, [record(str(SCHEDULE))]) for name in ("a", "b.png"))
    before = other.read_bytes()
    assert "would be lost" in cli("log", "export", log, "--out", other).err
    assert "would be lost" in cli("tune", "--layer=C10", "--log", other, "--plot", other).err
    assert other.read_bytes() == before


def test_all_of_a_job_within_tvms_knobs_exports(cli):
    cli("tune", "--workload", WORKLOAD, "--tvm-knobs", "--trials=9", "--workers=1", "--no-plot")
    assert "wrote 9 of 9" in cli("log", "export", "tuning.jsonl", "--out", "tvm.log").out


@needs_shared
def test_tophubs_two_logs_agree_and_every_schedule_compiles():
    old, new = map(read_log, TOPHUB)
    assert old == new and len(new) == 24
    for r in new:
        operator = parse_operator(r.kind, r.workload)
        assert len(operator.compile(Config.from_name(r.design), Schedule.parse(r.schedule)))
    for config in (DEFAULT, BATCHED):
        layers = {str(resnet18_layer(name, config.batch)) for name in RESNET18_LAYERS[1:]}
        assert {r.workload for r in new if (r.design, r.kind) == (config.name, "conv2d")} == layers


@needs_shared
def test_export_reproduces_tophubs_tasks_and_indices(cli, tmp_path):
    cli("log", "export", TOPHUB[0], "--out", "tvm.log")
    theirs = {line["result"][3]: line for line in lines_of(TOPHUB[1])}
    ours = lines_of(tmp_path / "tvm.log")
    assert len(ours) == 21
    for line in ours:
        original = theirs[line["result"][3]]
        assert line["config"]["index"] == original["config"]["index"]
        if DEFAULT.name in line["input"][0]:  # TopHub's 4x8 tasks have one argument too many.
            assert line["input"] == original["input"]


@pytest.mark.parametrize("layer", ["C7", "C10"])
def test_the_winner_within_tvms_knobs_exports_whatever_the_log_held(cli, layer):
    job = ["tune", "--layer", layer, "--workers=1", "--no-plot", "--json"]
    (free,) = cli(*job, "--trials=2").json()
    (bound,) = cli(*job, "--trials=3", "--tvm-knobs").json()
    cli("log", "export", "tuning.jsonl", "--out", "tvm.log")
    exported = {r.schedule for r in read_log("tvm.log")}
    assert bound["schedule"] in exported and free["schedule"] not in exported
    assert bound["speedup"] >= 1 and len(exported) == 3


def with_model(model):
    return {**NEW, "input": [f"ext_dev -keys=vta,cpu -device=vta {model}", *NEW["input"][1:]]}


@pytest.mark.parametrize("board", ["zcu104", "zcu104_bsim"])
def test_a_model_may_spell_both_blocks(cli, tmp_path, board):
    square, oblong = (f"-model={board}_1x16x{out}_i8w8a32_15_15_18_17" for out in (16, 32))
    log = written(tmp_path / "log", with_model(square), with_model(oblong))
    done = cli("log", "show", log, "--json")
    assert [row["design"] for row in done.json()] == [DEFAULT.name] and "square" in done.err


@pytest.mark.parametrize("model", ["-model=ultra96", ""])
def test_config_names_the_design_of_a_model_that_is_only_a_board(cli, tmp_path, model):
    log = written(tmp_path / "log", with_model(model))
    assert "name it with --config" in cli("log", "import", log, "--out", "ours").err
    assert "tiles are 1x16" in cli("log", "show", log, "--config", BATCHED.name).err
    assert "added 1" in cli("log", "import", log, "--out", "ours", "--config", DEFAULT.name).out
    assert best_schedule(LAYER, DEFAULT, records=read_log("ours")) == SCHEDULE

    bench = ["bench", "conv2d", "--workload", WORKLOAD, "--log", log, "--json"]
    assert "name it with --config" in cli(*bench).err
    assert cli(*bench, "--config", DEFAULT.name).json()[0]["schedule"] == str(SCHEDULE)


def timed_on(board, seconds, schedule_entities=ENTITIES):
    line = with_model(f"-model={board}_{DEFAULT.name}")
    return {**line, "config": {"entity": schedule_entities}, "result": [[seconds], 0, 1.0, 5.0]}


def test_each_board_keeps_its_own_times_and_its_name(cli, tmp_path):
    other = [
        [knob, kind, 1] if knob == "h_nthread" else [knob, kind, v] for knob, kind, v in ENTITIES
    ]
    log = written(tmp_path / "log", timed_on("pynq", 0.5), timed_on("zcu104", 0.1, other))
    records = read_log(log)
    for target, threads in [("pynq", 2), ("sim", 2), ("zcu104", 1)]:
        assert best_schedule(LAYER, Config(target=target), "pynq", records).h_nthread == threads
    cli("log", "import", log, "--out", "ours")
    assert [row["board"] for row in cli("log", "show", "ours", "--json").json()] == [
        "pynq",
        "zcu104",
    ]
    cli("log", "export", "ours", "--out", "tvm.log")
    assert read_log("tvm.log") == records


TRANSPOSED = Conv2DTranspose.parse(
    "height=4,width=6,in_filter=64,out_filter=32,hkernel=4,wkernel=4,hpad=1,wpad=1,hstride=2,wstride=2"
)
DATA, WEIGHTS = [1, 4, 4, 6, 1, 16, "int8"], [2, 4, 4, 4, 16, 16, "int8"]
CHANNELS_FIRST = [1, 64, 4, 6, 32, 4, 4, [2, 2], [1, 1]]
CHANNELS_LAST = [1, 4, 6, 64, 32, 4, 4, [1, 1], [2, 2], "int8", "int32"]


def transposed_record(name, arguments, workload, outer=-1):
    entities = [["tile_h", "sp", [outer, 4]], ["tile_w", "sp", [outer, 6]]]
    return {**OLD, "i": [TARGET, name, arguments, {}, workload, {"e": entities}]}


@pytest.mark.parametrize(
    "line",
    [
        *(
            transposed_record(name, arguments, ["conv2d_transpose_nchw", *tensors, 2, 1, "int32"])
            for name, arguments, tensors in [
                ("conv2d_transpose", CHANNELS_FIRST, [DATA, WEIGHTS]),
                ("conv2d_transpose", CHANNELS_LAST, [DATA, WEIGHTS]),
                ("my_own_template", [7, 7], [WEIGHTS, DATA]),
            ]
        ),
        transposed_record("conv2d_transpose", [*CHANNELS_FIRST, [0, 0]], None),
        transposed_record("conv2d_transpose", CHANNELS_FIRST, None, outer=2),
        transposed_record("conv2d_transpose", CHANNELS_LAST, None, outer=2),
    ],
)
def test_a_record_is_read_by_its_tensors_whatever_its_arguments(tmp_path, line):
    assert [r.workload for r in read_log(written(tmp_path / "log", line))] == [str(TRANSPOSED)]


def with_task(arguments, keywords=None):
    return {**NEW, "input": [*NEW["input"][:2], arguments, keywords or {}]}


def test_the_padding_may_come_before_the_strides(tmp_path):
    lines = NEW, with_task([*TENSORS, [1, 1, 1, 1], [1, 1], [1, 1]])
    usual, swapped = read_log(written(tmp_path / "log", *lines))
    assert usual == swapped


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (with_task([*TENSORS, [1, 1], [1, 1]], {"dilation": [2, 2]}), "keyword arguments"),
        (
            with_task([TENSORS[0], ["TENSOR", [2, 1, 3, 3, 16, 16], "int8"], [1, 1], [1, 1]]),
            "input channels",
        ),
        (
            with_task([["TENSOR", [1, 2, 8, 8, 2, 16], "int8"], TENSORS[1], [1, 1], [1, 1]]),
            "its tiles are 2x16",
        ),
    ],
)
def test_a_task_that_says_more_than_a_layer_can_is_skipped(tmp_path, line, reason):
    skipped = []
    assert read_log(written(tmp_path / "log", line), skipped.append) == []
    assert reason in skipped[0]


def test_sizes_whose_order_cannot_be_told_are_not_guessed_at(tmp_path):
    line, skipped = transposed_record("conv2d_transpose", CHANNELS_LAST, None), []
    assert read_log(written(tmp_path / "log", line), skipped.append) == []
    assert "cannot be told" in skipped[0]


@pytest.mark.parametrize("values", [OLD, NEW, json.loads(record().to_json())])
@pytest.mark.parametrize("separators", [(", ", ": "), (",", ":")])
def test_a_torn_last_line_is_dropped_whichever_key_comes_first(tmp_path, values, separators):
    for first in values:
        line = json.dumps({first: values[first], **values}, separators=separators)
        for length in (1, 3, 9, 40, len(line) - 1):
            (tmp_path / "log").write_text(f"{line}\n{line[:length]}")
            assert len(read_log(tmp_path / "log")) == 1
