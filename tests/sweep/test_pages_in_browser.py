"""The pages of a sweep and of a network's profile, in Chromium."""

# ruff: noqa: F811
from pathlib import Path

from playwright.sync_api import expect

from tests.support.browser import AWKWARD_NAME, browser, visit  # noqa: F401
from vtasim.graph import Network
from vtasim.isa import Config
from vtasim.sweep import Grid, explore
from vtasim.sweep.html_page import write_html

LAYERS = f"{AWKWARD_NAME}, 14, 14, 3, 3, 3, 32, 1,\nsecond, 8, 8, 1, 1, 64, 64, 1,\n"


def cells(row):
    return row.locator("td").all_text_contents()


def test_a_sweep_shows_its_front_and_the_layers_of_the_design_that_is_chosen(visit):
    Path("t.csv").write_text(LAYERS)
    result = explore("t.csv", Grid(block=(8, 16, 32), scale=(0.25, 1)), chip="xc7z020", workers=1)
    write_html(result, "s.html")
    page, points = visit(Path("s.html")), result.quickest_first()
    assert page.inner_text("#verdict") == result.verdict()
    assert Config.from_json(page.inner_text("#config")).name == result.recommended.design
    expect(page.locator("#front circle")).to_have_count(len(points))
    expect(page.locator("#front circle.front")).to_have_count(sum(p.pareto for p in points))
    expect(page.locator("#front circle.unfit")).to_have_count(2)
    expect(page.locator("#left-out")).to_contain_text("does not encode")

    slowest = points[-1]
    page.locator("#front circle", has_text=slowest.design).click()
    expect(page.locator("#design")).to_contain_text(slowest.design)
    layer = next(layer for layer in slowest.layers if layer.runs)
    name, cycles, limit, energy, *_, traffic, _, _ = cells(page.locator("#layers tr").nth(2))
    assert (name, cycles, limit) == (AWKWARD_NAME, f"{layer.cycles:,}", layer.limit)
    assert energy == f"{layer.energy.joules * 1e6:,.1f}"
    assert traffic == f"{sum(layer.dram_bytes.values()) / 1e3:,.1f}"

    before = page.get_attribute("#front circle.chosen", "cx")
    page.select_option("#axis", label="estimated energy for a run (mJ)")
    assert page.get_attribute("#front circle.chosen", "cx") != before
    page.locator("#designs tr").nth(1).press("Enter")
    expect(page.locator("#design")).to_contain_text(points[0].design)


def test_a_networks_profile_leads_from_a_layer_to_its_timeline(visit):
    Path("t.csv").write_text(LAYERS + LAYERS)
    whole = Network("t.csv").profile()
    whole.write_html("p.html")
    page = visit(Path("p.html"))
    expect(page.locator("#totals")).to_contain_text(f"{whole.cycles:,}")
    expect(page.locator("#energy tr")).to_have_count(1 + len(whole.energy))
    expect(page.locator("#layers tr")).to_have_count(1 + len(whole.layers))
    for name in ("second.2", AWKWARD_NAME):
        page.locator("#layers tr", has=page.get_by_text(name, exact=True)).click()
        expect(page.locator("#range")).to_have_text(f"cycles 0 to {whole.profiles[name].cycles:,}")
        expect(page.locator("#bottleneck")).to_have_text(whole.profiles[name].bottleneck)
        assert cells(page.locator("#layers tr[aria-selected=true]"))[0] == name
