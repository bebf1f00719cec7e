"""Speed-ups over a baseline, the recommendation, and the tables and figures that show them."""

import csv
import dataclasses
import math
import re
from pathlib import Path

import numpy as np
import pytest

from vtasim.compiler import resnet18_layer
from vtasim.errors import ConfigError
from vtasim.graph import Network
from vtasim.isa import Config
from vtasim.sweep import Grid, Point, explore, plot_sweep, write_layers, write_table
from vtasim.sweep.ranking import ranked
from vtasim.timing import RtlTiming

AWKWARD = r"a|b_ & 5% $x^2$ {#} <i>\é中"
PRODUCT = "product,20,30,40,"


def seconds(profile):
    return profile.cycles / 100e6 + profile.host_seconds


@pytest.fixture
def result(net):
    Path(f"{AWKWARD}.csv").write_text(PRODUCT)
    grid = Grid(block=(8, 32), scale=(0.25, 4))
    return explore(["small.onnx", f"{AWKWARD}.csv"], grid, baseline="default", workers=1)


def test_speedups_count_the_host_and_are_against_a_baseline_that_the_grid_lacks(cli, net):
    Path("t.csv").write_text(PRODUCT)
    flags = ("--block", 32, "--latency", "20,200", "--baseline", "plus", "--workers", 1, "--json")
    rows = cli("sweep", "small.onnx", "t.csv", *flags).json()
    assert [row["baseline"] for row in rows] == [True, True, False, False]
    networks = Network("small.onnx"), Network("t.csv")
    for row in rows:
        timing, designs = (
            RtlTiming(latency=row["latency"]),
            map(Config.load, ("plus", row["design"])),
        )
        before, after = (
            [seconds(x.profile(design, timing)) for x in networks] for design in designs
        )
        speedups = np.divide(before, after)
        assert row["network_speedups"] == pytest.approx({"small": speedups[0], "t": speedups[1]})
        assert row["speedup"] == pytest.approx(math.sqrt(speedups.prod()))


def test_a_core_of_ones_own_is_compared_with_the_first_timings(cli, net):
    Path("slow.json").write_text('{"profile": "rtl", "parameters": {"alu_step": 90}}')
    flags = ("--timing", "slow.json", "--timing", "rtl", "--latency", "20,200", "--workers", 1)
    outcome = cli("sweep", "small.onnx", *flags, "--baseline", "default", "--json")
    rows = outcome.json()
    assert [row["baseline"] for row in rows] == [True, True, False, False]
    for slow, ours in zip(rows[:2], rows[2:], strict=True):
        assert 1 < ours["speedup"] == pytest.approx(slow["seconds"] / ours["seconds"])
    assert "same memory under rtl:alu_step=90 timing" in outcome.err


def test_a_table_and_a_verdict_say_what_their_figures_assume(net):
    timing = RtlTiming(latency=77, alu_step=1)
    result = explore("small.onnx", Grid(block=(32,)), [timing], objective="energy", workers=1)
    write_table(result, "t.md")
    assert "latency=77,alu_step=1 timing. Schedules are chosen for the least energy" in (
        Path("t.md").read_text()
    )
    assert "(alu_step=1)" in result.verdict() and "more than the 220 in" in result.verdict()


def test_a_design_that_fails_one_network_has_no_mean_and_cannot_be_the_baseline(net):
    Path("big.csv").write_text("big, 9, 9, 9, 9, 16, 16, 1,")
    work, grid = ["small.onnx", "big.csv"], Grid(acc_kib=(0.25, 128))
    result = explore(work, grid, baseline=Config(), workers=1)
    failed, baseline = result.points
    assert (failed.speedup, failed.network_speedups, baseline.speedup) == (None, {}, 1)
    write_table(result, "t.md")
    assert f"Left out: {failed.design}: no layer of big" in Path("t.md").read_text()
    with pytest.raises(ConfigError, match=r"the baseline .*no layer of big"):
        explore(work, grid, baseline=failed.design, workers=1)


