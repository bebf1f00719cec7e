// A copy of TABLE, from which one entry is read within the cycle.
module vta_lookup
  import vta_pkg::*;
#(
    parameter int BusBits       = 64,
    parameter int LogEntryBytes = 0
) (
    input logic clk_i,

    /* verilator lint_off UNUSEDSIGNAL */  // there is only one table
    input constant_t          constant_i,
    /* verilator lint_on UNUSEDSIGNAL */
    input logic [BusBits-1:0] constant_data_i,

    input  logic [LogTableBytes-LogEntryBytes-1:0] key_i,
    output logic [         (8<<LogEntryBytes)-1:0] entry_o
);
  // Its words are the beats in which it is loaded.
  localparam int WordAw = LogTableBytes - $clog2(BusBits / 8);
  localparam int EntryAw = $bits(key_i) - WordAw;

  logic [(1<<EntryAw)-1:0][$bits(entry_o)-1:0] word;

  vta_lut_ram #(
      .Width(BusBits),
      .Aw   (WordAw)
  ) u_table (
      .clk_i,
      .write_i      (constant_i.lookup),
      .write_index_i(constant_i.beat[WordAw-1:0]),
      .write_data_i (constant_data_i),
      .read_index_i (key_i[EntryAw+:WordAw]),
      .read_data_o  (word)
  );

  assign entry_o = word[key_i[EntryAw-1:0]];
endmodule
