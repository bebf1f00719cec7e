import json

import pytest

from hw.syn.fit_area import fit, read_samples
from vtasim.errors import ConfigError
from vtasim.estimate import CHIPS, Chip
from vtasim.estimate.area import PRICES, Area, estimate_area

UNSEEN = [sample for sample in read_samples() if sample.use == "test"]


@pytest.mark.parametrize("sample", UNSEEN, ids=lambda sample: sample.design)
def test_designs_left_out_of_the_fit_are_near_what_yosys_gave(sample):
    ours, theirs = estimate_area(sample.config, sample.bus_bits), sample.area
    assert ours[:2] == pytest.approx(theirs[:2], rel=0.10)
    assert ours[2:] == pytest.approx(theirs[2:], rel=0.05)


def test_the_prices_are_those_of_the_fit_to_the_other_designs():
    assert len(UNSEEN) >= 6
    fitted = fit([sample for sample in read_samples() if sample not in UNSEEN])
    for resource, prices in json.loads(PRICES.read_text()).items():
        assert prices == pytest.approx(fitted[resource], abs=0.01)


def test_a_chip_is_a_name_limits_or_both():
    area = Area(luts=1000, flip_flops=2000, dsps=221, brams=3.5)
    assert not Chip.parse(" XC7Z020 ").fits(area)
    assert Chip.parse("xczu3eg") == CHIPS["xczu3eg"] and CHIPS["xczu3eg"].fits(area)
    assert Chip.parse("xc7z020, DSPs = 221").fits(area)
    assert Chip.parse("luts=1000,brams=3.5").fits(area)
    assert not Chip.parse("dsps=0").fits(area)


@pytest.mark.parametrize("text", ["", "zynq", "lut=5", "luts=-1", "luts=1,luts=2", "luts=53,200"])
def test_other_chips_are_refused(text):
    with pytest.raises(ConfigError, match="give xc7z020 or xczu3eg, or limits"):
        Chip.parse(text)
