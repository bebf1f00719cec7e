import json

import pytest

from tests.check.programs import PRODUCT, program
from tests.support.designs import DEFAULT
from tests.support.random_programs import random_image
from vtasim.isa import Image, decode
from vtasim.isa.tokens import token_queues
from vtasim.timing import RtlTiming, cycles, profile
from vtasim.timing.trace import write_trace


@pytest.fixture
def image(tmp_path):
    Image(program(*PRODUCT)).save(tmp_path / "product.npz")
    return tmp_path / "product.npz"


def test_json_is_one_document_even_when_files_are_written(cli, image):
    page, trace = image.with_suffix(".html"), image.with_suffix(".json")
    flags = ["--latency", 70, "--bus-bits", 128, "--html", page, "--trace", trace]
    document = cli("profile", image, "--json", *flags).json()
    assert document["cycles"] == cycles(program(*PRODUCT), RtlTiming(70, 128))
    assert document["dram_bytes"]["wgt"] == 256
    assert document["seconds"] > 0
    assert page.read_text().startswith("<!doctype html>")
    assert json.loads(trace.read_text())["traceEvents"]


def test_the_text_has_the_bottleneck_and_every_bucket(cli, image):
    text = cli("profile", image, "--timing", "PYNQ").out
    assert profile(program(*PRODUCT), "pynq").bottleneck in text
    for label in ("GEMM busy", "busy", "for memory", "load's token", "idle", "weights"):
        assert label in text


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--timing", "pynq", "--latency", 5], "use --timing rtl"),
        (["--bus-bits", 32], "32 bits"),
        (["--html", "nowhere/r.html"], "does not exist"),
    ],
)
def test_bad_flags_are_refused(cli, image, flags, phrase):
    outcome = cli("profile", image, *flags)
    assert (outcome.code, outcome.out) == (1, "")
    assert phrase in outcome.err


@pytest.mark.parametrize("timing", ["rtl", "pynq"])
def test_each_arrow_of_a_trace_runs_from_a_push_to_its_pop(tmp_path, timing):
    source = random_image(DEFAULT, 3, expected=False).program
    write_trace({'a "name"': profile(source, timing)}, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]

    def enclosing(phase):
        bound = {}
        for flow in (event for event in events if event["ph"] == phase):
            (bound[flow["id"]],) = (
                s["args"]["index"]
                for s in slices
                if s["tid"] == flow["tid"] and s["ts"] <= flow["ts"] <= s["ts"] + s["dur"]
            )
        return bound

    starts, ends = enclosing("s"), enclosing("f")
    queues = token_queues(decode(DEFAULT, source.insn))
    pairs = {pair for queue in queues for pair in zip(queue.pushes, queue.pops, strict=True)}
    assert {(starts[flow], ends[flow]) for flow in starts} == pairs
    assert len(pairs) > 10
    assert events[0]["args"]["name"] == 'a "name"'


def test_bench_profiles_each_layer(cli, tmp_path):
    flags = ["bench", "conv2d", "--layer", "C7,C10", "--timing", "pynq", "--profile"]
    rows = cli(*flags, "--json", "--html", tmp_path / "r.html").json()
    assert [row["profile"]["cycles"] for row in rows] == [row["cycles"] for row in rows]
    for row in rows:
        assert row["profile"]["bottleneck"] in cli(*flags).out
        assert f'"name": "{row["layer"]}"' in (tmp_path / "r.html").read_text()
