import json

import pytest

from hw.syn.wide_products import TO_WORDS, retime
from hw.syn.yosys import find_yosys, map_design, run

PRODUCT = """
module product #(parameter int BusBits = 0) (
    input logic clk, enable, input logic {sign} [5:0] a, input logic {sign} [2:0] b,
    output logic [{bits}-1:0] y, output logic [{bits}-1:0] early
);
  logic [{bits}-1:0] whole;
  assign whole = {bits}'({bits}'(a) * {bits}'(b));
  assign early = {early};
  always_ff @(posedge clk) if (enable) y <= whole;
endmodule
"""
SAME_FROM_RESET = (
    "read_json before.json; rename product before; read_json netlist.json; "
    "miter -equiv -flatten -make_assert before product miter; "
    "sat -verify -prove-asserts -set-init-zero -seq 4 miter"
)


@pytest.mark.parametrize(
    ("sign", "bits", "early", "multipliers"),
    [
        ("signed", 9, "'0", 2),
        ("signed", 8, "'0", 2),
        ("unsigned", 9, "'0", 2),
        ("signed", 9, "whole", 1),  # It is used before its register too, so it must stay.
    ],
)
def test_a_retimed_product_is_the_same_in_every_cycle(tmp_path, sign, bits, early, multipliers):
    files = {"product.sv": PRODUCT.format(sign=sign, bits=bits, early=early)}
    netlist = map_design(files, "product", 0, TO_WORDS, tmp_path, None)
    (tmp_path / "before.json").write_text(netlist.read_text())
    retime(netlist, "product", 4, "opt", find_yosys())

    cells = json.loads(netlist.read_text())["modules"]["product"]["cells"].values()
    assert sum(cell["type"] == "$mul" for cell in cells) == multipliers
    run([find_yosys(), "-p", SAME_FROM_RESET], tmp_path, "proof.log")