@pytest.mark.parametrize("objective", ["cycles", "energy"])
@pytest.mark.parametrize("seed", range(20))
def test_the_recommended_design_is_not_beaten_by_one_within_a_hundredth(seed, objective):
    random = np.random.default_rng(seed)

    def point(at):
        area = dict(
            zip(("luts", "flip_flops", "dsps", "brams"), random.integers(1, 3, 4), strict=True)
        )
        time, energy = random.uniform(1, 1.05, 2)
        return Point(str(at), 64, seconds=time, energy_joules=energy, **area)

    points = ranked([point(at) for at in range(12)], None, objective)
    (best,) = (point for point in points if point.recommended)

    def is_beaten(one):
        near = (x for x in points if x.spent(objective) <= 1.01 * one.spent(objective))
        return any(x.area != one.area and np.less_equal(x.area, one.area).all() for x in near)

    assert not is_beaten(best)
    limit = 1.01 * min(point.spent(objective) for point in points)
    for other in (x for x in points if x.spent(objective) <= limit < best.spent(objective)):
        assert is_beaten(other) or any(x.area == other.area for x in points if x is not other)


@pytest.mark.parametrize("work", ["t.csv", lambda _: {"C7": resnet18_layer("C7")}])
def test_the_objective_energy_chooses_schedules_and_designs_by_it(work):
    Path("t.csv").write_text("pointwise, 14, 14, 1, 1, 96, 576, 1,")
    grid = Grid(block=(16, 32), scale=(0.125, 0.5))
    quick, frugal = (explore(work, grid, objective=x, workers=1) for x in ("cycles", "energy"))
    joules, less = (np.array([p.energy_joules for p in x.points]) for x in (quick, frugal))
    assert (less <= joules).all() and (less < 0.98 * joules).any()
    assert [point.energy_joules for point in frugal.best_first()] == sorted(less)
    assert frugal.recommended.energy_joules <= 1.01 * less.min()
    assert "more frugal" in frugal.verdict()


def test_the_layers_csv_adds_up_to_each_design_and_network(result):
    write_layers(result, "l.csv")
    rows = list(csv.DictReader(Path("l.csv").read_text().splitlines()))
    for point in result.points:
        own = [row for row in rows if row["design"] == point.design]
        assert not point.reason or [row["reason"] for row in own] == [point.reason]
        for name, total in point.network_seconds.items():
            layers = [row for row in own if row["network"] == name]
            assert sum(int(row["cycles"]) for row in layers) == point.network_cycles[name]
            assert sum(float(row["seconds"]) for row in layers) == pytest.approx(total, rel=1e-5)
    assert "product" in {row["layer"] for row in rows}


def test_tables_have_each_speedup_and_keep_names_as_text(result):
    write_table(result, "t.md")
    lines = [line for line in Path("t.md").read_text().splitlines() if line.startswith("|")]
    header, _, *rows = (
        [x.strip(" *") for x in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines
    )
    assert header[:4] == ["design", "small", r"a\|b\_ \& 5% \$x^2\$ {\#} \<i\>\\é中", "geomean"]
    means = {row[0].split()[0]: float(row[3][:-1]) for row in rows}
    assert means == pytest.approx({p.design: p.speedup for p in result.quickest_first()}, abs=0.005)
    assert rows[0][0].endswith("(baseline)")

    write_table(result, "t.tex")
    latex = Path("t.tex").read_text("ascii")
    assert r"a\textbar{}b\_ \& 5\% \$x\textasciicircum{}2\$" in latex
    assert r"\{\#\} \textless{}i\textgreater{}\textbackslash{}\'{e}(U+4E2D)" in latex


def test_bars_are_split_into_device_and_host(result):
    axes = plot_sweep(result).axes[0]
    points = {point.design: point for point in result.points}
    shown = [points[label.get_text().split()[0]] for label in axes.get_yticklabels()]
    device, host = ([bar.get_width() for bar in bars] for bars in axes.containers)
    assert device == pytest.approx([point.network_cycles["small"] / 1e5 for point in shown])
    assert host == pytest.approx([1e3 * point.network_host_seconds["small"] for point in shown])
    assert len(shown) == len(result.quickest_first()) and min(host) > 0


def test_the_plot_counts_the_host_and_never_repeats_a_look(net):
    result = explore("small.onnx", Grid(), workers=1)
    (point,) = result.points
    many = [dataclasses.replace(point, latency=latency) for latency in range(1, 131)]
    figure = plot_sweep(dataclasses.replace(result, points=many))
    (legend,) = figure.legends
    looks = [(line.get_color(), line.get_marker()) for line in legend.get_lines()]
    assert len(set(looks)) == len(looks) == 100 and "of 130" in legend.get_title().get_text()
    assert figure.axes[0].lines[0].get_ydata() == pytest.approx([1e3 * point.seconds])
