// A table of constants with a registered read, in block RAM.
module vta_rom #(
    parameter int               Width          = 8,
    parameter int               Aw             = 4,
    parameter logic [Width-1:0] Words[1 << Aw] = '{default: '0}
) (
    input logic clk_i,

    input  logic             read_i,
    input  logic [   Aw-1:0] read_index_i,
    output logic [Width-1:0] read_data_o
);
  (* rom_style = "block" *) logic [Width-1:0] words[1 << Aw];

  initial words = Words;

  always_ff @(posedge clk_i) begin
    if (read_i) read_data_o <= words[read_index_i];
  end
endmodule
