import csv
from xml.etree import ElementTree

import pytest

from vtasim.compiler import Conv2D, Schedule, resnet18_layer
from vtasim.isa import Config
from vtasim.sweep import Grid
from vtasim.sweep.output import write_csv
from vtasim.sweep.single_layers import sweep
from vtasim.timing import RtlTiming, cycles

SHAPE = "height=14,width=14,in_filter=64,out_filter=64,hkernel=3,wkernel=3,hpad=1,wpad=1"


def test_a_grid_holds_each_combination_once_with_reasons_for_the_impossible():
    designs = Grid(block=(16, 16), inp_kib=(16, 32), scale=(1, 2)).designs()
    assert list(designs) == [
        "1x16_i8w8a32_15_14_18_17",
        "1x16_i8w8a32_15_15_19_18",
        "1x16_i8w8a32_15_15_18_17",
        "1x16_i8w8a32_15_16_19_18",
    ]
    assert designs["1x16_i8w8a32_15_15_18_17"] == Config()
    assert designs["1x16_i8w8a32_15_16_19_18"].startswith("does not encode: a micro-op needs 35")


def test_each_point_has_the_cycles_of_its_schedule_and_beats_the_default_or_ties():
    layer, timings = Conv2D.parse(SHAPE), [RtlTiming(bus_bits=64), RtlTiming(bus_bits=256)]
    points = list(sweep(Grid(block=(16, 32)), lambda _: {"layer": layer}, timings))
    assert [(p.multipliers, p.bus_bits) for p in points] == [
        (256, 64),
        (256, 256),
        (1024, 64),
        (1024, 256),
    ]
    for point in points:
        config, timing = Config.from_name(point.design), RtlTiming(bus_bits=point.bus_bits)
        program = layer.compile(config, Schedule.parse(point.schedules["layer"]))
        assert (
            point.cycles == cycles(program, timing) <= 1.02 * cycles(layer.compile(config), timing)
        )
        assert point.scratchpad_bytes == (32 + 32 + 256 + 128) * 1024
        assert 0.3 < point.utilisation < 1


def test_designs_of_different_batches_compare_by_the_image():
    _, two = sweep(Grid(batch=(1, 2)), lambda config: {"C10": resnet18_layer("C10", config.batch)})
    assert two.cycles_per_image == round(two.cycles / 2)


def test_a_layer_that_does_not_fit_is_a_reason_and_its_name_stays_text(tmp_path):
    points = list(sweep(Grid(acc_kib=(1 / 16,)), lambda _: {"=A1": Conv2D.parse(SHAPE)}))
    assert points[0].cycles is None
    write_csv(points, tmp_path / "s.csv")
    (row,) = csv.DictReader((tmp_path / "s.csv").read_text().splitlines())
    assert row["reason"].startswith("'=A1: ")


def test_the_command_gives_a_table_a_csv_and_a_plot(cli, tmp_path):
    table, plot = tmp_path / "s.csv", tmp_path / "s.svg"
    flags = ["--workload", SHAPE, "--scale", "0.5, 1", "--scale", 2, "--bus-bits", "64,128"]
    text = cli("sweep", *flags, "--csv", table, "--plot", plot).out
    points = cli("sweep", *flags, "--json").json()
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [row["cycles_W1"] for row in rows] == [str(point["cycles"] or "") for point in points]
    assert len(rows) == 6
    assert f"{points[0]['cycles']:,}" in text
    assert text.count("does not encode") == 1
    assert ElementTree.parse(plot).getroot().tag.endswith("svg")
    assert "1x16, 128-bit bus" in plot.read_text()


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--block", "12"], "block is 12; it must be a power of two"),
        (["--scale", "nan"], "power of two"),
        (["--inp-kib", "big"], "--inp-kib is 'big'"),
        (["--bus-bits", "inf"], "bus cannot be inf bits"),
        (["--plot", "sweep.bmp"], ".png"),
        (["--scale", "4"], "no design of the grid"),
        (["--timing", "pynq", "--bus-bits", "128"], "--timing rtl"),
    ],
)
def test_bad_flags_are_refused(cli, flags, phrase):
    outcome = cli("sweep", "--layer", "C10", *flags)
    assert outcome.code == 1
    assert phrase in outcome.err


def test_larger_scratchpads_do_not_lose_by_an_unlucky_schedule():
    layers, grid = {"C1": resnet18_layer("C1")}, Grid(block=(32,), scale=(0.5, 1))
    small, large = sweep(grid, lambda _: layers, [RtlTiming(bus_bits=128)], candidates=1)
    assert large.cycles <= 1.001 * small.cycles  # Micro-ops may be loaded in other portions.
