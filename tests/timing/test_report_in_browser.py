"""The HTML report in Chromium."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.check.programs import program
from tests.support.browser import AWKWARD_NAME, browser, visit  # noqa: F401
from vtasim.isa import Program
from vtasim.timing import profile, write_report

ROUND = [
    "LOAD WGT y_size=4 x_size=8 push_next",
    "GEMM uop_end=4 iter_out=10 iter_in=50 pop_prev push_next",
    "STORE OUT y_size=1 x_size=400 pop_prev",
]
GEMM_BLUE = [0x00, 0x72, 0xB2]

COUNT_PIXELS = """colour => {
  const canvas = document.getElementById("timeline");
  const row = canvas.getContext("2d").getImageData(0, 110, canvas.width, 1).data;
  let count = 0;
  for (let i = 0; i < row.length; i += 4) count += colour.every((part, k) => row[i + k] === part);
  return count / timeline.width;
}"""


@pytest.fixture
def show(visit, tmp_path):  # noqa: F811
    def open_report(profiles):
        write_report(profiles, tmp_path / "report.html")
        return visit(tmp_path / "report.html")

    return open_report


def visible_cycles(page):
    first, last = re.findall(r"[\d,]+", page.inner_text("#range"))
    return int(first.replace(",", "")), int(last.replace(",", ""))


def test_the_timeline_draws_zooms_pans_and_names_instructions(show):
    result = profile(program(*ROUND, "FINISH"))
    page = show({"one round": result})
    assert page.inner_text("#bottleneck") == result.bottleneck
    assert visible_cycles(page) == (0, result.cycles)
    assert page.evaluate(COUNT_PIXELS, GEMM_BLUE) == pytest.approx(result.utilisation, abs=0.02)
    expect(page.locator("#roofline circle")).to_have_count(1)

    box = page.locator("#timeline").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + 125
    page.mouse.move(x, y)
    expect(page.locator("#detail")).to_contain_text("#1 GEMM uop_bgn=0 uop_end=4 iter_out=10")
    expect(page.locator("#detail")).to_contain_text("the token of #0")

    page.mouse.wheel(0, -800)
    expect(page.locator("#range")).not_to_contain_text("cycles 0 ")
    first, last = visible_cycles(page)
    assert last - first < result.cycles / 4
    assert page.evaluate(COUNT_PIXELS, GEMM_BLUE) > 0.98

    page.mouse.down()
    page.mouse.move(x - 200, y)
    page.mouse.up()
    assert visible_cycles(page)[0] > first
    page.click("#zoom-all")
    assert visible_cycles(page) == (0, result.cycles)


def test_several_programs_share_a_page_and_their_names_stay_text(show):
    empty = profile(program("FINISH"), "pynq")
    page = show({"first": profile(program(*ROUND)), AWKWARD_NAME: empty})
    page.select_option("#program", label=AWKWARD_NAME)
    expect(page.locator("#bottleneck")).to_have_text(empty.bottleneck)
    assert page.title().startswith(AWKWARD_NAME)
    page.click("#roofline circle")
    expect(page).to_have_title("first: vtasim profile")


def test_a_long_program_makes_a_small_page_that_reaches_any_instruction(show, tmp_path):
    short = program(*ROUND)
    result = profile(Program(short.config, np.tile(short.insn, (40_000, 1))))
    page = show({"long": result})
    assert (tmp_path / "report.html").stat().st_size < 500_000
    page.fill("#index", "119998")
    page.press("#index", "Enter")
    start, end = result.timeline.start[119_998], result.timeline.end[119_998]
    expect(page.locator("#detail")).to_contain_text(f"#119998 GEMM\ncycles {start:,} to {end:,}")
