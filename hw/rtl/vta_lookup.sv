// Sends every byte of a beat through TABLE, within the cycle. Each has a copy of its own.
module vta_lookup
  import vta_pkg::*;
#(
    parameter int BusBits  = 64,
    parameter int BeatBits = 64   // of a STORE
) (
    input logic clk_i,

    /* verilator lint_off UNUSEDSIGNAL */  // there is only one table
    input constant_t          constant_i,
    /* verilator lint_on UNUSEDSIGNAL */
    input logic [BusBits-1:0] constant_data_i,

    input  logic [BeatBits-1:0] bytes_i,
    output logic [BeatBits-1:0] bytes_o
);
  // A copy's words are the beats in which it is loaded.
  localparam int ByteAw = $clog2(BusBits / 8);
  localparam int WordAw = LogTableBytes - ByteAw;

  for (genvar i = 0; i < BeatBits / 8; i++) begin : gen_copy
    logic [BusBits/8-1:0][7:0] word;

    vta_lut_ram #(
        .Width(BusBits),
        .Aw   (WordAw)
    ) u_table (
        .clk_i,
        .write_i      (constant_i.lookup),
        .write_index_i(constant_i.beat[WordAw-1:0]),
        .write_data_i (constant_data_i),
        .read_index_i (bytes_i[8*i+ByteAw+:WordAw]),
        .read_data_o  (word)
    );

    assign bytes_o[8*i+:8] = word[bytes_i[8*i+:ByteAw]];
  end
endmodule
